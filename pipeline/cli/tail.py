"""`opencode-rx tail`: prints a stream of a store."""

import sys
from contextlib import aclosing

import click

from opencode_rx import sinks, stores
from opencode_rx.cli.output import json_option, until_interrupted
from opencode_rx.cli.storing import source_option
from opencode_rx.errors import StoreError
from opencode_rx.events.codec import to_json
from opencode_rx.storage.base import Store

_NAMES_SHOWN = 10


@click.command()
@click.argument("name")
@source_option
@click.option("--after", metavar="SEQ", type=click.IntRange(0), help="Only the events after this number.")
@click.option("--follow", "-f", is_flag=True, help="Wait for more, until the stream ends.")
@json_option
def tail(name: str, store: str, after: int | None, follow: bool, as_json: bool) -> None:
    """Read the stream NAME of a store. With --json, each line has the event's number as `seq`."""

    async def read() -> None:
        async with stores.open(store, create=follow) as source:  # a follower may start before the writer
            if not follow:
                await _require(source, name)
            show = _print_lines if as_json else _print_transcript
            await show(source, name, after, follow)

    until_interrupted(read())


async def _require(store: Store, name: str) -> None:
    """Raises an error that names some of the store's streams, unless it has this one."""
    if (await store.head(name)).state in ("new", "deleted"):
        names = list(await store.streams(limit=_NAMES_SHOWN + 1))
        if len(names) > _NAMES_SHOWN:
            names[-1] = "..."
        raise StoreError(f"The store has no stream {name!r}. Its streams: {', '.join(names) or 'none'}.")


async def _print_lines(store: Store, name: str, after: int | None, follow: bool) -> None:
    """Prints each event as JSON, with its number put in as the first key."""
    async with aclosing(store.pages(name, after, follow=follow)) as pages:
        async for page in pages:
            lines = [b'{"seq":%d,%b\n' % (seq, to_json(event).removeprefix(b"{")) for seq, event in page]
            sys.stdout.buffer.write(b"".join(lines))
            sys.stdout.buffer.flush()


async def _print_transcript(store: Store, name: str, after: int | None, follow: bool) -> None:
    from opencode_rx.sinks.drain import drain

    await drain(store.observe(name, after, follow=follow), sinks.Console())
