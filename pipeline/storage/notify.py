"""How a store's readers wait: by topic, and sharing one read among all who want the same thing."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from opencode_rx.errors import StoreError

T = TypeVar("T")


class Bell:
    """Counts the changes to one topic, so that a change between a look and a wait is not missed."""

    def __init__(self) -> None:
        self.rings = 0
        self.listeners = 0
        self.closed = False
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self.rings += 1
        self._rung.set()
        self._rung.clear()

    async def wait(self, heard: int, seconds: float) -> None:
        if self.rings == heard:
            if self.closed:
                raise StoreError("The store is closed.")
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._rung.wait()


class Bells:
    """The topics that someone in this process waits on: `s:STREAM` and `r:KEY`."""

    def __init__(self, on_topics: Callable[[str], None]) -> None:
        self.topics: dict[str, Bell] = {}
        self._on_topics = on_topics

    @contextmanager
    def listen(self, topic: str) -> Iterator[Bell]:
        if topic not in self.topics:
            self.topics[topic] = Bell()
            self._on_topics(topic)
        bell = self.topics[topic]
        bell.listeners += 1
        try:
            yield bell
        finally:
            bell.listeners -= 1
            if not bell.listeners:
                del self.topics[topic]
                self._on_topics(topic)

    def ring(self, topic: str) -> None:
        if bell := self.topics.get(topic):
            bell.ring()

    def ring_all(self) -> None:
        for bell in self.topics.values():
            bell.ring()

    def close(self) -> None:
        """Those who wait now look once more, and then fail."""
        for bell in self.topics.values():
            bell.closed = True
        self.ring_all()


class Shared(Generic[T]):
    """One task for all who ask for the same key while it runs. It is cancelled when the last one leaves."""

    def __init__(self) -> None:
        self._running: dict[Hashable, tuple[asyncio.Task[T], set[object]]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        shared = self._running.get(key)
        if shared is None or shared[0].done():
            shared = self._running[key] = asyncio.create_task(work()), set()
        task, waiters = shared
        waiters.add(me := object())
        try:
            return await asyncio.shield(task)
        finally:
            waiters.remove(me)
            if not waiters:
                task.cancel()
                if self._running.get(key) is shared:
                    del self._running[key]
