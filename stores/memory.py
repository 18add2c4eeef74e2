"""A store that lives and dies with the process. It is also the shortest example of a back end."""

import asyncio
from bisect import bisect_left, bisect_right, insort
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import TypeVar

import msgspec
from attrs import Factory, define

from opencode_rx.storage.backend import Backend
from opencode_rx.storage.base import Store
from opencode_rx.storage.index.table import IndexWork
from opencode_rx.storage.index.update import Facts, index_events, unindex_stream
from opencode_rx.storage.types import PAGE_BYTES, TOMBSTONE_MS, Append, Head, Page, Record, now
from opencode_rx.stores.sqlite.table import SQLiteTable, run_now

T = TypeVar("T")

_INDEXED_AT_ONCE = 200


class Memory(Store):
    """A store in this process's memory, for tests and for programs that need no other."""

    def __init__(self) -> None:
        super().__init__(MemoryBackend())


@define
class _Log:
    head: Head = Factory(Head)
    fence: int = 0
    lines: dict[int, bytes] = Factory(dict)
    writers: dict[str, tuple[int, int]] = Factory(dict)  # a writer's latest batch, and where it ended
    marks: dict[str, tuple[str, int]] = Factory(dict)  # a mark's value, and where its append ended
    expiry: asyncio.TimerHandle | None = None

    def move_head(self, head: Head) -> None:
        for seq in range(self.head.first, head.first):
            del self.lines[seq]
        self.head = head

    def drop_old_marks(self) -> None:
        self.marks = {key: mark for key, mark in self.marks.items() if mark[1] >= self.head.first}


@define
class _Value:
    data: bytes
    version: int
    expiry: asyncio.TimerHandle | None


class MemoryBackend(Backend):
    """No method ever lets another task run, so each is atomic."""

    shared = False

    def __init__(self) -> None:
        super().__init__()
        self._logs: dict[str, _Log] = {}
        self._names: list[str] = []  # of the open and ended streams, sorted
        self._deleted: dict[str, int] = {}  # when each was deleted, oldest first
        self._table = SQLiteTable.in_memory()
        self._unindexed: list[Facts] = []
        self._values: dict[str, _Value] = {}
        self._versions = count(1)
        self._accounts: dict[str, tuple[set[str], dict[str, int]]] = {}

    async def append(self, append: Append) -> int:
        log = self._logs.get(append.stream) or _Log()
        if append.batch and append.batch[0] in log.writers:
            latest, ended_at = log.writers[append.batch[0]]
            if append.batch[1] <= latest:
                return ended_at
        before = log.head
        head = append.advance(before, log.fence, await self.marks(append.stream, list(append.marks)))
        if before.state in ("new", "deleted"):
            self._logs[append.stream] = log
            self._deleted.pop(append.stream, None)
            insort(self._names, append.stream)
        log.lines.update(enumerate(append.lines, before.last + 1))
        log.move_head(head)
        log.fence = max(log.fence, append.fence or 0)
        if append.batch:
            log.writers[append.batch[0]] = append.batch[1], head.last
        if append.drops_marks(before, head):
            log.drop_old_marks()
        for key, (expected, new) in append.marks.items():
            if new and new != expected:
                log.marks[key] = new, head.last
            elif expected and not new:
                log.marks.pop(key, None)
        _cancel(log.expiry)
        if append.ttl:
            log.expiry = asyncio.get_running_loop().call_later(append.ttl, self._delete, append.stream)
        self._unindexed.append(Facts.of(append.stream, before.last, append.events))
        if len(self._unindexed) >= _INDEXED_AT_ONCE:
            self._index()
        self.notifier.stream_changed(append.stream, Page(head, append.lines))
        return head.last

    async def read(self, stream: str, after: int, limit: int) -> Page:
        log = self._logs.get(stream) or _Log()
        start = max(after + 1, log.head.first)
        lines, size = [], 0
        for seq in range(start, min(start + limit, log.head.last + 1)):
            lines.append(log.lines[seq])
            size += len(lines[-1])
            if size >= PAGE_BYTES:
                break
        return Page(log.head, lines)

    async def marks(self, stream: str, keys: Sequence[str]) -> dict[str, str]:
        marks = self._logs[stream].marks if stream in self._logs else {}
        return {key: marks[key][0] for key in keys if key in marks}

    async def streams(self, prefix: str, after: str | None, limit: int) -> dict[str, Head]:
        start = bisect_left(self._names, prefix)
        if after is not None:
            start = max(start, bisect_right(self._names, after))
        return {
            name: self._logs[name].head
            for name in self._names[start : start + limit]
            if name.startswith(prefix)
        }

    async def trim(self, stream: str, first: int | None) -> None:
        log = self._logs.get(stream)
        if log is None or log.head.state == "deleted":
            return
        if first is None or first > log.head.last:
            self._delete(stream)
        elif first > log.head.first:
            log.move_head(Head(first, log.head.last, log.head.state))
            log.drop_old_marks()
            self.notifier.stream_changed(stream)

    def _delete(self, stream: str) -> None:
        log = self._logs[stream]
        _cancel(log.expiry)
        run_now(unindex_stream(self._index(), stream, log.head.last))
        log.head, log.lines, log.marks = Head(log.head.last + 1, log.head.last, "deleted"), {}, {}
        del self._names[bisect_left(self._names, stream)]
        self._deleted[stream] = now()
        week_ago = now() - TOMBSTONE_MS
        for name in list(takewhile(lambda name: self._deleted[name] < week_ago, self._deleted)):
            del self._deleted[name], self._logs[name]
        self.notifier.stream_changed(stream)

    async def forget_deleted(self) -> None:
        for stream in self._deleted:
            del self._logs[stream]
        self._deleted.clear()

    def _index(self) -> SQLiteTable:
        """Returns the index, up to date. It takes in many appends at once, which is quicker than singly."""
        appends, self._unindexed = self._unindexed, []
        run_now(index_events(self._table, appends))
        return self._table

    async def read_index(self, work: IndexWork[T]) -> T:
        return await work(self._index())

    async def write_index(self, work: IndexWork[T]) -> T:
        return await work(self._index())

    async def get(self, key: str) -> Record | None:
        value = self._values.get(key)
        if value is None:
            return None
        ttl = value.expiry.when() - asyncio.get_running_loop().time() if value.expiry else None
        if ttl is not None and ttl <= 0:  # its timer is due, but the loop has been busy
            return None
        return Record(key, msgspec.json.decode(value.data), value.version, ttl)

    async def put(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        if version is not None:
            present = await self.get(key)
            if version != (present.version if present else 0):
                return 0
        if key in self._values:
            _cancel(self._values.pop(key).expiry)
        written = next(self._versions)
        if data is not None:
            expiry = asyncio.get_running_loop().call_later(ttl, self._values.pop, key) if ttl else None
            self._values[key] = _Value(data, written, expiry)
        self.notifier.record_changed(key)
        return written

    async def records(self, prefix: str) -> list[Record]:
        found = [await self.get(key) for key in sorted(key for key in self._values if key.startswith(prefix))]
        return [record for record in found if record]

    async def add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        counted, sums = self._accounts.setdefault(account, (set(), {}))
        if entry not in counted:
            counted.add(entry)
            sums.update({name: sums.get(name, 0) + amount for name, amount in amounts.items()})
        return dict(sums)

    async def totals(self, account: str) -> dict[str, int]:
        return dict(self._accounts[account][1]) if account in self._accounts else {}


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
