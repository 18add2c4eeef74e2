"""The logs in SQL. Each function runs inside a transaction, off the event loop.

A statement moves many rows in one step. Python gives up the GIL at every step, and a busy event loop
takes milliseconds to give it back.
"""

import json
from itertools import chain
from sqlite3 import Connection
from time import time

from opencode_rx.errors import StoreError
from opencode_rx.events.types import UsageEvent
from opencode_rx.storage.base import PAGE_BYTES
from opencode_rx.storage.types import Append, Head

_CHANGES_KEPT = 10_000
_ROWS = 100
_HEAD = """
    iif(expires_at <= :now, last_seq + 1, first_seq), last_seq, iif(expires_at <= :now, 'deleted', state)
"""
_LINES = """
    SELECT count(*), group_concat(event, char(10))
    FROM (SELECT event FROM events WHERE stream = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT -1)
"""


def now() -> int:
    return int(time() * 1000)


def deadline(ttl: float | None) -> int | None:
    return None if ttl is None else now() + max(1, round(ttl * 1000))


def starting(prefix: str) -> dict[str, object]:
    """Parameters for `x >= :low AND x < CAST(:high AS TEXT)`. No UTF-8 has the byte FF."""
    return {"low": prefix, "high": prefix.encode() + b"\xff", "now": now()}


def announce(db: Connection, topic: str) -> int:
    """Notes a change for the other processes, and returns a number higher than any before."""
    number = db.execute("INSERT INTO changes (topic) VALUES (?)", [topic]).lastrowid or 0
    if number % 1000 == 0:
        db.execute("DELETE FROM changes WHERE id <= ?", [number - _CHANGES_KEPT])
    return number


def append(request: Append, lines: list[bytes], db: Connection) -> int:
    for (name,) in db.execute("SELECT name FROM streams WHERE expires_at <= ?", [now()]).fetchall():
        delete(name, db)
    query = "SELECT id, fence, first_seq, last_seq, state FROM streams WHERE name = ?"
    stream, fence, *stands = db.execute(query, [request.stream]).fetchone() or (None, 0)
    if request.batch:
        query = "SELECT last_seq FROM writers WHERE stream = ? AND writer = ? AND batch >= ?"
        if repeat := db.execute(query, [stream, *request.batch]).fetchone():
            return int(repeat[0])
    before = Head(*stands)
    head = request.advance(before, fence)
    row = head.state, head.first, head.last, max(fence, request.fence or 0), deadline(request.ttl)
    if stream is None:
        query = "INSERT INTO streams VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        stream = db.execute(query, [request.stream, *row]).lastrowid
    else:
        columns = "state, first_seq, last_seq, fence, expires_at"
        db.execute(f"UPDATE streams SET ({columns}) = (?, ?, ?, ?, ?) WHERE id = ?", [*row, stream])
    _insert(db, stream, before.last + 1, request, lines)
    if head.first > before.first:
        db.execute("DELETE FROM events WHERE stream = ? AND seq < ?", [stream, head.first])
    if request.batch:
        db.execute("REPLACE INTO writers VALUES (?, ?, ?, ?)", [stream, *request.batch, head.last])
    announce(db, f"s:{request.stream}")
    return head.last


def _insert(db: Connection, stream: int | None, start: int, request: Append, lines: list[bytes]) -> None:
    rows, calls = [], []
    for seq, (event, line) in enumerate(zip(request.events, lines, strict=True), start):
        scope, text = event.scope, line.decode()
        whose = scope.session_id, scope.root_session_id, scope.subagent_task_id
        rows.append((stream, seq, event.type, *whose, event.time, text))
        if type(event) is UsageEvent:
            calls.append((event.call_id, text, event.usage.cost_usd is not None))
    for at in range(0, len(rows), _ROWS):
        some = rows[at : at + _ROWS]
        values = ",".join(["(?, ?, ?, ?, ?, ?, ?, ?)"] * len(some))
        db.execute(f"INSERT INTO events VALUES {values}", list(chain.from_iterable(some)))
    if calls:
        db.executemany(
            """INSERT INTO calls VALUES (?, ?) ON CONFLICT (call_id) DO UPDATE SET event = excluded.event
            WHERE ? AND json_extract(calls.event, '$.usage.cost_usd') IS NULL""",
            calls,
        )


def read(name: str, after: int, limit: int, db: Connection) -> tuple[Head, list[str]]:
    query = f"SELECT id, {_HEAD} FROM streams WHERE name = :name"
    stream, *stands = db.execute(query, {"name": name, "now": now()}).fetchone() or (None,)
    head, size = Head(*stands), 0
    lines: list[str] = []
    start, stop = max(after + 1, head.first), min(max(after, head.first - 1) + limit, head.last)
    while start <= stop and size <= PAGE_BYTES:
        end = min(start + _ROWS - 1, stop)
        count, text = db.execute(_LINES, [stream, start, end]).fetchone()
        if count <= end - start:
            raise StoreError(f"Some of the events {start} to {end} of {name!r} were deleted by hand.")
        lines += text.split("\n")
        start, size = end + 1, size + len(text)
    return head, lines


def heads(prefix: str, db: Connection) -> dict[str, Head]:
    query = f"SELECT name, {_HEAD} FROM streams WHERE name >= :low AND name < CAST(:high AS TEXT)"
    return {name: Head(*stands) for name, *stands in db.execute(query, starting(prefix))}


def delete(name: str, db: Connection) -> None:
    db.execute("DELETE FROM events WHERE stream = (SELECT id FROM streams WHERE name = ?)", [name])
    db.execute(
        "UPDATE streams SET state = 'deleted', first_seq = last_seq + 1, expires_at = NULL WHERE name = ?",
        [name],
    )
    announce(db, f"s:{name}")


def calls(after: int, db: Connection) -> list[tuple[int, str]]:
    return db.execute("SELECT rowid, event FROM calls WHERE rowid > ? LIMIT 1000", [after]).fetchall()


def changes(after: int | None, db: Connection) -> tuple[int, set[str] | None]:
    """The latest change, and the topics since `after`: None if they are no longer all known."""
    latest = db.execute("SELECT coalesce(max(id), 0) FROM changes").fetchone()[0]
    if after is None or latest - after > _CHANGES_KEPT:
        return latest, None
    query = "SELECT json_group_array(DISTINCT hex(topic)) FROM changes WHERE id > ?"
    return latest, {
        bytes.fromhex(topic).decode() for topic in json.loads(db.execute(query, [after]).fetchone()[0])
    }
