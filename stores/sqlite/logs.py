"""Reading the logs in SQL. Each function runs inside a transaction, off the event loop."""

from collections.abc import Collection, Sequence
from itertools import chain
from sqlite3 import Connection

import msgspec

from opencode_rx.errors import StoreError
from opencode_rx.events.frozen import frozen
from opencode_rx.storage.types import PAGE_BYTES, Head, Page, now
from opencode_rx.stores.sqlite import marks
from opencode_rx.stores.sqlite.statements import SEPARATOR, starting, with_rows

_STREAMS = """
    SELECT json_group_array(json_array(name, id, first_seq, last_seq, state, fence, expires_at))
"""
_NAMED = _STREAMS + "FROM (VALUES {}) CROSS JOIN streams ON name = column1"
# It walks from one event to the next, so that it can stop at a size, and stops at a gap too.
_LINES = """
    WITH RECURSIVE page (seq, line, size) AS (
        SELECT :after, NULL, 0
        UNION ALL
        SELECT events.seq, event, size + length(CAST(event AS BLOB))
        FROM page JOIN events ON stream = :stream AND events.seq = page.seq + 1
        WHERE page.seq < :stop AND size < :room
    )
    SELECT max(seq), max(size), CAST(group_concat(line, char(30)) AS BLOB) FROM page
"""


@frozen
class StreamRow:
    """A row of `streams`. Its head is `deleted` from the moment at which the stream expires."""

    id: int
    head: Head
    fence: int


def stream_rows(names: Collection[str], db: Connection, moment: int | None = None) -> dict[str, StreamRow]:
    """Returns the rows of those streams that have one."""
    found = with_rows(db, _NAMED, [(name,) for name in names])
    return _parsed(found, moment or now())


def listed(prefix: str, after: str | None, limit: int, db: Connection) -> dict[str, Head]:
    """Returns the heads of the first `limit` open or ended streams with that prefix."""
    rows = """
        SELECT * FROM streams
        WHERE name >= :low AND name < CAST(:high AS TEXT) AND name IS NOT :after
            AND state != 'deleted' AND (expires_at IS NULL OR expires_at > :now)
        ORDER BY name LIMIT :limit
    """
    moment = now()
    bounds = starting(prefix) | {
        "low": max(prefix, after or ""),
        "after": after,
        "now": moment,
        "limit": limit,
    }
    (joined,) = db.execute(f"{_STREAMS} FROM ({rows})", bounds).fetchone()
    return {name: row.head for name, row in _parsed([joined], moment).items()}


def _parsed(found: list[str], moment: int) -> dict[str, StreamRow]:
    parsed = {}
    rows = chain.from_iterable(map(msgspec.json.decode, found))
    for name, stream_id, first, last, state, fence, expires_at in rows:
        expired = expires_at is not None and expires_at <= moment
        head = Head(last + 1, last, "deleted") if expired else Head(first, last, state)
        parsed[name] = StreamRow(stream_id, head, fence)
    return parsed


def read_all(requests: Sequence[tuple[str, int, int]], db: Connection) -> list[Page | StoreError]:
    """Returns a page for each request, which is the arguments of `Backend.read`."""
    rows = stream_rows({name for name, _, _ in requests}, db)
    return [
        _page(db, name, rows[name], after, limit) if name in rows else Page(Head(), [])
        for name, after, limit in requests
    ]


def _page(db: Connection, name: str, row: StreamRow, after: int, limit: int) -> Page | StoreError:
    after = max(after, row.head.first - 1)
    stop = min(after + limit, row.head.last)
    if stop <= after:
        return Page(row.head, [])
    bounds = {"stream": row.id, "after": after, "stop": stop, "room": PAGE_BYTES}
    reached, size, joined = db.execute(_LINES, bounds).fetchone()
    if reached < stop and size < PAGE_BYTES:
        return StoreError(f"The event {reached + 1} of the stream {name!r} was deleted by hand.")
    return Page(row.head, (joined or b"").split(SEPARATOR))


def marks_of(name: str, keys: Collection[str], db: Connection) -> dict[str, str]:
    """Returns those of the stream's marks that exist."""
    row = stream_rows([name], db).get(name)
    if row is None or row.head.state == "deleted":
        return {}
    return marks.find(db, [(row.id, keys)])[row.id]
