"""The `opencode-rx` command. Each subcommand is the function of its name in the module of its name."""

import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from opencode_rx.errors import Error
from opencode_rx.terminal import one_line

# The summaries stand here, so that `--help` imports none of the commands.
COMMANDS = {
    "demo": "Watch a real OpenCode work on a scripted model. Needs no key.",
    "run": "Run one turn.",
    "watch": "Follow this machine's OpenCode or running servers, and collect into a store.",
    "replay": "Play a recording, an export or a past session.",
    "tail": "Read a stream of a store.",
    "usage": "Show what the model calls cost, on this machine or in a store.",
    "view": "Serve a read-only page of spend and sessions.",
    "sessions": "List the sessions of this machine, a server or a store.",
    "prune": "Remove what is older than a date from a store.",
    "upgrade": "Bring a store up to this release's format.",
    "serve": "Serve the engine over HTTP, with a page to use it from.",
    "install-plugin": "Add our plugin to the OpenCode servers that you start yourself.",
}


def absolute(path: str) -> str:
    """The type of `--directory`. A shell leaves the `~` of `--directory=~/project` alone."""
    return os.path.abspath(os.path.expanduser(path))


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Error, OSError) as error:
            for cause in (error, error.__cause__):
                if isinstance(cause, BrokenPipeError):
                    raise cause from None  # as under `| head`; click ends quietly
            raise click.ClickException(one_line(str(error))) from error
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opencode-rx")
def main() -> None:
    """Run, watch and replay OpenCode sessions as one stream of typed events."""
    # A supervisor may start us with either one closed.
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale other than UTF-8 lacks most of what a model says
