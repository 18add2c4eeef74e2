"""The store on Redis."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import count
from secrets import token_hex
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from opencode_rx.errors import OptionError, StoreError
from opencode_rx.events.codec import from_json
from opencode_rx.events.types import Event, UsageEvent
from opencode_rx.storage.base import PAGE_BYTES, Store
from opencode_rx.storage.types import Append, Head, Page, Record
from opencode_rx.stores.redis import scripts
from opencode_rx.stores.redis.connection import Argument, Client, Link, client_at
from opencode_rx.stores.redis.group import Group
from opencode_rx.stores.redis.keys import Keys
from opencode_rx.stores.redis.listener import Listener

FORMAT = 1


class Redis(Store):
    """From a URL, or from your own asyncio client, which stays open when the store closes."""

    def __init__(
        self,
        client: str | Client,
        *,
        prefix: str = "opencode-rx",
        patience: float = 60.0,
        create: bool = True,
    ) -> None:
        super().__init__()
        self._owned = isinstance(client, str)
        client, named = client_at(client) if isinstance(client, str) else (client, None)
        if not isinstance(client, Client):
            raise OptionError("A store is opened from a URL, or from a client of `redis.asyncio`.")
        self._keys = Keys(named or prefix)
        self._link = Link(client, patience)
        self._listener = Listener(self._link, self._keys, self._bells)
        self._create, self._opened = create, False
        # Redis recognises a repeat by its caller and number, so a caller makes one call at a time.
        self._numbers = count(1)
        self._writer = token_hex(8)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._idle_callers: list[str] = []

    async def _open(self) -> None:
        """Never retried: a wrong address should say so at once."""
        mark = FORMAT if self._create else ""
        found = await self._link.run(scripts.FORMAT, [self._keys.format], mark, retry=False)
        if found not in (None, b"%d" % FORMAT):
            raise StoreError(
                f"The Redis store has format {found.decode(errors='replace')!r:.20}, "
                f"and this release reads {FORMAT}. Upgrade opencode-rx."
            )
        self._opened = True

    async def close(self) -> None:
        await self._link.batches.close()
        await super().close()
        await self._listener.close()
        if self._owned:
            await self._link.client.aclose()

    def group(self, stream: str, name: str) -> Group:
        """The consumer group `name`, which begins at the stream's oldest event when it is first used."""
        return Group(self._link, self._keys, self._bells, stream, name)

    def _watch(self, topic: str) -> None:
        self._listener.reconsider(topic)

    async def _run(self, script: str, keys: Sequence[str], *arguments: Argument) -> Any:
        if not self._opened:
            await self._open()
        return await self._link.run(script, keys, *arguments)

    async def _append(self, append: Append) -> int:
        keys, channel = self._keys.stream(append.stream), self._keys.channel(f"s:{append.stream}")
        async with self._turns.setdefault(append.stream, asyncio.Lock()):
            arguments = _arguments(append, *append.batch or (self._writer, next(self._numbers)))
            reply = await self._run(scripts.APPEND, keys, channel, "", *arguments)
            if reply == b"unlisted":  # the list may be on another node; a name enters it before it has events
                await self._run(scripts.LIST, [self._keys.streams], append.stream.encode())
                reply = await self._run(scripts.APPEND, keys, channel, "listed", *arguments)
        if isinstance(reply, int):
            return reply
        raise append.refusal(reply.decode())

    async def _read(self, stream: str, after: int, limit: int) -> Page:
        first, last, state, lines = await self._run(
            scripts.READ, self._keys.stream(stream), after, limit, PAGE_BYTES
        )
        return Page.parse(after, Head(first, last, state.decode()), lines.splitlines())

    async def _names(self, index: str, prefix: str) -> AsyncIterator[list[str]]:
        low, high = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        while names := await self._run(scripts.NAMES, [index], low, high):
            low = b"(" + names[-1]
            yield [name.decode() for name in names]

    async def _streams(self, prefix: str) -> dict[str, Head]:
        heads: dict[str, Head] = {}
        async for names in self._names(self._keys.streams, prefix):
            heads.update(zip(names, await asyncio.gather(*map(self.head, names)), strict=True))
        return heads

    async def _delete_stream(self, stream: str) -> None:
        await self._run(scripts.DELETE, self._keys.stream(stream), self._keys.channel(f"s:{stream}"))

    async def _usage(self) -> AsyncIterator[list[Event]]:
        async for names in self._names(self._keys.streams, ""):
            for events in await asyncio.gather(*map(self._calls, names)):
                yield events

    async def _calls(self, stream: str) -> list[Event]:
        events: list[Event] = []
        cursor = None
        while cursor != b"0":
            cursor, fields = await self._run(scripts.USAGE, self._keys.stream(stream), cursor or 0)
            events += map(from_json, fields[1::2])
        return events

    async def _get(self, key: str) -> Record | None:
        return next(iter(await self._fetch([key])), None)

    async def _records(self, prefix: str) -> list[Record]:
        return [r async for keys in self._names(self._keys.records, prefix) for r in await self._fetch(keys)]

    async def _fetch(self, keys: list[str]) -> list[Record]:
        found = await self._run(scripts.GET, [self._keys.record(key) for key in keys])
        return [
            Record(key, msgspec.json.decode(data), int(version), None if left < 0 else left / 1000)
            for key, (data, version, left) in zip(keys, found, strict=True)
            if data is not None
        ]

    async def _write(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        caller = self._idle_callers.pop() if self._idle_callers else token_hex(8)
        what = key.encode(), data or "", next(self._numbers), _optional(version), _milliseconds(ttl)
        keys, channel = self._keys.write(key, caller), self._keys.channel(f"r:{key}")
        written: int = await self._run(scripts.WRITE, keys, channel, *what)
        self._idle_callers.append(caller)
        return written

    async def _add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        pairs: list[Argument] = [part for name, amount in amounts.items() for part in (name.encode(), amount)]
        return _sums(await self._run(scripts.ADD, self._keys.account(account), entry.encode(), *pairs))

    async def _totals(self, account: str) -> dict[str, int]:
        return _sums(await self._run(scripts.ADD, self._keys.account(account)))


def _arguments(append: Append, writer: str, batch: int) -> list[Argument]:
    rules = _optional(append.fence), "1" * append.end, _optional(append.keep), _milliseconds(append.ttl)
    arguments: list[Argument] = [writer.encode(), batch, *rules, len(append.events), *append.lines()]
    for place, event in enumerate(append.events, 1):
        if type(event) is UsageEvent:
            arguments += event.call_id.encode(), place, "1" * (event.usage.cost_usd is not None)
    return arguments


def _optional(number: int | None) -> Argument:
    return "" if number is None else number


def _milliseconds(ttl: float | None) -> Argument:
    return "" if ttl is None else max(1, round(ttl * 1000))


def _sums(fields: list[bytes]) -> dict[str, int]:
    return {name.decode(): int(total) for name, total in zip(fields[::2], fields[1::2], strict=True)}
