"""The database file, used from asyncio. Reading has a lane of its own, so it never waits for a lock."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar

from sqlite_utils import Database

from opencode_rx.errors import StoreError
from opencode_rx.stores.batching import Batches
from opencode_rx.stores.sqlite.schema import FORMAT, migrations, stored_format

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_BEGIN = {"read": "BEGIN", "write": "BEGIN IMMEDIATE"}
_SMALLEST = 512  # SQLite takes a file of one byte for an empty database, and would overwrite it


class Lane:
    """A connection and its thread. Work that arrives together shares one transaction."""

    def __init__(self, job: Literal["read", "write"], path: str, patience: float, create: bool) -> None:
        self._job, self._path, self._patience, self._create = job, os.path.abspath(path), patience, create
        self._thread = ThreadPoolExecutor(1, f"sqlite-{job}")
        self._connection: sqlite3.Connection | None = None
        self._batches: Batches[Work[Any]] = Batches(
            lambda works: asyncio.wrap_future(self._thread.submit(self._transact, works))
        )

    async def run(self, work: Work[T]) -> T:
        """Returns once a write is on disk. `work` may raise `StoreError`, but only before it has written."""
        outcome: T = await self._batches.call(work)
        return outcome

    async def close(self) -> None:
        if not self._batches.closed:
            await self._batches.close()
            if self._connection:
                await asyncio.wrap_future(self._thread.submit(self._connection.close))
            self._thread.shutdown(wait=False)

    def _transact(self, works: list[Work[Any]]) -> list[Any]:
        try:
            connection = self._connection = self._connection or self._connect()
            # The whole of it: a read takes its lock at its first query, and waits for a crash's recovery.
            return self._patiently(lambda: self._once(works, connection))
        except (OverflowError, sqlite3.DataError) as error:  # one caller's value, so the rest go on
            if len(works) == 1:
                return [self._failure(error)]
            return [self._transact([work])[0] for work in works]
        except (sqlite3.Error, OSError) as error:
            return [self._failure(error)] * len(works)

    def _once(self, works: list[Work[Any]], connection: sqlite3.Connection) -> list[Any]:
        with connection:
            connection.execute(_BEGIN[self._job])
            return [_attempt(work, connection) for work in works]

    def _failure(self, cause: Exception) -> StoreError:
        error = StoreError(f"SQLite cannot {self._job} {self._path}: {cause}.")
        error.__cause__ = cause
        return error

    def _patiently(self, step: Callable[[], T]) -> T:
        """SQLite's own wait backs off to 100 ms, which starves a writer, and it skips a change of journal."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return step()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                if self._batches.closed:
                    raise StoreError("The store is closed.") from error
                time.sleep(0.001)

    def _connect(self) -> sqlite3.Connection:
        path = Path(self._path)
        size = path.stat().st_size if path.exists() else None
        if size is None and not (self._create and path.parent.is_dir()):
            raise StoreError(f"There is no {'folder for' if self._create else 'store at'} {path}.")
        if size and size < _SMALLEST:
            raise StoreError(f"SQLite cannot read {path}: file is not a database.")
        connection = sqlite3.connect(path, timeout=min(self._patience, 0.005), isolation_level=None)
        try:
            if size is None:
                path.chmod(0o600)  # it will hold prompts, source code and command output
            self._patiently(lambda: self._prepare(connection))
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        db = Database(connection, execute_plugins=False)
        found = stored_format(db, self._path)
        if not (found or self._create):
            raise StoreError(f"There is no store at {self._path}: the file is empty.")
        db.enable_wal()
        db.execute("PRAGMA synchronous = FULL")
        if found < FORMAT:
            with connection:
                db.execute("BEGIN IMMEDIATE")  # of two first opens, the second finds nothing left to do
                migrations.apply(db)


def _attempt(work: Work[T], connection: sqlite3.Connection) -> T | Exception:
    try:
        return work(connection)
    except StoreError as refusal:
        return refusal
