"""The `run` command."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import click

from opencode_rx import Event, Result, Sink, connect, launch, sinks
from opencode_rx.cli import flags
from opencode_rx.cli.opening import refuse_both, server_options
from opencode_rx.cli.output import json_option, output
from opencode_rx.cli.storing import store_options, store_sinks
from opencode_rx.cli.turn import play
from opencode_rx.client.launch_options import LaunchOptions
from opencode_rx.client.options import AT_LAUNCH, Options
from opencode_rx.client.server import Server


@click.command()
@click.argument("prompt", required=False)
@server_options
@click.option("--session", metavar="ID", help="Continue this session.")
@click.option("--fork", is_flag=True, help="Continue a copy of that session, and leave it as it is.")
@click.option("--worktree", is_flag=True, help="Work in a fresh git worktree, and save the work on a branch.")
@flags.flags
@json_option
@store_options
def run(
    prompt: str | None,
    url: str | None,
    binary: str | None,
    directory: str | None,
    as_json: bool,
    store: str | None,
    stream: str | None,
    session: str | None,
    fork: bool,
    worktree: bool,
    **given: Any,
) -> None:
    """Run one turn on PROMPT. The exit status is 0 only if it completed.

    Approvals and questions are put to the terminal; without one, they are refused.
    """
    if prompt is None and not given["command"]:
        raise click.UsageError("Missing argument 'PROMPT'.")
    refuse_both(url, binary)
    if fork and not session:
        raise click.UsageError("--fork copies a session: name it with --session.")
    if worktree and session:
        raise click.UsageError(
            "A session stays in its own directory, so --worktree cannot go with --session."
        )
    options = flags.options(**given)
    if url:
        _refuse_launch_options(options)
        opening = connect(url, directory=directory)
    else:
        settings = {name: options.pop(name, None) for name in LaunchOptions.__annotations__}
        opening = launch(directory or ".", binary=binary, **settings)
    Options.of(**options)  # a mistake need not wait for a server

    async def turn() -> int:
        async with store_sinks(store, stream) as more, opening as server:
            continued = (await server.session(session).fork()).id if session and fork else session
            async with _in_worktree(server) if worktree else nullcontext(server) as place:
                outputs = _outputs(as_json, options)
                return await play(place, prompt or "", *outputs, *more, session=continued, **options)

    sys.exit(asyncio.run(turn()))


def _refuse_launch_options(options: dict[str, Any]) -> None:
    for name in AT_LAUNCH:
        if name in options:
            flag = "--" + name.replace("api_key", "api_key_env").replace("_", "-")
            raise click.UsageError(f"{flag} configures a launched server, so it cannot go with --url.")


@asynccontextmanager
async def _in_worktree(server: Server) -> AsyncIterator[Server]:
    """Gives a worktree, and afterwards says where its work is, even if the turn has failed."""
    tree = None
    try:
        async with server.worktree() as tree:
            yield tree
    finally:
        if tree and tree.branch:
            click.echo(f"The work is on the branch {tree.branch}.", err=True)


def _outputs(as_json: bool, options: dict[str, Any]) -> list[Sink]:
    """Returns the sinks that print. With a schema, standard output has only the value, for a pipe."""
    if as_json or "output_type" not in options:
        return [output(as_json)]
    return [sinks.Console(sys.stderr), sinks.Callback(_print_value)]


def _print_value(event: Event) -> None:
    if isinstance(event, Result) and event.status == "completed":
        click.echo(json.dumps(event.value))
