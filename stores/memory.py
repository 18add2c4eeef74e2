"""A store that lives and dies with the process."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from itertools import count

import msgspec
from attrs import Factory, define

from opencode_rx.events.types import Event, UsageEvent
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Append, Entry, Head, Page, Record


@define
class _Log:
    head: Head = Factory(Head)
    fence: int = 0
    events: dict[int, Event] = Factory(dict)
    writers: dict[str, tuple[int, int]] = Factory(dict)  # a writer's latest batch, and where it ended
    expiry: asyncio.TimerHandle | None = None


@define
class _Value:
    data: bytes
    version: int
    expiry: asyncio.TimerHandle | None


class Memory(Store):
    shared = False

    def __init__(self) -> None:
        super().__init__()
        self._logs: dict[str, _Log] = {}
        self._calls: list[UsageEvent] = []
        self._values: dict[str, _Value] = {}
        self._versions = count(1)
        self._accounts: dict[str, tuple[set[str], dict[str, int]]] = {}

    async def _append(self, append: Append) -> int:
        log = self._logs.get(append.stream) or self._logs.setdefault(append.stream, _Log())
        if append.batch and (latest := log.writers.get(append.batch[0])) and append.batch[1] <= latest[0]:
            return latest[1]
        before, head = log.head, append.advance(log.head, log.fence)
        log.head, log.fence = head, max(log.fence, append.fence or 0)
        log.events.update(enumerate(append.events, before.last + 1))
        for seq in range(before.first, head.first):
            del log.events[seq]
        if append.batch:
            log.writers[append.batch[0]] = append.batch[1], head.last
        self._calls += [event for event in append.events if type(event) is UsageEvent]
        _cancel(log.expiry)
        if append.ttl:
            log.expiry = asyncio.get_running_loop().call_later(append.ttl, self._empty, append.stream)
        self._bells.ring(f"s:{append.stream}")
        return head.last

    async def _read(self, stream: str, after: int, limit: int) -> Page:
        log = self._logs.get(stream) or _Log()
        start = max(after + 1, log.head.first)
        numbers = range(start, min(start + limit, log.head.last + 1))
        return Page(log.head, [Entry(seq, log.events[seq]) for seq in numbers])

    async def _streams(self, prefix: str) -> dict[str, Head]:
        return {name: log.head for name, log in self._logs.items() if name.startswith(prefix)}

    async def _delete_stream(self, stream: str) -> None:
        self._empty(stream)

    def _empty(self, stream: str) -> None:
        if log := self._logs.get(stream):
            _cancel(log.expiry)
            log.head, log.events = Head(log.head.last + 1, log.head.last, "deleted"), {}
            self._bells.ring(f"s:{stream}")

    async def _usage(self) -> AsyncIterator[list[UsageEvent]]:
        yield self._calls

    async def _get(self, key: str) -> Record | None:
        if not (value := self._values.get(key)):
            return None
        ttl = value.expiry.when() - asyncio.get_running_loop().time() if value.expiry else None
        if ttl is not None and ttl <= 0:  # its timer is due, but the loop has been busy
            return None
        return Record(key, msgspec.json.decode(value.data), value.version, ttl)

    async def _write(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        if version is not None and version != (found.version if (found := await self._get(key)) else 0):
            return 0
        if old := self._values.pop(key, None):
            _cancel(old.expiry)
        written = next(self._versions)
        if data is not None:
            expiry = asyncio.get_running_loop().call_later(ttl, self._values.pop, key) if ttl else None
            self._values[key] = _Value(data, written, expiry)
        self._bells.ring(f"r:{key}")
        return written

    async def _records(self, prefix: str) -> list[Record]:
        keys = sorted(key for key in self._values if key.startswith(prefix))
        return [record for key in keys if (record := await self._get(key))]

    async def _add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        counted, sums = self._accounts.setdefault(account, (set(), {}))
        if entry not in counted:
            counted.add(entry)
            sums.update({name: sums.get(name, 0) + amount for name, amount in amounts.items()})
        return dict(sums)

    async def _totals(self, account: str) -> dict[str, int]:
        return dict(self._accounts[account][1]) if account in self._accounts else {}


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
