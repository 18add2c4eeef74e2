"""The bridge between asyncio and RxPY, and the backpressure that RxPY lacks.

A live source never pauses, so each consumer has a bounded `Buffer` and fails alone if it cannot keep up.
A file or a log can wait for its consumer instead. To find the consumer's buffers, it looks at the scheduler
that it was subscribed with, a `Pace`, since every RxPY operator passes the scheduler upstream.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from itertools import islice
from threading import get_ident
from typing import Any, Generic, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable
from reactivex.scheduler.eventloop import AsyncIOThreadSafeScheduler

from opencode_rx.errors import Error, OptionError, SlowConsumerError
from opencode_rx.events.deltas import merged
from opencode_rx.events.types import TextDelta, Thinking

T = TypeVar("T")

BUFFER_LIMIT = 200_000
_ROOMY = 2048  # a source that can wait does so above this backlog
_FREE_DELTAS = 16_384  # these do not count towards it: they are small, and a log merges many into one
_DELTAS = {TextDelta, Thinking}
_tasks: set[asyncio.Task[None]] = set()  # the loop holds tasks weakly


class Buffer(Generic[T]):
    """Holds the items that one consumer has not taken yet.

    When it is full, its deltas are merged. If that does not halve it, it fails with `SlowConsumerError`. The
    consumer gets that error after the backlog, unless `on_overflow` is given, which gets it at once.
    """

    def __init__(self, limit: int, on_overflow: Callable[[Exception], None] | None = None) -> None:
        self.roomy = min(_ROOMY, limit // 4 or 1)
        self._limit = limit
        self._on_overflow = on_overflow
        self._items: list[T] = []
        self._counted = self._deltas = 0  # how many of the items `room` has looked at, and the deltas in them
        self._loop = asyncio.get_running_loop()
        self._thread = get_ident()
        self._filled = asyncio.Event()
        self._emptied = asyncio.Event()
        self._error: Exception | None = None
        self.closed = False

    def put(self, item: T) -> None:
        """Adds an item. It may be called from any thread, and never waits."""
        if get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.put, item)
        elif not self.closed:
            items = self._items
            items.append(item)
            if len(items) == 1:
                self._filled.set()
            elif len(items) == self._limit + 1:
                self._loop.call_soon(self._squeeze)  # the consumer first gets its chance to take them

    def _squeeze(self) -> None:
        if self.closed or len(self._items) <= self._limit:
            return
        self._replace(merged(self._items))
        if len(self._items) > self._limit // 2:
            error = SlowConsumerError(
                f"A consumer fell {len(self._items):,} events behind a live source, which cannot wait. "
                "Make it faster, or write the events to a store and follow the log."
            )
            self.close(error)
            if self._on_overflow:
                self._replace([])
                self._on_overflow(error)

    def close(self, error: Exception | None = None) -> None:
        """Stops taking items. The consumer gets the backlog, and then the error if there is one."""
        if get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.close, error)
        elif not self.closed:
            self.closed, self._error = True, error
            self._filled.set()
            self._emptied.set()

    async def take(self) -> list[T]:
        """Returns the whole backlog, as soon as there is one. An empty list means that there is no more."""
        while not self._items and not self.closed:
            self._filled.clear()
            await self._filled.wait()
        if not self._items and self._error:
            raise self._error
        items = self._items
        self._replace([])
        self._emptied.set()
        return items

    async def room(self) -> None:
        """Waits until the backlog is small."""
        while len(self._items) > self.roomy and self._weight() > self.roomy and not self.closed:
            self._emptied.clear()
            await self._emptied.wait()

    def _weight(self) -> int:
        """Returns the size of the backlog, less the deltas that do not count."""
        self._deltas += sum(map(_DELTAS.__contains__, map(type, self._items[self._counted :])))
        self._counted = len(self._items)
        return self._counted - min(self._deltas, _FREE_DELTAS, self._limit // 4)

    def _replace(self, items: list[T]) -> None:
        self._items, self._counted, self._deltas = items, 0, 0


class Pace(AsyncIOThreadSafeScheduler):
    """The scheduler that a consumer subscribes with. It also keeps time operators on the loop."""

    def __init__(self, *buffers: Buffer[Any]) -> None:
        super().__init__(asyncio.get_running_loop())
        self._buffers = buffers

    async def feed(self, items: Iterable[T], on_next: Callable[[T], None]) -> None:
        """Passes the items on, no more at a time than every buffer has room for."""
        rest, most = iter(items), min(buffer.roomy for buffer in self._buffers)
        while some := list(islice(rest, most)):
            for item in some:
                on_next(item)
            await self.room()

    async def room(self) -> None:
        """Waits until no buffer has more than a small backlog."""
        for buffer in self._buffers:
            await buffer.room()


def observe(batches: Callable[[], AsyncGenerator[Iterable[T], None]], *, waits: bool) -> Observable[T]:
    """Turns an async generator of batches into a cold observable of their items.

    With `waits`, the generator is read no faster than the consumer takes the items.
    """

    def subscribe(observer: abc.ObserverBase[T], scheduler: abc.SchedulerBase | None) -> Disposable:
        async def pump() -> None:
            on_next = observer.on_next
            try:
                async with aclosing(batches()) as source:
                    async for batch in source:
                        if waits and isinstance(scheduler, Pace):
                            await scheduler.feed(batch, on_next)
                        else:
                            for item in batch:
                                on_next(item)
                        if waits:
                            await asyncio.sleep(0)  # the generator may never yield to the loop itself
            except Exception as error:
                observer.on_error(error)
            else:
                observer.on_completed()

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise Error("This source needs a running event loop: subscribe inside asyncio.run().") from None
        task = loop.create_task(pump())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

        def cancel() -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)

        return Disposable(cancel)

    return Observable(subscribe)


def require_observable(source: object) -> None:
    """Raises `OptionError` for anything but an observable, such as a run that was meant as `run.events`."""
    if not isinstance(source, abc.ObservableBase):
        raise OptionError(
            "The source is an Observable, such as `run.events` or `store.observe(stream)`, "
            f"and this one's type is {type(source).__name__}."
        )


async def iterate(source: Observable[T], *, limit: int = BUFFER_LIMIT) -> AsyncGenerator[T, None]:
    """Yields the items of an observable, for `async for`. Leaving the loop ends the subscription.

    It raises `SlowConsumerError` if the loop falls `limit` items behind a live source.

    Example:
        async for event in oc.iterate(server.frames.pipe(op.standard())):
            print(event.type)
    """
    require_observable(source)
    buffer: Buffer[T] = Buffer(limit)
    with source.subscribe(buffer.put, buffer.close, buffer.close, scheduler=Pace(buffer)):
        while batch := await buffer.take():
            for item in batch:
                yield item
