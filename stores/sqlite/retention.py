"""Dropping events and streams in SQL. Each function runs off the event loop.

A deleted stream keeps its row for a week, and `expires_at` then says when that row goes.
"""

from sqlite3 import Connection

from opencode_rx.storage.index.update import unindex_stream
from opencode_rx.storage.types import TOMBSTONE_MS, now
from opencode_rx.stores.sqlite import marks
from opencode_rx.stores.sqlite.changes import announce
from opencode_rx.stores.sqlite.logs import stream_rows
from opencode_rx.stores.sqlite.table import SQLiteTable, run_now

_INCREMENTAL = 2  # a value of `PRAGMA auto_vacuum`
_PAGES_AT_ONCE = 5000


def needs_sweep(db: Connection) -> bool:
    """Tells whether a stream has expired and still has its events."""
    query = "SELECT 1 FROM streams WHERE expires_at <= ? AND state != 'deleted'"
    return db.execute(query, [now()]).fetchone() is not None


def sweep(moment: int, db: Connection) -> None:
    """Deletes the streams that have expired, and forgets those that were deleted a week ago."""
    query = "SELECT id, name, last_seq, state FROM streams WHERE expires_at <= ?"
    for stream_id, name, last, state in db.execute(query, [moment]).fetchall():
        if state == "deleted":
            db.execute("DELETE FROM writers WHERE stream = ?", [stream_id])
            db.execute("DELETE FROM streams WHERE id = ?", [stream_id])
        else:
            _delete(db, stream_id, name, last)


def trim(name: str, first: int | None, db: Connection) -> None:
    """Carries out `Backend.trim`."""
    row = stream_rows([name], db).get(name)
    if row is None:
        return
    if first is None or first > row.head.last:
        _delete(db, row.id, name, row.head.last)
    elif first > row.head.first:
        db.execute("DELETE FROM events WHERE stream = ? AND seq < ?", [row.id, first])
        db.execute("UPDATE streams SET first_seq = ? WHERE id = ?", [first, row.id])
        marks.drop_old(db, row.id, first)
        announce(db, [f"s:{name}"])


def forget_deleted(db: Connection) -> None:
    """Carries out `Backend.forget_deleted`."""
    sweep(now(), db)
    db.execute("DELETE FROM writers WHERE stream IN (SELECT id FROM streams WHERE state = 'deleted')")
    db.execute("DELETE FROM streams WHERE state = 'deleted'")


def shrink(db: Connection) -> bool:
    """Gives some free pages back to the system, outside a transaction. Tells whether more are left."""
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    if free and db.execute("PRAGMA auto_vacuum").fetchone()[0] != _INCREMENTAL:
        # A file that began in format 1 has to be rewritten once before it can shrink in steps.
        # The copy that this makes belongs on disk, not in memory.
        db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA temp_store = FILE; VACUUM")
    elif free:
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return bool(free > _PAGES_AT_ONCE)


def _delete(db: Connection, stream_id: int, name: str, last: int) -> None:
    db.execute("DELETE FROM events WHERE stream = ?", [stream_id])
    db.execute("DELETE FROM marks WHERE stream = ?", [stream_id])
    query = "UPDATE streams SET state = 'deleted', first_seq = last_seq + 1, expires_at = ? WHERE id = ?"
    db.execute(query, [now() + TOMBSTONE_MS, stream_id])
    run_now(unindex_stream(SQLiteTable(db), name, last))
    announce(db, [f"s:{name}"])
