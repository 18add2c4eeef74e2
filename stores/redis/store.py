"""The store on Redis."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from itertools import count
from secrets import token_hex
from typing import Any, TypeVar

import msgspec
import redis.asyncio
from redis.exceptions import ResponseError

from opencode_rx.errors import OptionError, StoreError
from opencode_rx.storage.base import Store
from opencode_rx.storage.index.state import FACT_TYPES
from opencode_rx.storage.index.table import IndexWork
from opencode_rx.storage.notify import DELIVERY_BYTES
from opencode_rx.storage.types import PAGE_BYTES, Append, Head, Page, Record, milliseconds
from opencode_rx.stores.redis.connection import Client, Link, client_at
from opencode_rx.stores.redis.format1 import FORMAT, RedisFormat1
from opencode_rx.stores.redis.group import Group
from opencode_rx.stores.redis.keys import Keys
from opencode_rx.stores.redis.registry import StreamRegistry
from opencode_rx.stores.redis.scripts import logs, records, registry
from opencode_rx.stores.redis.scripts.script import Script
from opencode_rx.stores.redis.subscriptions import Subscriptions
from opencode_rx.stores.redis.table import RedisTable, transact
from opencode_rx.stores.sqlite.table import SQLiteTable
from opencode_rx.stores.upgrading import UpgradingBackend

T = TypeVar("T")

_RECORDS_AT_ONCE = 500


class Redis(Store):
    """A store on Redis 7 or later, which any number of machines can share.

    `client` is a URL, or your own `redis.asyncio` client, which stays open when the store closes. Every key
    begins with `prefix`. `patience` and `create` are as for `stores.open`.
    """

    def __init__(
        self,
        client: str | redis.asyncio.Redis | redis.asyncio.RedisCluster,
        *,
        prefix: str = "opencode-rx",
        patience: float = 60.0,
        create: bool = True,
    ) -> None:
        self._redis = RedisBackend(client, prefix, patience, create)
        super().__init__(self._redis)

    def group(self, stream: str, name: str) -> Group:
        """Returns the consumer group `name`, which begins at the stream's oldest event when first used."""
        return self._redis.group(stream, name)


