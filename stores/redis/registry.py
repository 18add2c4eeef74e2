"""Keeping the list of streams and the index right, when they cannot change in the same step as a stream.

In a cluster a script reaches the keys of one stream and no others. So an append leaves the events that
matter to the index beside the stream, as its facts, and this module carries them over:

1. A writer registers before it writes to a stream. That lists the stream, and says where facts may wait.
2. Every second, the writer moves its facts into the index. It releases a stream that it has left alone.
3. Before a query, the reader does the same for every registration, so a killed writer loses nothing.
4. A stream that was released, or that expires, is due for a look, which tidies up if it has been deleted.

Each step can be repeated, and can run in several processes at once.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from secrets import token_hex
from time import monotonic
from typing import Any

from attrs import Factory, define

from opencode_rx.errors import StoreError
from opencode_rx.storage.entries import stored_event
from opencode_rx.storage.index.update import Facts, index_events, unindex_stream
from opencode_rx.storage.types import PAGE, TOMBSTONE_MS, milliseconds
from opencode_rx.stores.redis.connection import Link
from opencode_rx.stores.redis.keys import Keys
from opencode_rx.stores.redis.scripts import logs, registry
from opencode_rx.stores.redis.scripts.script import Script
from opencode_rx.stores.redis.table import transact

_TICK = 1.0
_IDLE = 5.0  # seconds without an append, after which a stream is released
_LEASE_MS = 60_000  # how long a registration lets appends through; also the margin for the nodes' clocks
_RECENT_MS = 5000  # a writer that registered longer ago has had time to index its first facts
_STREAMS_AT_ONCE = 250
_FACT_BYTES = 1 << 20  # from one stream in one step


@define
class Registration:
    """This writer's hold on one stream. Appends take `turn`, since a receipt covers one at a time."""

    keys: list[str]
    channel: str
    turn: asyncio.Lock = Factory(asyncio.Lock)
    users: int = 0
    deadline: int = 0  # by Redis's clock, and 0 if the writer is not registered
    ttl: float | None = None
    used_at: float = 0.0


