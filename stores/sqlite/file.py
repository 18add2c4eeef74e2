"""One database file, used from asyncio: a thread reads, and another commits whatever writes have queued."""

import asyncio
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sqlite_utils import Database

from opencode_rx.errors import ConflictError, StoreError
from opencode_rx.stores.sqlite.schema import FORMAT, migrations, stored_format

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_SMALLEST = 512  # SQLite takes a file of one byte for an empty database, and would overwrite it


class File:
    def __init__(self, path: str, patience: float, create: bool) -> None:
        self._path, self._patience, self._create = os.path.abspath(path), patience, create
        self._threads = {job: ThreadPoolExecutor(1, f"sqlite-{job}") for job in ("read", "write")}
        self._connections: dict[str, sqlite3.Connection] = {}
        self._queued: deque[tuple[Work[Any], Future[Any]]] = deque()
        self._closed = False

    async def read(self, work: Work[T]) -> T:
        """Runs `work` on one snapshot."""
        return await asyncio.wrap_future(self._submit("read", self._read, work))

    async def write(self, work: Work[T]) -> T:
        """Returns once `work` is on disk. It may raise `ConflictError`, but only before it has written."""
        future: Future[T] = Future()
        self._queued.append((work, future))
        self._submit("write", self._commit)
        return await asyncio.wrap_future(future)

    async def close(self) -> None:
        if not self._closed:
            closing = [self._submit(job, self._disconnect, job) for job in self._threads]
            self._closed = True
            for thread in self._threads.values():
                thread.shutdown(wait=False)
            await asyncio.shield(asyncio.gather(*map(asyncio.wrap_future, closing)))

    def _submit(self, job: str, function: Callable[..., T], *arguments: object) -> Future[T]:
        if self._closed:
            raise StoreError(f"The store {self._path} is closed.")
        return self._threads[job].submit(function, *arguments)

    def _read(self, work: Work[T]) -> T:
        with self._transaction("read", "BEGIN") as connection:
            return work(connection)

    def _commit(self) -> None:
        """A thousand writers share one sync to disk."""
        group = [self._queued.popleft() for _ in range(len(self._queued))]
        group = [(work, future) for work, future in group if future.set_running_or_notify_cancel()]
        if not group:
            return
        try:
            with self._transaction("write", "BEGIN IMMEDIATE") as connection:
                outcomes = [_attempt(work, connection) for work, _ in group]
        except Exception as error:
            outcomes = [error] * len(group)
        for (_, future), outcome in zip(group, outcomes, strict=True):
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

    @contextmanager
    def _transaction(self, job: str, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            if job not in self._connections:
                self._connections[job] = self._connect()
            with self._connections[job] as connection:
                self._patiently(lambda: connection.execute(begin))
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"SQLite cannot {job} {self._path}: {error}.") from error

    def _patiently(self, step: Callable[[], object]) -> None:
        """SQLite's own wait backs off to 100 ms, which starves a writer, and it skips a change of journal."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                step()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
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
        outdated = stored_format(db, self._path) < FORMAT
        db.enable_wal()
        db.execute("PRAGMA synchronous = FULL")
        if outdated:
            with connection:
                db.execute("BEGIN IMMEDIATE")  # of two first opens, the second finds nothing left to do
                migrations.apply(db)

    def _disconnect(self, job: str) -> None:
        if job in self._connections:
            self._connections.pop(job).close()


def _attempt(work: Work[T], connection: sqlite3.Connection) -> T | Exception:
    try:
        return work(connection)
    except ConflictError as refusal:
        return refusal
