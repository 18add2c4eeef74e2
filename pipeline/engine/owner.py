"""A thread's record, as its owner sees it. Once another process takes over, using it is a ConflictError."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from opencode_rx.engine.records import Active, Claim, Records, ThreadRecord
from opencode_rx.errors import ConflictError

Step = Callable[[ThreadRecord], ThreadRecord | Awaitable[ThreadRecord]]


class Owner:
    thread: ThreadRecord  # as last read or written

    def __init__(self, records: Records, claim: Claim) -> None:
        self._threads, self._claim = records.threads, claim
        self._key = claim.actor_id, claim.thread_id
        self._lock = asyncio.Lock()  # so that `thread` never goes back in time

    @property
    def active(self) -> Active:
        assert self.thread.active
        return self.thread.active

    def _ours(self, thread: ThreadRecord | None) -> ThreadRecord:
        if thread is None or thread.owner != self._claim.id:
            raise ConflictError("Another process has taken the thread over.")
        return thread

    async def fence(self) -> int:
        """For the log: the record's version, which is higher for each later owner. 0 if it is not ours."""
        async with self._lock:
            thread, version = await self._threads.versioned(*self._key)
            with suppress(ConflictError):
                self.thread = self._ours(thread)
                return version
        return 0

    async def confirm(self) -> None:
        await self.change(lambda thread: thread)

    async def change(self, step: Step) -> None:
        async with self._lock:
            self.thread = await self._threads.update(lambda thread: step(self._ours(thread)), *self._key)

    async def stopped(self) -> None:
        """Returns when the active run has been told to stop."""
        await self._threads.until(
            lambda thread: (active := self._ours(thread).active) and active.stop, *self._key
        )
        await self.confirm()
