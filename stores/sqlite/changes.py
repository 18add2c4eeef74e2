"""The table of recent changes. SQLite cannot tell a process of another's write, so followers poll this."""

from collections.abc import Collection
from sqlite3 import Connection

import msgspec

from opencode_rx.stores.sqlite.statements import with_rows

_KEPT = 10_000


def announce(db: Connection, topics: Collection[str]) -> int:
    """Notes changes for the other processes, and returns a number higher than any before."""
    with_rows(db, "INSERT INTO changes (topic) VALUES {}", [(topic,) for topic in topics])
    number = latest(db)
    if number % 1000 < len(topics):
        db.execute("DELETE FROM changes WHERE id <= ?", [number - _KEPT])
    return number


def latest(db: Connection) -> int:
    """Returns the number of the latest change."""
    return int(db.execute("SELECT coalesce(max(id), 0) FROM changes").fetchone()[0])


def topics_between(db: Connection, after: int | None, last: int) -> list[str] | None:
    """Returns what changed after the change `after`, or None if that is no longer all known."""
    if after is None or last - after > _KEPT:
        return None
    query = "SELECT json_group_array(DISTINCT topic) FROM changes WHERE id > ?"
    (joined,) = db.execute(query, [after]).fetchone()
    return msgspec.json.decode(joined, type=list[str])
