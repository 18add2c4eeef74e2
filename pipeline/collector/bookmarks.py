"""How far the log is complete for one source, kept as a record in the store."""

from collections.abc import Sequence
from typing import Any

from attrs import asdict, evolve

from opencode_rx.client.live.cursors import Position
from opencode_rx.storage.base import Store

_LATEST = 1000  # sessions to look at, for a start where there is no bookmark


class Bookmark:
    """The position to resume one source from. With no `store` it lasts only as long as the process.

    Each position that is saved is true on its own, so collectors that share a bookmark need no lock.
    """

    def __init__(self, store: Store | None, key: str) -> None:
        self.position: Position | None = None
        self._store = store
        self._key = f"collector/{key}"

    async def load(self) -> Position | None:
        """Returns the position that this process last saved, or else the stored one, if there is one."""
        if self.position or not self._store:
            return self.position
        record = await self._store.get(self._key)
        return _position(record.value) if record else None

    async def save(self, position: Position) -> None:
        """Keeps a position. Every event before it must already be in the log."""
        began = min(position.began, position.since, self.position.began if self.position else position.began)
        position = evolve(position, began=began)
        if self._store and position != self.position:
            await self._store.update(self._key, lambda stored: asdict(_widened(position, stored)))
        self.position = position


def starting_point(saved: Position | None, since: int | None) -> Position | None:
    """Chooses where to begin: at the bookmark, unless `since` asks for more of the past than it covers."""
    if since is None or (saved and saved.began <= since):
        return saved
    return Position(since, began=since, open=saved.open if saved else {})


def reaching_back(position: Position | None, time: int) -> Position:
    """Returns a position that is no later than `time`."""
    if position and position.since <= time:
        return position
    return Position(time, began=time, open=position.open if position else {})


def common(positions: Sequence[Position]) -> Position:
    """Returns the position that claims no more than each of these."""
    open: dict[str, int] = {}
    for position in positions:
        open |= {root: min(since, open.get(root, since)) for root, since in position.open.items()}
    return Position(min(each.since for each in positions), max(each.began for each in positions), open)


async def position_in_log(store: Store, stream: str | None, origin: str) -> Position | None:
    """Finds where a writer that kept no bookmark stopped, such as the collector of release 0.1.

    That is at the last session of `origin` in the stream. Those that it left in mid-turn are read again.
    """
    page = await store.sessions(origin=origin, limit=_LATEST)
    rows = [row for row in page.rows if row.last and (stream or row.id) in dict(row.logs)]
    if not rows:
        return None
    since = max(row.last or 0 for row in rows)
    open = {row.id: row.last or since for row in rows if row.status in ("running", "waiting")}
    return Position(since, began=since, open=open)


def _widened(position: Position, stored: dict[str, Any] | None) -> Position:
    """Keeps the credit for an older past that another collector has brought in whole."""
    if stored is None:
        return position
    other = _position(stored)
    if other.began < position.began <= min([other.since, *other.open.values()]):
        return evolve(position, began=other.began)
    return position


def _position(value: dict[str, Any]) -> Position:
    return Position(value["since"], value["began"], value["open"])
