"""A thread's record, as its owner sees it. Once another process takes over, using it is a ConflictError."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from opencode_rx.engine.state.records import Active, Claim, Records, ThreadRecord
from opencode_rx.engine.state.tables import resolved
from opencode_rx.errors import ConflictError

Step = Callable[[ThreadRecord], ThreadRecord | Awaitable[ThreadRecord]]


class Owner:
    thread: ThreadRecord  # as last read or written

    def __init__(self, records: Records, claim: Claim) -> None:
        self._threads, self._claim = records.threads, claim
        self._key = claim.actor_id, claim.thread_id
        self._version = 0

    @property
    def active(self) -> Active:
        assert self.thread.active
        return self.thread.active

    def _keep(self, thread: ThreadRecord | None, version: int) -> None:
        if thread is None or thread.owner != self._claim.id:
            raise ConflictError("Another process has taken the thread over.")
        if version > self._version:  # answers can overtake each other
            self.thread, self._version = thread, version

    async def confirm(self) -> None:
        self._keep(*await self._threads.versioned(*self._key))

    async def fence(self) -> int:
        """For the log: the record's version, which is higher for each later owner. 0 if it is not ours."""
        with suppress(ConflictError):
            await self.confirm()
            return self._version
        return 0

    async def change(self, step: Step) -> None:
        while True:
            held, version = self.thread, self._version
            if (thread := await resolved(step(held))) is held:
                return
            with suppress(ConflictError):
                written = await self._threads.put(thread, *self._key, version=version)
                if written > self._version:
                    self.thread, self._version = thread, written
                return
            await self.confirm()

    async def stopped(self) -> None:
        """Returns when the active run has been told to stop."""
        while not self.active.stop:
            self._keep(*await self._threads.changed(self._version, *self._key))
