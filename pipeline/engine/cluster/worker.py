"""This process's share of the threads: its lease, and the takeover of those whose owner has lost theirs.

A worker renews one expiring record, however many threads it owns. The lease only decides when to take over.
What keeps an owner that merely paused from doing harm is the fence on the thread's record and on the log.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, TypeVar
from uuid import uuid4

from attrs import evolve

from opencode_rx.engine.errors import NotFound
from opencode_rx.engine.state.joint_updates import JointUpdates
from opencode_rx.engine.state.records import Claim, Records, ThreadRecord
from opencode_rx.engine.state.tables import Update, resolved
from opencode_rx.errors import ConflictError, Error
from opencode_rx.rx.retry import retry
from opencode_rx.rx.shutdown import together

T = TypeVar("T")
Duty = Callable[[Claim], Awaitable[None]]

log = logging.getLogger("opencode_rx.engine")


class Worker:
    """Holds this process's claims, and runs a task for each.

    That task calls `drive` until the claim owns no more work, and then `tidy`. Either may be called again
    for the same claim, also by the process that takes it over.
    """

    def __init__(self, records: Records, lease: float, drive: Duty, tidy: Duty) -> None:
        self.claims: set[Claim] = set()
        self._records = records
        self._threads = JointUpdates(records.threads)
        self._lease = lease
        self._drive = drive
        self._tidy = tidy
        self._id = uuid4().hex
        self._version = 0  # of the lease's record
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running = False

    async def start(self, *chores: Callable[[], Awaitable[None]]) -> None:
        """Takes a lease and begins to look for threads to take over. `chores` are repeated just as often."""
        await self._renew()
        self._running = True
        self.spawn(self._every(self._lease / 4, self._renew))
        for chore in self._sweep, *chores:
            self.spawn(self._every(self._lease / 5, chore))

    async def stop(self) -> None:
        """Lets go of all threads. Their turns go on, and the next sweep of any process adopts them."""
        self._running = False
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        await self._records.workers.delete(self._id)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs `work` in a task that `stop` will cancel."""
        if not self._running:
            work.close()
            raise Error("The engine is not running: use it inside `async with`.")
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def claim(self, actor_id: str, thread_id: str, run_id: str | None = None) -> Claim:
        """Returns a new claim on a thread, for `change` to store."""
        return Claim(uuid4().hex, self._id, actor_id, thread_id, run_id)

    async def change(
        self, claim: Claim, change: Update[ThreadRecord], *first: Coroutine[Any, Any, object]
    ) -> ThreadRecord:
        """Changes a thread, and becomes its owner if that leaves it with work and no owner.

        The writes in `first` are made together with the claim's, which saves a trip to the store.
        """

        async def change_and_own(held: ThreadRecord | None) -> ThreadRecord:
            thread = await resolved(change(held))
            return evolve(thread, owner=claim.id) if thread.busy and not thread.owner else thread

        self.claims.add(claim)
        duties = [self._drive, self._tidy]
        try:
            await together([self._records.claims.put(claim, claim.actor_id, claim.id), *first])
            thread = await self._threads.update(change_and_own, claim.actor_id, claim.thread_id)
            if thread.owner != claim.id and claim.run_id not in thread.dropped:
                duties = []  # as after a send that only joins the queue
            return thread
        except Exception:
            await self._tidy(claim)  # now, so that a refused run id is free when its caller hears of it
            raise
        finally:
            if self._running:
                self.spawn(self._hold(claim, duties))

    async def _hold(self, claim: Claim, duties: list[Duty]) -> None:
        def report(error: Exception) -> bool:
            log.error("Cannot drive the thread %s; trying again.", claim.thread_id, exc_info=error)
            return True

        await retry(partial(self._see_through, claim, duties), when=report, pauses=repeat(self._lease / 5))

    async def _see_through(self, claim: Claim, duties: list[Duty]) -> None:
        for duty in duties:
            await duty(claim)
        await self._records.claims.delete(claim.actor_id, claim.id)
        self.claims.remove(claim)

    async def _every(self, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await work()
            except Exception:
                log.exception("The engine cannot use its store; trying again.")
            await asyncio.sleep(seconds)

    async def _renew(self) -> None:
        workers = self._records.workers
        try:
            self._version = await workers.put(self._id, self._id, version=self._version, ttl=self._lease)
        except ConflictError:
            log.warning("This process was silent past its lease of %g s.", self._lease)
            self._version = await workers.put(self._id, self._id, ttl=self._lease)
            for claim in list(self.claims):  # a sweep may have removed one that had yet to own its thread
                await self._records.claims.put(claim, claim.actor_id, claim.id)

    async def _sweep(self) -> None:
        """Adopts the claims of workers that have no lease."""
        claims = await self._records.claims.under()  # first, since a worker has a lease before it has a claim
        others = set(await self._records.workers.under()) - {self._id}
        strays = [claim for claim in claims if claim.worker not in others and claim not in self.claims]
        await asyncio.gather(*map(self._adopt, strays))

    async def _adopt(self, stray: Claim) -> None:
        def disown(thread: ThreadRecord | None) -> ThreadRecord:
            if thread is None:
                raise NotFound
            return evolve(thread, owner=None) if thread.owner == stray.id else thread

        with suppress(NotFound):
            await self.change(self.claim(stray.actor_id, stray.thread_id), disown)
        await self._tidy(stray)
        await self._records.claims.delete(stray.actor_id, stray.id)
