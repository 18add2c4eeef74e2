"""Records and sums in SQL.

Each function carries out the `Backend` method of its name, inside a transaction and off the event loop.
"""

from collections.abc import Mapping
from sqlite3 import Connection

import msgspec

from opencode_rx.storage.types import Record, milliseconds, now
from opencode_rx.stores.sqlite.changes import announce
from opencode_rx.stores.sqlite.statements import starting

_LIVE = """
    SELECT key, value, version, (expires_at - :now) / 1000.0 FROM records
    WHERE (expires_at IS NULL OR expires_at > :now)
"""


def _record(key: str, value: str, version: int, ttl: float | None) -> Record:
    return Record(key, msgspec.json.decode(value), version, ttl)


def get(key: str, db: Connection) -> Record | None:
    row = db.execute(f"{_LIVE} AND key = :key", {"key": key, "now": now()}).fetchone()
    return _record(*row) if row else None


def records(prefix: str, db: Connection) -> list[Record]:
    query = f"{_LIVE} AND key >= :low AND key < CAST(:high AS TEXT) ORDER BY key"
    return [_record(*row) for row in db.execute(query, starting(prefix) | {"now": now()})]


def put(key: str, data: bytes | None, version: int | None, ttl: float | None, db: Connection) -> int:
    db.execute("DELETE FROM records WHERE expires_at <= ?", [now()])
    (current,) = db.execute("SELECT version FROM records WHERE key = ?", [key]).fetchone() or (0,)
    if version not in (None, current):
        return 0
    written = announce(db, [f"r:{key}"])
    if data is None:
        db.execute("DELETE FROM records WHERE key = ?", [key])
    else:
        expires_at = None if ttl is None else now() + milliseconds(ttl)
        db.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", [key, data.decode(), written, expires_at])
    return written


def add(account: str, entry: str, amounts: Mapping[str, int], db: Connection) -> dict[str, int]:
    if db.execute("INSERT OR IGNORE INTO counted VALUES (?, ?)", [account, entry]).rowcount:
        db.executemany(
            """INSERT INTO sums VALUES (?, ?, ?)
            ON CONFLICT (account, name) DO UPDATE SET total = total + excluded.total""",
            [(account, *amount) for amount in amounts.items()],
        )
    return totals(account, db)


def totals(account: str, db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT name, total FROM sums WHERE account = ?", [account]))
