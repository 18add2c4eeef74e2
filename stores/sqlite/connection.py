"""Connections to the database file, each in a thread of its own, used from asyncio."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from opencode_rx.errors import StoreError
from opencode_rx.stores.batching import Batches
from opencode_rx.stores.sqlite.format import stored_format
from opencode_rx.stores.sqlite.wal import WalLimit

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_BEGIN = {"read": "BEGIN", "write": "BEGIN IMMEDIATE"}
_SMALLEST = 512  # SQLite takes a file of one byte for an empty database, and would overwrite it


class ThreadedConnection:
    """A connection and its thread. Work that arrives together shares one transaction."""

    def __init__(self, job: Literal["read", "write"], path: str, patience: float, create: bool) -> None:
        self._job, self._path, self._patience, self._create = job, os.path.abspath(path), patience, create
        self._wal_limit = WalLimit(self._path)
        self._thread = ThreadPoolExecutor(1, f"sqlite-{job}")
        self._connection: sqlite3.Connection | None = None
        self._batches: Batches[Work[Any]] = Batches(
            lambda works: asyncio.wrap_future(self._thread.submit(self._transact, works))
        )

    async def run(self, work: Work[T]) -> T:
        """Runs `work` in a transaction, and returns once what it wrote is on disk."""
        outcome: T = await self._batches.call(work)
        return outcome

    async def run_alone(self, work: Work[T]) -> T:
        """Runs work that cannot be inside a transaction."""

        def alone() -> T:
            try:
                return self._patiently(partial(work, self._connected()))
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

        if self._batches.closed:
            raise StoreError("The store is closed.")
        return await asyncio.wrap_future(self._thread.submit(alone))

    async def close(self) -> None:
        if not self._batches.closed:
            await self._batches.close()
            if self._connection:
                await asyncio.wrap_future(self._thread.submit(self._connection.close))
            self._thread.shutdown(wait=False)

    def _transact(self, works: list[Work[Any]]) -> list[Any]:
        try:
            # All of it is tried again, since a read takes its lock only at its first query.
            return self._patiently(partial(self._once, works, self._connected()))
        except (sqlite3.OperationalError, OSError) as error:
            return [self._failure(error)] * len(works)
        except Exception as error:
            if len(works) > 1:  # it may be one caller's fault, which must not fail the rest
                return [self._transact([work])[0] for work in works]
            return [self._failure(error) if isinstance(error, sqlite3.Error | OverflowError) else error]

    def _once(self, works: list[Work[Any]], connection: sqlite3.Connection) -> list[Any]:
        if self._job == "write":
            self._wal_limit.enforce(connection)
        with connection:
            connection.execute(_BEGIN[self._job])
            return [work(connection) for work in works]

    def _failure(self, cause: Exception) -> StoreError:
        error = StoreError(f"SQLite cannot {self._job} {self._path}: {cause}.")
        error.__cause__ = cause
        return error

    def _patiently(self, step: Callable[[], T]) -> T:
        """Tries `step` again for as long as the file is locked, up to the patience.

        SQLite's own wait backs off to 100 ms, which starves a writer, and does not cover a change of
        journal. This runs in a thread, so it cannot use the event loop's `retry`.
        """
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

    def _connected(self) -> sqlite3.Connection:
        self._connection = self._connection or self._connect()
        return self._connection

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
        is_empty = stored_format(self._path, connection) == 0
        if is_empty and not self._create:
            raise StoreError(f"There is no store at {self._path}: the file is empty.")
        if is_empty:
            connection.execute("PRAGMA page_size = 8192")
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that a prune can shrink the file
        if self._job == "write" or is_empty:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            connection.execute("PRAGMA synchronous = FULL")
            # A page of the index that many appends change is then copied to the file less often.
            connection.execute("PRAGMA wal_autocheckpoint = 4000").fetchall()
            connection.execute("PRAGMA cache_size = -16000")  # in KiB
            connection.execute("PRAGMA temp_store = MEMORY")  # a statement with many rows keeps a journal
        if is_empty:
            from opencode_rx.stores.sqlite.schema import migrate  # slow to import, and seldom needed

            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if stored_format(self._path, connection) == 0:  # another process may have been first
                    migrate(connection)
