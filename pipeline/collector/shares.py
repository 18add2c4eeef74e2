"""Lets several processes import this machine's history together, each a share of the session trees.

They all begin at the one bookmark. None of them can move it, since that speaks for all the trees. So each
returns how far it got, and `finish` saves what is true of them all. If one is killed, the next collector
starts where they began, and the log leaves out what it holds.
"""

from collections.abc import Sequence

from opencode_rx.client.live.cursors import Position
from opencode_rx.collector.bookmarks import Bookmark, common
from opencode_rx.collector.collect import Collector
from opencode_rx.collector.sources import DatabaseSource
from opencode_rx.rx.shutdown import before_sigterm
from opencode_rx.sources.trees import Share


async def import_share(collector: Collector, share: Share) -> Position:
    """Brings in the share, for a collector that has a `since` and works `once`."""
    source = DatabaseSource(None, follow=False, share=share)
    shared, own = collector.bookmark(source), Bookmark(None, source.key)
    start = await collector.start(source, {source.key: shared}, collector.tell)
    assert start
    await shared.save(start)
    with before_sigterm():
        await collector.shift(source, start, own, collector.tell)
    return own.position or start


async def finish(collector: Collector, reached: Sequence[Position]) -> None:
    """Moves the bookmark, given what `import_share` returned for every share."""
    await collector.bookmark(DatabaseSource(None, follow=False)).save(common(reached))
