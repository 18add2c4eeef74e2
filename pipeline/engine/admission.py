"""How a message becomes a thread's active or queued run: once, and within the actor's cap."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve

from opencode_rx.engine.cluster.worker import Worker
from opencode_rx.engine.context import Setup
from opencode_rx.engine.errors import Reused, TooManyRuns
from opencode_rx.engine.state import thread as queue
from opencode_rx.engine.state.records import Claim, Records, RunRecord, ThreadRecord
from opencode_rx.engine.state.tables import Change, resolved
from opencode_rx.engine.turn.loop import discard
from opencode_rx.engine.types import Attachment
from opencode_rx.errors import ConflictError

Submit = Callable[[ThreadRecord | None], ThreadRecord]


class Admission:
    def __init__(self, setup: Setup, worker: Worker, max_runs: int | None) -> None:
        self._records, self._ledger = setup.records, setup.ledger
        self._worker, self._max_runs = worker, max_runs

    async def admit(
        self, run: RunRecord, files: list[Attachment], step: Submit
    ) -> tuple[RunRecord, ThreadRecord]:
        """Stores the run and has `step` put it in its thread. A repeat finishes what the first began."""
        records, claim = self._records, self._worker.claim(run.actor.id, run.thread_id, run.id)
        run = evolve(run, senders=(claim.id,))

        async def enter() -> None:
            nonlocal run
            run = await records.runs.create(run, run.id, otherwise=partial(self._repeat, run))

        async def once(thread: ThreadRecord | None) -> ThreadRecord:
            if thread and queue.holds(thread, run.id):
                return thread
            thread = step(thread)
            await self._ledger.check(run.actor)
            if files:
                await records.files.put(files, run.id)
            return thread

        thread = await self.change(claim, once, enter())
        return run, thread

    async def _repeat(self, run: RunRecord, first: RunRecord) -> RunRecord:
        if first.deleted or _content(first) != _content(run):
            raise Reused(f"The run id {run.id!r} belongs to another message.")
        thread = await self._records.threads.get(run.actor.id, run.thread_id)
        if thread and queue.holds(thread, run.id):
            return first
        return evolve(first, senders=first.senders + run.senders)

    async def unqueue(self, run: RunRecord, step: Change[ThreadRecord]) -> None:
        await self.change(self._worker.claim(run.actor.id, run.thread_id, run.id), step)
        await discard(self._records, run)

    async def change(
        self, claim: Claim, step: Change[ThreadRecord], *first: Coroutine[Any, Any, object]
    ) -> ThreadRecord:
        """For a change that may start a run."""

        async def capped(before: ThreadRecord | None) -> ThreadRecord:
            after = await resolved(step(before))
            if self._max_runs and after.active and not (before and before.active):
                await self._take_slot(after, after.active.run_id, self._max_runs)
            return after

        return await self._worker.change(claim, capped, *first)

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


async def tidy(records: Records, claim: Claim) -> None:
    """Before a claim goes: finishes its unqueue, or undoes its send if that did not reach the thread."""
    while claim.run_id:
        with suppress(ConflictError):
            return await _tidy(records, claim, claim.run_id)
    return None


async def _tidy(records: Records, claim: Claim, run_id: str) -> None:
    run, version = await records.runs.versioned(run_id)
    thread = await records.threads.get(claim.actor_id, claim.thread_id)
    if run and thread and queue.holds(thread, run_id):
        if run_id in thread.dropped and not thread.deleted:
            await discard(records, run)
    elif not run or run.senders == (claim.id,):
        _, files = await records.files.versioned(run_id)  # by version, since the id is about to be free
        await records.runs.delete(run_id, version=version)
        await records.files.delete(run_id, version=files)
    elif claim.id in run.senders:  # a repeat may yet be admitted
        others = tuple(each for each in run.senders if each != claim.id)
        await records.runs.put(evolve(run, senders=others), run_id, version=version)


def _content(run: RunRecord) -> tuple[object, ...]:
    return run.actor.id, run.thread_id, run.message, run.files


async def _in_use(records: Records, actor_id: str, thread_id: str, run_id: str) -> bool:
    """The thread has a run under way, or the run that took the slot is about to be."""
    thread = await records.threads.get(actor_id, thread_id)
    return not thread or bool(thread.active) or run_id not in thread.history
