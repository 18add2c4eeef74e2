"""The index's table in SQLite."""

import sqlite3
import weakref
from collections.abc import Awaitable, Collection, Mapping
from typing import Self, TypeVar, cast

from opencode_rx.storage.index.table import IndexTable, unjoined
from opencode_rx.stores.sqlite.statements import as_json, with_rows

T = TypeVar("T")

_JOINED = "SELECT group_concat(key || char(30) || value, char(30))"


class SQLiteTable(IndexTable):
    """Its methods are async in form only: they block, and never let another task run."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @classmethod
    def in_memory(cls) -> Self:
        """Returns an empty table in a private database."""
        db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        db.execute("CREATE TABLE index_rows (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID")
        table = cls(db)
        weakref.finalize(table, db.close)
        return table

    async def get(self, keys: Collection[str]) -> dict[str, str]:
        if not keys:
            return {}
        rows = "SELECT index_rows.* FROM json_each(?) CROSS JOIN index_rows ON index_rows.key = atom"
        return unjoined(self._db.execute(f"{_JOINED} FROM ({rows})", [as_json(list(keys))]).fetchone()[0])

    async def scan(self, low: str, high: str, limit: int, reverse: bool = False) -> dict[str, str]:
        order = "DESC" if reverse else "ASC"
        rows = f"SELECT * FROM index_rows WHERE key >= ? AND key < ? ORDER BY key {order} LIMIT ?"
        return unjoined(self._db.execute(f"{_JOINED} FROM ({rows})", [low, high, limit]).fetchone()[0])

    async def write(self, rows: Mapping[str, str | None]) -> None:
        gone = [key for key, value in rows.items() if value is None]
        if gone:
            query = "DELETE FROM index_rows WHERE key IN (SELECT atom FROM json_each(?))"
            self._db.execute(query, [as_json(gone)])
        kept = [row for row in rows.items() if row[1] is not None]
        with_rows(self._db, "REPLACE INTO index_rows VALUES {}", kept)


def run_now(work: Awaitable[T]) -> T:
    """Runs work on a `SQLiteTable` to its end. It never waits, so it needs no event loop."""
    try:
        next(work.__await__())
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("Work on the index may await nothing but the table.")
