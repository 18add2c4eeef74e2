"""Calls that arrive while a store is busy go together in its next round trip, or its next sync to disk."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from opencode_rx.errors import StoreError
from opencode_rx.rx.shutdown import Lasting

T = TypeVar("T")

_LARGEST_BATCH = 1000


class Batches(Generic[T]):
    """Gathers requests for `run`, which returns a result or an exception for each.

    One batch runs at a time, and requests keep their order.
    """

    def __init__(self, run: Callable[[list[T]], Awaitable[Sequence[Any]]]) -> None:
        self._run = run
        self._queued: deque[tuple[T, asyncio.Future[Any]]] = deque()
        self._task: asyncio.Task[None] | None = None
        self.closed = False

    def call(self, request: T) -> "asyncio.Future[Any]":
        """Queues a request, and returns its outcome. Cancelling that withdraws it, unless it has begun."""
        future = asyncio.get_running_loop().create_future()
        self._queued.append((request, future))
        if self._task is None or self._task.done():
            self._task = Lasting(self._work())
        return future

    async def close(self) -> None:
        """Lets the batch in progress finish, and fails every call after it."""
        self.closed = True
        if self._task:
            await asyncio.wait([self._task])

    async def _work(self) -> None:
        while self._queued:
            taken = [self._queued.popleft() for _ in range(min(_LARGEST_BATCH, len(self._queued)))]
            wanted = [(request, future) for request, future in taken if not future.done()]
            outcomes = await self._outcomes([request for request, _ in wanted]) if wanted else []
            for (_, future), outcome in zip(wanted, outcomes, strict=True):
                if future.done():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    async def _outcomes(self, requests: list[T]) -> Sequence[Any]:
        if self.closed:
            return [StoreError("The store is closed.") for _ in requests]
        try:
            return await self._run(requests)
        except asyncio.CancelledError:  # the end of `asyncio.run` cancelled a task inside the client
            return [ConnectionError("interrupted")] * len(requests)
        except Exception as error:
            return [error] * len(requests)