class RedisBackend(UpgradingBackend):
    """Redis knows a retried write by its caller and number, so each caller makes one call at a time."""

    def __init__(self, client: str | Client, prefix: str, patience: float, create: bool) -> None:
        super().__init__(SQLiteTable.in_memory)
        self._create = create
        self._owned = isinstance(client, str)
        if isinstance(client, str):
            client, named = client_at(client)
            prefix = named or prefix
        if not isinstance(client, Client):
            raise OptionError("A store is opened from a URL, or from a client of `redis.asyncio`.")
        self._keys = Keys(prefix)
        self._link = Link(client, patience)
        self._subscriptions = Subscriptions(self._link, self._keys, self.notifier)
        self._registry = StreamRegistry(self._link, self._keys)
        self._old = RedisFormat1(self._link, self._keys, self._registry)
        self._reached = False
        self._numbers = count(1)
        self._idle_callers: list[str] = []
        self._receipt_ms = milliseconds(min(patience, 1e9) + 600)  # it must outlast every retry

    async def _is_format_1(self) -> bool:
        # The first call is not retried, so that a wrong address says so at once.
        run = self._link.run if self._reached else self._link.run_once
        found = await run(registry.FORMAT, [self._keys.format], FORMAT if self._create else None)
        if found not in (None, b"1", b"%d" % FORMAT):
            raise StoreError(
                f"The Redis store has format {found.decode(errors='replace')!r:.20}, "
                f"and this release reads {FORMAT}. Upgrade opencode-rx."
            )
        self._reached = True
        # A store that is empty has no format yet, and the upgrade before its first write gives it one.
        return found == b"1" or (found is None and not self._create)

    async def close(self) -> None:
        self._link.stop_waiting()
        await self._registry.close()
        await self._link.batches.close()
        await self._subscriptions.close()
        if self._owned:
            await self._link.client.aclose()

    def group(self, stream: str, name: str) -> Group:
        return Group(self._link, self._keys, self.notifier, stream, name)

    def watch(self, topic: str) -> None:
        self._subscriptions.reconsider(topic)

    async def _run(self, script: Script, keys: Sequence[str], *arguments: object) -> Any:
        if not self._reached:
            await self._is_current()
        return await self._link.run(script, keys, *arguments)

    async def append(self, append: Append) -> int:
        if not self._current:
            await self._writable()
        places = [place for place, event in enumerate(append.events, 1) if event.type in FACT_TYPES]
        held = self._registry.hold(append.stream)
        try:
            async with held.turn:
                arguments = self._append_arguments(append, places)
                reply = b"unregistered"
                if held.deadline and held.ttl == append.ttl:
                    reply = await self._link.run(
                        logs.APPEND, held.keys, held.channel, held.deadline, False, *arguments
                    )
                while reply == b"unregistered":
                    await self._registry.register(append.stream, append.ttl)
                    reply = await self._link.run(
                        logs.APPEND, held.keys, held.channel, held.deadline, True, *arguments
                    )
        finally:
            self._registry.let_go(append.stream, left_facts=bool(places))
        if isinstance(reply, int):
            return reply
        raise _refusal(append, reply)

    def _append_arguments(self, append: Append, places: list[int]) -> list[object]:
        writer, number = append.batch or (None, next(self._numbers))
        rules = append.fence, append.end, append.keep, append.ttl and milliseconds(append.ttl)
        lines = list(map(bytes.decode, append.lines))
        marks = [list(append.marks), *zip(*append.marks.values(), strict=True)] if append.marks else []
        deliver = 0 < sum(map(len, append.lines)) <= DELIVERY_BYTES
        return [writer, number, self._receipt_ms, *rules, lines, places, deliver, *marks]

    async def read(self, stream: str, after: int, limit: int) -> Page:
        reply = await self._run(logs.READ, self._keys.stream(stream)[:2], after, limit, PAGE_BYTES)
        if reply == b"missing":
            raise StoreError(f"Events of the stream {stream!r} are missing: evicted, or deleted by hand.")
        first, last, state, joined = reply
        return Page(Head(first, last, state.decode()), joined.split(b"\x1e") if joined else [])

    async def marks(self, stream: str, keys: Sequence[str]) -> dict[str, str]:
        found = await self._run(logs.MARKS, self._keys.stream(stream), keys)
        return {key: value.decode() for key, value in zip(keys, found, strict=True) if value}

    async def streams(self, prefix: str, after: str | None, limit: int) -> dict[str, Head]:
        if not self._reached:
            await self._is_current()
        heads: dict[str, Head] = {}
        while len(heads) < limit:
            # A stream that has expired is listed until the next sweep.
            names = await self._registry.names(self._keys.streams, prefix, after, limit)
            pages = await asyncio.gather(*[self.read(name, 0, 0) for name in names])
            for name, (head, _) in zip(names, pages, strict=True):
                if head.state in ("open", "ended") and len(heads) < limit:
                    heads[name] = head
            if len(names) < limit:
                break
            after = names[-1]
        return heads

    async def trim(self, stream: str, first: int | None) -> None:
        await self._writable()
        self._registry.hold(stream)
        try:
            await self._registry.register(stream, None)  # so that a kill cannot skip the tidying up
            channel = self._keys.channel(f"s:{stream}")
            if await self._link.run(logs.TRIM, self._keys.stream(stream), channel, first):
                await self._registry.tidy_after_deletion(stream)
        finally:
            self._registry.let_go(stream, left_facts=False)

    async def forget_deleted(self) -> None:
        await self._writable()
        await self._registry.forget_deleted()

    async def _read_index(self, work: IndexWork[T]) -> T:
        try:
            await self._registry.settle()
        except StoreError as error:
            if not isinstance(error.__cause__, ResponseError):
                raise
            # A Redis that is full, or a user who may only read, still gets an answer.
            logging.getLogger("opencode_rx").warning("The latest events may be missing here. %s", error)
        return await work(RedisTable(self._link, self._keys))

    async def _write_index(self, work: IndexWork[T]) -> T:
        return await transact(self._link, self._keys, work)

    async def get(self, key: str) -> Record | None:
        found = await self._fetch([key])
        return found[0] if found else None

    async def records(self, prefix: str) -> list[Record]:
        found: list[Record] = []
        after = None
        while True:
            keys = await self._registry.names(self._keys.records, prefix, after, _RECORDS_AT_ONCE)
            found += await self._fetch(keys) if keys else []
            if len(keys) < _RECORDS_AT_ONCE:
                return found
            after = keys[-1]

    async def _fetch(self, keys: list[str]) -> list[Record]:
        found = await self._run(records.GET, [self._keys.record(key) for key in keys])
        return [
            Record(key, msgspec.json.decode(data), int(version), None if left < 0 else left / 1000)
            for key, (data, version, left) in zip(keys, found, strict=True)
            if data is not None
        ]

    async def put(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        caller = self._idle_callers.pop() if self._idle_callers else token_hex(8)
        keys, channel = self._keys.put(key, caller), self._keys.channel(f"r:{key}")
        what = key, data and data.decode(), next(self._numbers), version, ttl and milliseconds(ttl)
        written: int = await self._run(records.PUT, keys, channel, *what, self._receipt_ms)
        self._idle_callers.append(caller)
        return written

    async def add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        return _sums(await self._run(records.ADD, self._keys.account(account), entry, amounts))

    async def totals(self, account: str) -> dict[str, int]:
        return _sums(await self._run(records.ADD, self._keys.account(account)))


def _refusal(append: Append, reply: bytes | list[bytes]) -> StoreError:
    if isinstance(reply, list):
        found = dict(zip(append.marks, map(bytes.decode, reply), strict=True))
        return append.marked({key: value for key, value in found.items() if value != append.marks[key][0]})
    if reply == b"fenced":
        return append.fenced()
    if reply == b"ended":
        return append.too_late()
    return StoreError("Redis refused: this user may not publish on the channels of the store's prefix.")


def _sums(fields: list[bytes]) -> dict[str, int]:
    return {name.decode(): int(total) for name, total in zip(fields[::2], fields[1::2], strict=True)}
