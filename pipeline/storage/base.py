"""The store: logs of events, versioned records, and sums. All else is written on these three.

Every write is atomic, and is applied once however often the store retries it inside. One that is
cancelled, or raises a plain `StoreError`, may or may not have been applied. Names are any text of up to
4,096 characters. A back end implements the abstract methods and passes `testing.StoreContract`.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakValueDictionary

import msgspec

from opencode_rx.errors import ConflictError, CursorError, OptionError
from opencode_rx.events.types import BaseEvent, Event, UsageEvent
from opencode_rx.storage.notify import Bell, Bells, Shared
from opencode_rx.storage.types import Append, Entry, Head, Page, Record

if TYPE_CHECKING:
    from reactivex import Observable

PAGE = 1000
PAGE_BYTES = 4 << 20
RECHECK = 15.0  # nothing announces that a stream expired
_LARGEST = 2**53  # exact in Redis's Lua and in JavaScript


class Store(ABC):
    """Use it as `async with`, on one event loop."""

    shared = True  # whether other processes can open it too

    def __init__(self) -> None:
        self._bells = Bells(self._watch)
        self._pages: Shared[Page] = Shared()
        self._revisions: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def __aenter__(self) -> Self:
        try:
            await self.head("")  # a store that cannot be used says so now
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Fails those who wait on it. A back end also lets go of its files and connections."""
        self._bells.close()

    # Logs

    async def append(
        self,
        stream: str,
        events: Iterable[Event],
        *,
        batch: tuple[str, int] | None = None,
        fence: int | None = None,
        end: bool = False,
        keep: int | None = None,
        ttl: float | None = None,
    ) -> int:
        """Adds all of `events` or none, numbered from 1 with no gap, and returns the last number.

        `batch` is (writer, rising number), for a caller that retries. A number that the stream has seen
        from that writer, or a lower one, adds nothing and returns what the writer's latest append did.
        `fence` raises `ConflictError` if the stream has seen a higher one. To take a stream over, append
        no events with the version of your lease as the fence, and only then read it.
        `end` marks the end: followers finish, and more events raise `ConflictError`.
        `keep` drops all but that many of the newest events. `ttl` deletes the stream in that many
        seconds, unless another append comes first.
        """
        _check(stream, *batch[:1] if batch else (), ttl=ttl, fence=fence, keep=keep, batch=batch and batch[1])
        events = list(events)
        if wrong := [kind for kind in set(map(type, events)) if not issubclass(kind, BaseEvent)]:
            raise OptionError(f"A stream holds events, not values of the type {wrong[0].__name__}.")
        return await self._append(Append(stream, events, batch, fence, end, keep, ttl))

    async def head(self, stream: str) -> Head:
        """Where the stream stands. Its state is `new` if nothing was ever appended."""
        _check(stream)
        return (await self._read(stream, 0, 0)).head

    async def read(self, stream: str, after: int | None = None) -> AsyncGenerator[Entry, None]:
        """The entries after the cursor, up to the last one there was when reading began.

        None starts at the oldest that is kept. A number is exact: if the next event is gone, or the
        stream never got that far, it raises `CursorError`.
        """
        async with aclosing(self.pages(stream, after)) as pages:
            async for page in pages:
                for entry in page:
                    yield entry

    async def follow(self, stream: str, after: int | None = None) -> AsyncGenerator[Entry, None]:
        """Like `read`, then waits for more until the stream ends or is deleted. It need not exist yet."""
        async with aclosing(self.pages(stream, after, follow=True)) as pages:
            async for page in pages:
                for entry in page:
                    yield entry

    def observe(self, stream: str, after: int | None = None, *, follow: bool = True) -> "Observable[Event]":
        """The events of `follow` as a cold observable, which keeps its consumer's pace."""
        from opencode_rx.rx.bridge import observe

        async def events() -> AsyncGenerator[list[Event], None]:
            async with aclosing(self.pages(stream, after, follow=follow)) as pages:
                async for page in pages:
                    yield [entry.event for entry in page]

        return observe(events, waits=True)

    async def pages(
        self, stream: str, after: int | None = None, *, follow: bool = False
    ) -> AsyncGenerator[list[Entry], None]:
        """`read` or `follow`, a list at a time. Followers share the lists, so do not change them."""
        _check(stream, after=after)
        if follow:
            with self._bells.listen(f"s:{stream}") as bell:
                while entries := await self._next(stream, after, bell):
                    after = entries[-1].seq
                    yield entries
        else:
            head, entries = await self._page(stream, after, PAGE)
            while entries:
                after = entries[-1].seq
                yield entries
                left = min(PAGE, head.last - after)
                entries = (await self._page(stream, after, left)).entries if left else []

    async def _next(self, stream: str, after: int | None, bell: Bell) -> list[Entry]:
        return (
            await self._pages.run((stream, after), partial(self._await_page, stream, after, bell))
        ).entries

    async def _await_page(self, stream: str, after: int | None, bell: Bell) -> Page:
        while True:
            heard = bell.rings
            page = await self._page(stream, after, PAGE)
            if page.entries or page.head.ended:
                return page
            after = page.head.last  # from here on, an event that retention takes first is an error
            await bell.wait(heard, RECHECK)

    async def _page(self, stream: str, after: int | None, limit: int) -> Page:
        page = await self._read(stream, after or 0, limit)
        first, last = page.head.first, page.head.last
        if after is not None and after > last:
            raise CursorError(f"The stream {stream!r} ends at {last}, before the cursor {after}.")
        if after is not None and after < first - 1:
            raise CursorError(
                f"Events {after + 1} to {first - 1} of the stream {stream!r} were dropped by retention "
                f"or deletion. To go on without them, read after {first - 1}."
            )
        return page

    async def streams(self, prefix: str = "") -> dict[str, Head]:
        """The open and the ended streams whose names begin with `prefix`, in order of name."""
        _check(prefix)
        heads = await self._streams(prefix)
        return {name: heads[name] for name in sorted(heads) if heads[name].state in ("open", "ended")}

    async def delete_stream(self, stream: str) -> None:
        """Drops its events. If the name is used again the numbers go on, so an old cursor cannot mislead."""
        _check(stream)
        await self._delete_stream(stream)

    async def usage(self) -> list[UsageEvent]:
        """Every model call ever appended, once a `call_id`. Spend outlives retention and deletion."""
        calls: dict[str, UsageEvent] = {}
        async for events in self._usage():
            for event in cast(Iterable[UsageEvent], events):
                known = calls.get(event.call_id)
                if known is None or (known.usage.cost_usd is None and event.usage.cost_usd is not None):
                    calls[event.call_id] = event
        return list(calls.values())

    # Records

    async def get(self, key: str) -> Record | None:
        _check(key)
        return await self._get(key)

    async def put(self, key: str, value: Any, *, version: int | None = None, ttl: float | None = None) -> int:
        """Stores a JSON value, for `ttl` seconds or for good, and returns its version.

        With `version`, raises `ConflictError` unless the record has that version; 0 means that there is
        no record. A key's versions only ever rise, through deletion and expiry too.
        """
        _check(key, version=version, ttl=ttl)
        try:
            data = msgspec.json.encode(value)
        except (TypeError, ValueError) as error:
            raise OptionError(f"The value for {key!r} is not JSON: {error}.") from error
        return await self._swap(key, data, version, ttl)

    async def delete(self, key: str, *, version: int | None = None) -> None:
        """Removes the record, if there is one. `version` is as for `put`."""
        _check(key, version=version)
        await self._swap(key, None, version, None)

    async def _swap(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        if written := await self._write(key, data, version, ttl):
            return written
        raise ConflictError(f"The record {key!r} is not at version {version}. Read it again.")

    async def update(self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None) -> Any:
        """Stores and returns `change(value)`, which runs again if another writer gets in between.

        None stands for no record, going in and coming out.
        """

        async def changed(record: Record | None) -> Any:
            return change(record and record.value)

        written = await self.revise(key, changed, ttl=ttl)
        return written and written.value

    async def revise(
        self,
        key: str,
        change: Callable[[Record | None], Awaitable[Any]],
        *,
        known: Record | None = None,
        ttl: float | None = None,
    ) -> Record | None:
        """Like `update`, for a `change` that is async or needs the version. Returns the record as written."""
        async with self._revisions.setdefault(key, asyncio.Lock()):
            record = known or await self.get(key)
            while True:
                value = await change(record)
                if value is record:
                    return record
                version = record.version if record else 0
                with suppress(ConflictError):
                    if value is None:
                        await self.delete(key, version=version)
                        return None
                    return Record(key, value, await self.put(key, value, version=version, ttl=ttl), ttl)
                record = await self.get(key)

    async def changed(self, key: str, version: int) -> Record | None:
        """Waits until the record is no longer at `version` (0: absent), by expiry too, and returns it."""
        _check(key, version=version)
        with self._bells.listen(f"r:{key}") as bell:
            while True:
                heard = bell.rings
                record = await self._get(key)
                if (record.version if record else 0) != version:
                    return record
                left = RECHECK if record is None or record.ttl is None else record.ttl + 0.001
                await bell.wait(heard, min(left, RECHECK))

    async def records(self, prefix: str = "") -> list[Record]:
        """The records whose keys begin with `prefix`, in order of key."""
        _check(prefix)
        return await self._records(prefix)

    # Sums

    async def add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        """Adds whole amounts to the account's sums, unless it has counted `entry`. Returns all its sums."""
        _check(account, entry, *amounts)
        if not all(type(amount) is int and abs(amount) <= _LARGEST for amount in amounts.values()):
            raise OptionError("Amounts are whole numbers within 2**53: count money in a small unit.")
        return await self._add(account, entry, amounts)

    async def totals(self, account: str) -> dict[str, int]:
        _check(account)
        return await self._totals(account)

    # What a back end implements. After a write, in any process, it rings `s:STREAM` or `r:KEY` on `_bells`.

    def _watch(self, topic: str) -> None:  # noqa: B027
        """Told when `topic` enters or leaves `_bells.topics`."""

    @abstractmethod
    async def _append(self, append: Append) -> int: ...

    @abstractmethod
    async def _read(self, stream: str, after: int, limit: int) -> Page:
        """At most `limit` of the kept entries past `after`. It may stop early, past `PAGE_BYTES`."""

    @abstractmethod
    async def _streams(self, prefix: str) -> dict[str, Head]: ...

    @abstractmethod
    async def _delete_stream(self, stream: str) -> None: ...

    @abstractmethod
    def _usage(self) -> AsyncIterator[Iterable[Event]]:
        """The usage events, repeats allowed. Of a call's repeats, one that has a cost must be among them."""

    @abstractmethod
    async def _get(self, key: str) -> Record | None: ...

    @abstractmethod
    async def _write(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        """Sets the record, or deletes it for None. Returns a new version, or 0 if `version` is wrong."""

    @abstractmethod
    async def _records(self, prefix: str) -> list[Record]: ...

    @abstractmethod
    async def _add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]: ...

    @abstractmethod
    async def _totals(self, account: str) -> dict[str, int]: ...


def _check(*names: str, ttl: float | None = None, **counts: object) -> None:
    for name in names:
        if not isinstance(name, str) or len(name) > 4096 or name.encode(errors="replace").decode() != name:
            raise OptionError(f"A name is valid Unicode of up to 4,096 characters, not {name!r:.60}.")
    for what, count in counts.items():
        if count is not None and not (type(count) is int and 0 <= count <= _LARGEST):
            raise OptionError(f"`{what}` is a whole number from 0 to 2**53, not {count!r}.")
    if ttl is not None and not 0 < ttl < 1e10:
        raise OptionError(f"`ttl` is a positive number of seconds, or None for ever, not {ttl!r}.")
