"""Finds an actor's threads and runs, by ids that came from outside. Another actor's are `NotFound`."""

from opencode_rx.engine import checks
from opencode_rx.engine.approvals.decide import open_asks
from opencode_rx.engine.errors import Invalid, NotFound
from opencode_rx.engine.state.records import Records, RunRecord, ThreadRecord, new_run_id
from opencode_rx.engine.state.transitions import existing
from opencode_rx.engine.types import Actor, Run, Thread


class Lookup:
    """Reads records for the `Engine`, and changes none."""

    def __init__(self, records: Records) -> None:
        self._records = records

    async def thread(self, actor: Actor, thread_id: str) -> ThreadRecord:
        """Returns the actor's thread."""
        return existing(await self._records.threads.get(actor.id, checks.known_id("thread_id", thread_id)))

    async def run(self, actor: Actor, run_id: str) -> RunRecord:
        """Returns the actor's run."""
        run = await self._records.run(actor.id, checks.known_id("run_id", run_id))
        if not run or run.deleted:
            raise NotFound("There is no such run.")
        return run

    async def is_pruned(self, run: RunRecord) -> bool:
        """Tells whether the run has ended and a prune has taken its log, so that no event will ever come."""
        if run.result is None:
            return False
        store = self._records.store
        head = await store.head(run.log)
        # A log is also empty just before it is first written.
        return head.first > head.last and run.created_at <= (await store.pruned_before() or 0)

    async def last_message(self, thread: ThreadRecord) -> RunRecord:
        """Returns the thread's last run that is neither a wake-up nor a compaction."""
        async for run in self._records.backwards(thread.actor_id, thread.history):
            if run.message is not None:
                return run
        raise Invalid("The thread has no message.")

    async def history(self, thread: ThreadRecord, before: str | None, limit: int | None) -> list[Run]:
        """Returns the last `limit` of the thread's runs that come `before` a run's id."""
        run_ids = thread.history
        if before is not None:
            if before not in run_ids:
                raise NotFound("There is no such run.")
            run_ids = run_ids[: run_ids.index(before)]
        if limit is not None:
            if type(limit) is not int or limit < 1:
                raise Invalid(f"limit is a whole number above 0, not {limit!r:.60}.")
            run_ids = run_ids[-limit:]
        return [run.view(thread) for run in await self._records.load(thread.actor_id, run_ids)]

    async def name_run(self, actor: Actor, chosen: str | None) -> tuple[str, bool]:
        """Returns the id of a new run, and whether its key must keep it apart from other actors' ids."""
        if chosen is None:
            return new_run_id(), False
        first = await self._records.run(actor.id, checks.chosen_id("run_id", chosen))
        return chosen, first.scoped if first else True

    async def views(self, actor: Actor, threads: list[ThreadRecord]) -> list[Thread]:
        """Returns what the application sees of these threads, whose status depends on their open asks."""
        runs = await self._records.load(actor.id, [each.active.run_id for each in threads if each.active])
        waiting = {ask.thread_id for ask in await open_asks(self._records, actor, runs)}
        return [thread.view(waiting=thread.id in waiting) for thread in threads]

    async def view(self, actor: Actor, thread: ThreadRecord) -> Thread:
        """Does the same as `views`, for one thread."""
        [view] = await self.views(actor, [thread])
        return view
