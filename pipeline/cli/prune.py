"""`opencode-rx prune`: removes what is old from a store."""

import asyncio

import click

from opencode_rx import stores
from opencode_rx.cli.periods import SINCE
from opencode_rx.cli.storing import source_option
from opencode_rx.storage.prune import Pruned


@click.command()
@source_option
@click.option("--before", type=SINCE, required=True, help="An age such as 90d, a date or a time.")
def prune(store: str, before: int) -> None:
    """Remove the events, sessions and spend from before a time, for good, and free their space."""

    async def remove() -> Pruned:
        async with stores.open(store, create=False) as opened:
            return await opened.prune(before)

    removed = asyncio.run(remove())
    click.echo(
        f"Removed events: {removed.events:,}, whole streams: {removed.streams:,}, "
        f"sessions: {removed.sessions:,}, model calls: {removed.calls:,}."
    )
