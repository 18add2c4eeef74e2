"""The `install-plugin` command."""

from pathlib import Path

import click

from opencode_rx.cli import absolute
from opencode_rx.client import plugin


@click.command("install-plugin")
@click.option(
    "--config-dir", metavar="DIR", type=absolute, help="OpenCode's configuration, if not ~/.config/opencode."
)
def install_plugin(config_dir: str | None) -> None:
    """Install or update our plugin for the OpenCode servers that you start yourself.

    With it, no shell line gets past a permission rule. A server that opencode-rx launches has it already.
    """
    entry = plugin.install(Path(config_dir) if config_dir else None)
    click.echo(f"Installed {entry}. Restart OpenCode to load it.")
