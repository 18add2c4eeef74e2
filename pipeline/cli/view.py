"""`opencode-rx view`: a read-only page on a store, or on this machine's OpenCode history."""

import asyncio

import click

from opencode_rx import stores
from opencode_rx.cli.listening import listen, listening_options
from opencode_rx.cli.storing import store_or_history_option
from opencode_rx.rx.shutdown import before_sigterm
from opencode_rx.sources.database.reports import History


@click.command()
@store_or_history_option
@listening_options
def view(store: str | None, host: str, port: int, token: str | None) -> None:
    """Serve a read-only page of spend and sessions, until Ctrl-C. It needs no OpenCode running."""

    async def run() -> None:
        with before_sigterm():
            if store is None:
                history = History()
                await asyncio.to_thread(history.sessions)  # it remembers the sums for the first screen
                await listen(history, host, port, token)
            else:
                async with stores.open(store, create=False) as opened:
                    await listen(opened, host, port, token)

    asyncio.run(run())
