"""How a message becomes a thread's active or queued run: once, and within the actor's cap."""

import asyncio
from collections.abc import Callable

from opencode_rx.engine import queue
from opencode_rx.engine.errors import Refused, Reused, TooManyRuns
from opencode_rx.engine.records import Records, RunRecord, ThreadRecord
from opencode_rx.engine.setup import Setup
from opencode_rx.engine.tables import Change, resolved
from opencode_rx.engine.values import Attachment
from opencode_rx.engine.worker import Worker

Submit = Callable[[ThreadRecord | None], ThreadRecord]


class Admission:
    def __init__(self, setup: Setup, worker: Worker, max_runs: int | None) -> None:
        self._records, self._ledger = setup.records, setup.ledger
        self._worker, self._max_runs = worker, max_runs

    async def admit(
        self, run: RunRecord, files: list[Attachment], step: Submit
    ) -> tuple[RunRecord, ThreadRecord]:
        """Stores the run and has `step` put it in its thread. A repeat finishes what the first began."""
        records = self._records
        stored = await records.runs.create(run, run.id)
        if stored.deleted or _content(stored) != _content(run):
            raise Reused(f"The run id {run.id!r} belongs to another message.")

        async def once(thread: ThreadRecord | None) -> ThreadRecord:
            if thread and queue.holds(thread, run.id):
                return thread
            thread = step(thread)
            await self._ledger.check(run.actor)
            return thread

        try:
            if files:
                await records.files.create(files, run.id)
            return stored, await self.change(run.actor.id, run.thread_id, once)
        except Refused:
            if stored is run:
                await asyncio.gather(records.runs.delete(run.id), records.files.delete(run.id))
            raise

    async def change(self, actor_id: str, thread_id: str, step: Change[ThreadRecord]) -> ThreadRecord:
        """For a change that may start a run."""

        async def capped(before: ThreadRecord | None) -> ThreadRecord:
            after = await resolved(step(before))
            if self._max_runs and after.active and not (before and before.active):
                await self._take_slot(after, after.active.run_id, self._max_runs)
            return after

        return await self._worker.change(actor_id, thread_id, capped)

    async def _take_slot(self, thread: ThreadRecord, run_id: str, limit: int) -> None:
        """Nobody gives a slot back, so a crash cannot leak one: the next taker sees which are in use."""

        async def take(slots: dict[str, str] | None) -> dict[str, str]:
            claimed = {claim.thread_id for claim in await self._records.claims.under(thread.actor_id)}
            others = {id: run for id, run in (slots or {}).items() if id != thread.id and id in claimed}
            held = {
                id: run
                for id, run in others.items()
                if await _in_use(self._records, thread.actor_id, id, run)
            }
            if len(held) >= limit:
                raise TooManyRuns(f"The limit of {limit} runs at once is reached.")
            return held | {thread.id: run_id}

        await self._records.slots.update(take, thread.actor_id)


def _content(run: RunRecord) -> tuple[object, ...]:
    return run.actor.id, run.thread_id, run.message, run.files


async def _in_use(records: Records, actor_id: str, thread_id: str, run_id: str) -> bool:
    """The thread has a run under way, or the run that took the slot is about to be."""
    thread = await records.threads.get(actor_id, thread_id)
    return not thread or bool(thread.active) or run_id not in thread.history
