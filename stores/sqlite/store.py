"""The store on a SQLite file."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import TypeVar

from opencode_rx.errors import StoreError
from opencode_rx.storage.base import Store
from opencode_rx.storage.index.table import IndexWork
from opencode_rx.storage.types import Append, Head, Page, Record, now
from opencode_rx.stores.batching import Batches
from opencode_rx.stores.sqlite import changes, logs, records, retention
from opencode_rx.stores.sqlite.appends import append_all
from opencode_rx.stores.sqlite.connection import ThreadedConnection
from opencode_rx.stores.sqlite.format import stored_format
from opencode_rx.stores.sqlite.format1 import SQLiteFormat1
from opencode_rx.stores.sqlite.table import SQLiteTable, run_now
from opencode_rx.stores.upgrading import UpgradingBackend

T = TypeVar("T")

_POLL = 0.01


class SQLite(Store):
    """A store in one SQLite file, which the processes of one machine can share.

    `patience` and `create` are as for `stores.open`.
    """

    def __init__(self, path: str | os.PathLike[str], *, patience: float = 60.0, create: bool = True) -> None:
        super().__init__(SQLiteBackend(os.path.abspath(path), patience, create))


class SQLiteBackend(UpgradingBackend):
    """It has three connections, so that a follower waits neither for a lock nor for a long report."""

    append_size = 4000  # each commit waits for the disk, and writes anew every page that it has touched

    def __init__(self, path: str, patience: float, create: bool) -> None:
        super().__init__(SQLiteTable.in_memory)
        self._path = path
        self._reader = ThreadedConnection("read", path, patience, create)
        self._reporter = ThreadedConnection("read", path, patience, create)
        self._writer = ThreadedConnection("write", path, patience, create)
        self._old = SQLiteFormat1(self._reader, self._writer)
        self._appends: Batches[Append] = Batches(self._append_all)
        self._reads: Batches[tuple[str, int, int]] = Batches(
            lambda requests: self._reader.run(partial(logs.read_all, requests))
        )
        self._poller: asyncio.Task[None] | None = None
        self._told: int | None = None  # the latest change that the notifier has been told of

    async def _is_format_1(self) -> bool:
        return await self._reader.run(partial(stored_format, self._path)) == 1

    async def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        for each in (self._reader, self._reporter, self._writer, self._reads, self._appends):
            await each.close()

    def watch(self, topic: str) -> None:
        if self.notifier.topics and (self._poller is None or self._poller.done()):
            self._poller = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        """Tells the notifier of other processes' writes, for as long as anyone waits."""
        self._told = None
        while self.notifier.topics:
            try:
                latest, topics, heads = await self._reader.run(partial(self._news, self._told))
                self._told = max(latest, self._told or 0)
            except StoreError:
                topics = None  # everyone looks, and meets the error
            if topics is None:
                self.notifier.anything_changed()
            for topic in topics or ():
                if topic in heads:
                    self.notifier.stream_changed(topic[2:], Page(heads[topic], []))
                else:
                    self.notifier.topic_changed(topic)
            await asyncio.sleep(_POLL)

    def _news(self, after: int | None, db: Connection) -> tuple[int, list[str] | None, dict[str, Head]]:
        """Returns the latest change and the changed topics. Heads spare a read to who is up to date."""
        latest = changes.latest(db)
        topics = changes.topics_between(db, after, latest)
        followed = [topic[2:] for topic in topics or () if topic[0] == "s" and topic in self.notifier.topics]
        return latest, topics, {f"s:{name}": row.head for name, row in logs.stream_rows(followed, db).items()}

    async def append(self, append: Append) -> int:
        last: int = await self._appends.call(append)
        return last

    async def _append_all(self, appends: list[Append]) -> list[int | Exception]:
        await self._writable()
        outcomes, announced = await self._writer.run(partial(append_all, appends))
        if self._told == announced.start - 1:  # no other change came between, so the poll can skip ours
            self._told = announced.stop - 1
        for append, outcome in zip(appends, outcomes, strict=True):
            if isinstance(outcome, Page):
                self.notifier.stream_changed(append.stream, outcome)
        return [outcome.head.last if isinstance(outcome, Page) else outcome for outcome in outcomes]

    async def read(self, stream: str, after: int, limit: int) -> Page:
        page: Page = await self._reads.call((stream, after, limit))
        return page

    async def marks(self, stream: str, keys: Sequence[str]) -> dict[str, str]:
        if not await self._is_current():
            return {}
        return await self._reader.run(partial(logs.marks_of, stream, keys))

    async def streams(self, prefix: str, after: str | None, limit: int) -> dict[str, Head]:
        return await self._reader.run(partial(logs.listed, prefix, after, limit))

    async def trim(self, stream: str, first: int | None) -> None:
        await self._writable()
        await self._writer.run(partial(retention.trim, stream, first))
        self.notifier.stream_changed(stream)

    async def forget_deleted(self) -> None:
        await self._writable()
        await self._writer.run(retention.forget_deleted)

    async def compact(self) -> None:
        while await self._writer.run_alone(retention.shrink):
            await asyncio.sleep(_POLL)  # another process may be waiting to write

    async def _read_index(self, work: IndexWork[T]) -> T:
        if await self._reporter.run(retention.needs_sweep):
            with suppress(StoreError):  # someone who may not write still gets an answer
                await self._writer.run(lambda db: retention.sweep(now(), db))
        return await self._reporter.run(lambda db: run_now(work(SQLiteTable(db))))

    async def _write_index(self, work: IndexWork[T]) -> T:
        return await self._writer.run(lambda db: run_now(work(SQLiteTable(db))))

    async def get(self, key: str) -> Record | None:
        return await self._reader.run(partial(records.get, key))

    async def put(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        written = await self._writer.run(partial(records.put, key, data, version, ttl))
        self.notifier.record_changed(key)
        return written

    async def records(self, prefix: str) -> list[Record]:
        return await self._reader.run(partial(records.records, prefix))

    async def add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        return await self._writer.run(partial(records.add, account, entry, amounts))

    async def totals(self, account: str) -> dict[str, int]:
        return await self._reader.run(partial(records.totals, account))
