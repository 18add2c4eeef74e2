"""Lets several processes import this machine's history together, each a share of the session trees.

They all start where `begin` says. None of them can move the bookmark, since that speaks for all the trees.
So each returns how far it got, and `finish` saves what is true of them all. If one is killed, the next
collector starts where they began, and the log leaves out what it holds.

The collector that these functions take has a `since`, and works `once`.
"""

from collections.abc import Sequence

from opencode_rx.client.live.cursors import Position
from opencode_rx.collector.bookmarks import Bookmark, common
from opencode_rx.collector.collect import Collector
from opencode_rx.collector.sources import DatabaseSource
from opencode_rx.rx.shutdown import before_sigterm
from opencode_rx.sources.trees import Share


async def begin(collector: Collector) -> Position:
    """Returns where every share starts, and saves that as the bookmark."""
    source = DatabaseSource(None, follow=False)
    bookmark = collector.bookmark(source)
    start = await collector.start(source, {source.key: bookmark}, collector.tell)
    assert start
    await bookmark.save(start)
    return start


async def import_share(collector: Collector, share: Share, start: Position) -> Position:
    """Brings in one share. Each gives its own warnings, and the first tells of the progress for all."""
    source = DatabaseSource(None, follow=False, share=share)
    reached = Bookmark(None, source.key)
    with before_sigterm():
        await collector.shift(source, start, reached, collector.tell if share.number == 0 else lambda _: None)
    return reached.position or start


async def finish(collector: Collector, reached: Sequence[Position]) -> None:
    """Moves the bookmark, given what `import_share` returned for every share."""
    await collector.bookmark(DatabaseSource(None, follow=False)).save(common(reached))
