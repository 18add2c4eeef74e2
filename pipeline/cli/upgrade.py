"""`opencode-rx upgrade`: brings a store up to this release's format."""

import asyncio

import click

from opencode_rx import stores
from opencode_rx.cli.storing import source_option


@click.command()
@source_option
def upgrade(store: str) -> None:
    """Bring a store up to this release's format. Earlier releases can no longer open it.

    Run it again if an earlier release has written since, to add that to the sessions and the spend.
    """

    async def bring_up() -> None:
        async with stores.open(store, create=False) as opened:
            await opened.upgrade()

    asyncio.run(bring_up())
    click.echo("The store is up to date.")
