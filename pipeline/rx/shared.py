"""Doing a piece of work once for all who ask for it at the same time."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Shared(Generic[T]):
    """Runs one task for all who ask for the same key. The task is cancelled when the last of them leaves."""

    def __init__(self) -> None:
        self._running: dict[Hashable, tuple[asyncio.Task[T], set[object]]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Returns the outcome of the task that is running for `key`, or else of `work()`."""
        shared = self._running.get(key)
        if shared is None or shared[0].done():
            shared = self._running[key] = asyncio.create_task(work()), set()
        task, waiters = shared
        me = object()
        waiters.add(me)
        try:
            return await asyncio.shield(task)
        finally:
            waiters.remove(me)
            if not waiters:
                task.cancel()
                if self._running.get(key) is shared:
                    del self._running[key]