class StreamRegistry:
    """One writer's view of the list of streams."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._keys = link, keys
        self._writer = token_hex(8)
        self._held: dict[str, Registration] = {}
        self._unindexed: dict[str, None] = {}  # the streams in which this writer has left facts, in order
        self._has_registered = False  # since the facts were last indexed
        self._indexing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def hold(self, stream: str) -> Registration:
        """Returns the stream's registration, which is kept until `let_go`."""
        held = self._held.get(stream)
        if held is None:
            keys = [*self._keys.stream(stream), self._keys.of_stream(stream, f"receipt:{self._writer}")]
            held = self._held[stream] = Registration(keys, self._keys.channel(f"s:{stream}"))
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._keep_up())
        held.users += 1
        return held

    def let_go(self, stream: str, left_facts: bool) -> None:
        """Ends a `hold`."""
        held = self._held[stream]
        held.users, held.used_at = held.users - 1, monotonic()
        if left_facts:
            self._unindexed[stream] = None

    async def register(self, stream: str, ttl: float | None) -> None:
        """Lets this writer append to a stream that it holds."""
        held = self._held[stream]
        look_in = min(2 * _LEASE_MS, milliseconds(ttl)) if ttl else 2 * _LEASE_MS
        held.deadline = await self._run(registry.REGISTER, stream, self._writer, _LEASE_MS, look_in)
        held.ttl = ttl
        self._has_registered = True

    async def look_soon(self, stream: str) -> None:
        """Makes the stream due for a look."""
        await self._run(registry.RELEASE, stream, None)

    async def names(self, index: str, prefix: str, after: str | None, limit: int) -> list[str]:
        """Returns a page of the names in a sorted set."""
        if after is not None and after < prefix:
            after = None
        return _texts(await self._link.run(registry.NAMES, [index], prefix, after, limit))

    async def all_names(self) -> AsyncIterator[list[str]]:
        """Yields the names of all listed streams, some of which may be deleted."""
        names = await self.names(self._keys.streams, "", None, PAGE)
        while names:
            yield names
            names = await self.names(self._keys.streams, "", names[-1], PAGE)

    async def settle(self) -> None:
        """Makes the index reflect every append that has returned, and every expiry."""
        present, abandoned = map(_texts, await self._run(registry.WRITING, _LEASE_MS))
        await self._index(self._streams_of_others(present))
        pairs = [each.split(":", 1) for each in abandoned]
        await asyncio.gather(*[self._run(registry.RELEASE, stream, writer) for writer, stream in pairs])
        await self._sweep()

    async def forget_deleted(self) -> None:
        """Removes the heads of all deleted streams now."""
        await self._release(idle=0)
        await self.settle()
        cursor = "0"
        while True:
            after, scheduled = await self._run(registry.SCHEDULED, cursor)
            await self._look_at(scheduled, grace=0)
            cursor = after.decode()
            if cursor == "0":
                return

    async def tidy_after_deletion(self, stream: str) -> None:
        """Takes a stream that has just been deleted out of the list and the index."""
        await self._index([stream])
        await self.look_soon(stream)
        await self._sweep()

    async def close(self) -> None:
        """Finishes this writer's work. If Redis is away, the next query in any process does so."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._held:
            with suppress(StoreError):
                await self._release(idle=0)
                await self._sweep()

    async def _keep_up(self) -> None:
        while self._held:
            await asyncio.sleep(_TICK)
            try:
                await self._release(_IDLE)
                await self._sweep()
            except StoreError as error:
                logging.getLogger("opencode_rx").debug(
                    "The index will be brought up to date later: %s", error
                )

    async def _release(self, idle: float) -> None:
        """Indexes this writer's facts, and releases the streams that it has not used for `idle` seconds."""
        since = monotonic() - idle
        await self._index(await self._begun_by_others())
        unused = [name for name, held in self._held.items() if held.used_at <= since]
        await asyncio.gather(*[self._release_one(name, since) for name in unused])

    async def _begun_by_others(self) -> list[str]:
        """Returns the streams that other writers have just begun, if this one has begun one too.

        A session lists its streams in the order in which the index meets them. Its previous stream may be
        among these, so they are indexed together with ours.
        """
        if not (self._has_registered and self._unindexed):
            return []
        self._has_registered = False
        return self._streams_of_others(_texts(await self._run(registry.RECENT, _LEASE_MS - _RECENT_MS)))

    def _streams_of_others(self, registrations: list[str]) -> list[str]:
        return [each.partition(":")[2] for each in registrations if not each.startswith(self._writer)]

    async def _release_one(self, stream: str, since: float) -> None:
        held = self._held.get(stream)
        if held is None or held.users or held.used_at > since or stream in self._unindexed:
            return
        async with held.turn:
            held.deadline = 0
            await self._run(registry.RELEASE, stream, self._writer)
        if not held.users and held.used_at <= since:
            self._held.pop(stream, None)

    async def _index(self, streams: Iterable[str]) -> None:
        """Moves the facts of these streams, and of those that this writer has written, into the index."""
        async with self._indexing:
            own, self._unindexed = self._unindexed, {}
            waiting = list(dict.fromkeys(streams) | own)
            try:
                while waiting:
                    waiting = await self._index_some(waiting[:_STREAMS_AT_ONCE]) + waiting[_STREAMS_AT_ONCE:]
            except BaseException:
                self._unindexed = own | self._unindexed
                raise

    async def _index_some(self, streams: list[str]) -> list[str]:
        """Indexes the oldest facts of each stream. Returns the streams that have more."""
        replies = await asyncio.gather(*[self._on(logs.FACTS, name, _FACT_BYTES) for name in streams])
        found = dict(zip(streams, replies, strict=True))
        by_stream = [
            [_facts(name, packed) for packed in taken] for name, (_, taken) in found.items() if taken
        ]
        # A session lists its streams in the order in which the index meets them.
        by_stream.sort(key=lambda appends: appends[0].events[0][1].time or 0)
        appends = list(chain.from_iterable(by_stream))
        await transact(self._link, self._keys, partial(index_events, appends=appends))
        done = {facts.stream: facts.after for facts in appends}
        await asyncio.gather(
            *[self._on(logs.DROP_FACTS, name, done[name]) for name in streams if name in done]
        )
        return [name for name, (more, _) in found.items() if more]

    async def _sweep(self) -> None:
        while True:
            due = await self._run(registry.DUE, _STREAMS_AT_ONCE)
            await self._look_at(due, TOMBSTONE_MS)
            if len(due) < 2 * _STREAMS_AT_ONCE:
                return

    async def _look_at(self, scheduled: list[bytes], grace: int) -> None:
        """Looks at streams, given as names and scores in turn, and tidies up after those that are deleted."""
        names, scores = _texts(scheduled[::2]), [int(float(score)) for score in scheduled[1::2]]
        found = await asyncio.gather(*[self._on(logs.INSPECT, name, grace) for name in names])
        deleted = {
            name: last for name, (state, last, _) in zip(names, found, strict=True) if state == b"deleted"
        }
        if deleted:
            await self._index(deleted)
        for name, last in deleted.items():
            await transact(self._link, self._keys, partial(unindex_stream, stream=name, last=last))
        await asyncio.gather(
            *[
                self._run(registry.RESCHEDULE, name, score, due, state in (b"open", b"ended"))
                for name, score, (state, _, due) in zip(names, scores, found, strict=True)
            ]
        )

    async def _run(self, script: Script, *arguments: object) -> Any:
        return await self._link.run(script, self._keys.registry, *arguments)

    async def _on(self, script: Script, stream: str, *arguments: object) -> Any:
        return await self._link.run(script, self._keys.stream(stream), *arguments)


def _facts(stream: str, packed: bytes) -> Facts:
    """Parses what `APPEND` left: the number before the append, then each fact's number and JSON."""
    after, *rest = packed.split(b"\x1e")
    return Facts(
        stream, int(after), list(zip(map(int, rest[::2]), map(stored_event, rest[1::2]), strict=True))
    )


def _texts(replies: Collection[bytes]) -> list[str]:
    return [reply.decode() for reply in replies]
