import sys
from contextlib import aclosing
from itertools import islice

import click

from opencode_rx import sinks, stores
from opencode_rx.cli.output import json_option, until_interrupted
from opencode_rx.cli.storing import source_option
from opencode_rx.errors import StoreError
from opencode_rx.events.codec import to_json
from opencode_rx.storage.base import Store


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
            await (_lines if as_json else _transcript)(source, name, after, follow)

    until_interrupted(read())


async def _require(store: Store, name: str) -> None:
    if (await store.head(name)).state in ("new", "deleted"):
        names = await store.streams()
        some = ", ".join(islice(names, 10)) + (", ..." if len(names) > 10 else "")
        raise StoreError(f"The store has no stream {name!r}. Its streams: {some or 'none'}.")


async def _lines(store: Store, name: str, after: int | None, follow: bool) -> None:
    async with aclosing(store.pages(name, after, follow=follow)) as pages:
        async for page in pages:
            sys.stdout.buffer.write(b"".join([b'{"seq":%d,%b\n' % (seq, to_json(e)[1:]) for seq, e in page]))
            sys.stdout.buffer.flush()


async def _transcript(store: Store, name: str, after: int | None, follow: bool) -> None:
    from opencode_rx.rx.drain import drain

    await drain(store.observe(name, after, follow=follow), sinks.Console())
