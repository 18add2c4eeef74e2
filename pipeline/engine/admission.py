"""How a message becomes a thread's active or queued run: only once, and within the actor's limits.

A send stores a claim and the run's record, and then puts the run in its thread. If it is refused or its
process dies in between, `tidy` removes the record, so that the same run id can be sent again.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import repeat

from attrs import evolve

from opencode_rx.engine.cluster.worker import Worker
from opencode_rx.engine.errors import Reused, TooManyRuns
from opencode_rx.engine.services import Services
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import Claim, Records, RunRecord, ThreadRecord, run_keys
from opencode_rx.engine.state.tables import Update, resolved
from opencode_rx.engine.turn.loop import discard
from opencode_rx.engine.types import Attachment
from opencode_rx.errors import ConflictError
from opencode_rx.rx.retry import retry

Submit = Callable[[ThreadRecord | None], ThreadRecord]
Prelude = Callable[[ThreadRecord], Awaitable[None]]


class Admission:
    """Makes the changes to a thread that may start a run."""

    def __init__(self, services: Services, worker: Worker, max_runs: int | None) -> None:
        self._records = services.records
        self._ledger = services.ledger
        self._worker = worker
        self._max_runs = max_runs

    async def admit(
        self, run: RunRecord, files: list[Attachment], submit: Submit, prelude: Prelude | None = None
    ) -> tuple[RunRecord, ThreadRecord]:
        """Stores the run, and has `submit` put it in its thread. A repeat finishes what the first send began.

        `prelude` is given the thread as it was, once nothing else can refuse the run. It may still refuse.
        """
        records, claim = self._records, self._worker.claim(run.actor.id, run.thread_id, run.id)
        run = evolve(run, senders=(claim.id,))

        async def store_run() -> None:
            nonlocal run
            run = await records.runs.create(run, run.key, otherwise=partial(self._repeat, run))

        async def enter_thread(before: ThreadRecord | None) -> ThreadRecord:
            nonlocal prelude
            if before and transitions.holds(before, run.id):
                return before
            after = submit(before)
            await self._ledger.check(run.actor)
            await self._check_cap(before, after)
            if files:
                await records.files.put(files, run.key)
            if prelude and before:
                await prelude(before)
                prelude = None  # this function runs again if another writer gets in between
            return after

        thread = await self._worker.change(claim, enter_thread, store_run())
        return run, thread

    async def _repeat(self, run: RunRecord, first: RunRecord) -> RunRecord:
        """Returns the record for a run id that was sent before. Raises `Reused` if the message differs."""
        if first.deleted or _content(first) != _content(run):
            raise Reused(f"The run id {run.id!r} belongs to another message.")
        thread = await self._records.threads.get(run.actor.id, run.thread_id)
        if thread and transitions.holds(thread, run.id):
            return first
        return evolve(first, senders=first.senders + run.senders)

    async def unqueue(self, run: RunRecord) -> None:
        """Takes a run out of its thread's queue, and ends it as aborted."""
        claim = self._worker.claim(run.actor.id, run.thread_id, run.id)
        await self._worker.change(claim, lambda held: transitions.remove(transitions.existing(held), run.id))
        await discard(self._records, run)

    async def change(self, actor_id: str, thread_id: str, change: Update[ThreadRecord]) -> ThreadRecord:
        """Makes any other change that may give an idle thread work."""

        async def capped(before: ThreadRecord | None) -> ThreadRecord:
            after = await resolved(change(before))
            await self._check_cap(before, after)
            return after

        return await self._worker.change(self._worker.claim(actor_id, thread_id), capped)

    async def _check_cap(self, before: ThreadRecord | None, after: ThreadRecord) -> None:
        """Takes one of the actor's `max_runs` slots, if the change starts a run on an idle thread.

        Nobody gives a slot back, so a crash cannot leak one. The next taker finds out which are in use.
        """
        limit, starting = self._max_runs, after.active
        if not (limit and starting) or (before and before.active):
            return

        async def take(slots: dict[str, str] | None) -> dict[str, str]:
            claimed = {claim.thread_id for claim in await self._records.claims.under(after.actor_id)}
            in_use = {
                thread_id: run_id
                for thread_id, run_id in (slots or {}).items()
                if thread_id in claimed - {after.id}
                and await self._is_at_work(after.actor_id, thread_id, run_id)
            }
            if len(in_use) >= limit:
                raise TooManyRuns(f"The limit of {limit} runs at once is reached.")
            return in_use | {after.id: starting.run_id}

        await self._records.slots.update(take, after.actor_id)

    async def _is_at_work(self, actor_id: str, thread_id: str, run_id: str) -> bool:
        """Tells whether the thread has a run under way, or the run that took its slot is about to start."""
        thread = await self._records.threads.get(actor_id, thread_id)
        return not thread or bool(thread.active) or run_id not in thread.history


async def tidy(records: Records, claim: Claim) -> None:
    """Finishes a claim's unqueue, or undoes its send if that never reached the thread."""
    if claim.run_id:
        attempt = partial(_tidy_run, records, claim, claim.run_id)
        await retry(attempt, when=lambda error: isinstance(error, ConflictError), pauses=repeat(0))


async def _tidy_run(records: Records, claim: Claim, run_id: str) -> None:
    run, version = await records.versioned_run(claim.actor_id, run_id)
    if run is None:  # an earlier try may have died between removing the record and removing its files
        for key in run_keys(claim.actor_id, run_id):
            await _remove_stray_files(records, key)
        return
    thread = await records.threads.get(claim.actor_id, claim.thread_id)
    if thread and transitions.holds(thread, run_id):
        if run_id in thread.dropped and not thread.deleted:
            await discard(records, run)
    elif run.senders == (claim.id,):
        await records.runs.delete(run.key, version=version)
        await _remove_stray_files(records, run.key)
    elif claim.id in run.senders:  # a repeat of this send may yet be admitted
        others = tuple(each for each in run.senders if each != claim.id)
        await records.runs.put(evolve(run, senders=others), run.key, version=version)


async def _remove_stray_files(records: Records, run_key: str) -> None:
    """Removes files that have no run. It goes by their version, since a new send may take the id at once."""
    _, version = await records.files.versioned(run_key)
    if version and not await records.runs.get(run_key):
        await records.files.delete(run_key, version=version)


def _content(run: RunRecord) -> tuple[object, ...]:
    return run.actor.id, run.thread_id, run.message, run.files, run.command
