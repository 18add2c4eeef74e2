"""What only format 1 has in a SQLite file."""

from collections.abc import AsyncIterator
from functools import partial
from sqlite3 import Connection

from opencode_rx.storage.types import TOMBSTONE_MS, now
from opencode_rx.stores.sqlite.connection import ThreadedConnection


class SQLiteFormat1:
    """The SQLite side of `storage.format1.Format1Data`."""

    def __init__(self, reader: ThreadedConnection, writer: ThreadedConnection) -> None:
        self._reader, self._writer = reader, writer
        self._last_call = 0

    async def calls(self) -> AsyncIterator[list[bytes]]:
        self._last_call = 0
        while True:
            rows = await self._reader.run(partial(_calls, self._last_call))
            if not rows:
                return
            self._last_call = rows[-1][0]
            yield [line for _, line in rows]

    async def counted(self, account: str) -> list[str]:
        query = "SELECT entry FROM counted WHERE account = ?"
        return await self._reader.run(lambda db: [entry for (entry,) in db.execute(query, [account])])

    async def begin_upgrade(self) -> None:
        await self._writer.run(_add_tables)

    async def finish_upgrade(self) -> None:
        await self._writer.run(self._finish)

    def _finish(self, db: Connection) -> None:
        from opencode_rx.stores.sqlite.schema import migrate

        migrate(db)
        # The table stays, so that a process of the old release which is still writing loses nothing.
        db.execute("DELETE FROM calls WHERE rowid <= ?", [self._last_call])
        query = "UPDATE streams SET expires_at = ? WHERE state = 'deleted' AND expires_at IS NULL"
        db.execute(query, [now() + TOMBSTONE_MS])


def _add_tables(db: Connection) -> None:
    from opencode_rx.stores.sqlite.schema import migrate

    if db.execute("PRAGMA user_version").fetchone() == (1,):
        migrate(db, stop_before="format_2")


def _calls(after: int, db: Connection) -> list[tuple[int, bytes]]:
    query = "SELECT rowid, CAST(event AS BLOB) FROM calls WHERE rowid > ? ORDER BY rowid LIMIT 2000"
    return db.execute(query, [after]).fetchall()
