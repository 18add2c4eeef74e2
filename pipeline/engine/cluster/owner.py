"""A thread's record, as the process that owns the thread sees it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from opencode_rx.engine.state.records import Active, Claim, Records, ThreadRecord
from opencode_rx.errors import ConflictError

Transition = Callable[[ThreadRecord], ThreadRecord | Awaitable[ThreadRecord]]


class Owner:
    """Reads and changes the record under a claim. After a takeover, its methods raise `ConflictError`."""

    thread: ThreadRecord  # as last read or written

    def __init__(self, records: Records, claim: Claim) -> None:
        self._threads = records.threads
        self._claim = claim
        self._key = claim.actor_id, claim.thread_id
        self._version = 0

    @property
    def active(self) -> Active:
        """The run under way."""
        assert self.thread.active
        return self.thread.active

    async def confirm(self) -> None:
        """Reads the record again, to be sure that the thread is still ours."""
        self._keep(*await self._threads.versioned(*self._key))

    async def fence(self) -> int:
        """Returns the fence for a run's log, which is higher for each later owner, or 0 after a takeover."""
        with suppress(ConflictError):
            await self.confirm()
            return self._version
        return 0

    async def change(self, transition: Transition) -> None:
        """Applies `transition` to the record."""
        thread, version = await self._threads.revise(
            lambda held: transition(self._ours(held)), *self._key, known=(self.thread, self._version)
        )
        if version > self._version:
            self.thread, self._version = thread, version

    async def stopped(self) -> None:
        """Waits until the active run has been told to stop."""
        await self.until(lambda _: self.active.stop)

    async def until(self, test: Callable[[ThreadRecord], object]) -> None:
        """Waits until the record passes `test`."""
        while not test(self.thread):
            self._keep(*await self._threads.changed(self._version, *self._key))

    def _ours(self, thread: ThreadRecord | None) -> ThreadRecord:
        if thread is None or thread.owner != self._claim.id:
            raise ConflictError("Another process has taken the thread over.")
        return thread

    def _keep(self, thread: ThreadRecord | None, version: int) -> None:
        thread = self._ours(thread)
        if version > self._version:  # the store's answers can overtake each other
            self.thread, self._version = thread, version
