"""Which run a thread has next: a wake-up for its background work, or the message at the head of its queue."""

import logging

from attrs import evolve

from opencode_rx.engine.errors import QuotaExceeded
from opencode_rx.engine.services import Services
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import Active, Postponed, RunRecord, Stop, ThreadRecord, now
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.errors import StoreError
from opencode_rx.events.types import Result

log = logging.getLogger("opencode_rx.engine")


def gave_way(active: Active, result: Result) -> bool:
    """Tells whether the run was a wake-up that ended with no turn, so that a message could go first."""
    return bool(active.shells) and result.status == "completed"


async def move_on(
    services: Services, run: RunRecord, result: Result, journal: Journal, thread: ThreadRecord
) -> ThreadRecord:
    """Ends the active run, and starts the one that comes next."""
    active = thread.active
    assert active
    thread = transitions.finish(evolve(thread, told=thread.told or journal.begun), result)
    if gave_way(active, result):
        thread, postponed = transitions.postpone(thread, active)
        if not active.stop:
            thread = await start_queued(services, thread, postponed)
        return thread if thread.active else await _wait_again(services, thread, postponed, active.stop)
    if active.postponed and not active.prompt_id:
        return await _wait_again(services, thread, active.postponed, active.stop)
    if not result.background:
        return await start_queued(services, thread)
    # Background work will wake the session. That is the next run, and it takes their asks in the meantime.
    shells = () if journal.has_subagents else result.background
    waking = Active(run.id, active.stop, active.prompt_id, wake=active.wake + 1, shells=shells)
    waking = evolve(waking, corrections=active.corrections, postponed=active.postponed)
    return await _start_wake_up(services, thread, waking)


async def step_back(services: Services, thread: ThreadRecord) -> ThreadRecord:
    """Gives the thread back to a postponed wake-up whose turn has begun."""
    active = thread.active
    assert active and active.postponed
    if active.stop:  # the run then ends at once, and the wake-up follows it
        return evolve(thread, active=evolve(active, prompt_id=None))
    return transitions.wake(await _wait_again(services, transitions.put_back(thread), active.postponed, None))


async def _wait_again(
    services: Services, thread: ThreadRecord, postponed: Postponed, stop: Stop | None
) -> ThreadRecord:
    """Starts a wake-up in place of a postponed one, when the session has had no prompt since."""
    waking = Active(postponed.run_id, stop, postponed.prompt_id, wake=postponed.wake, shells=postponed.shells)
    waking = evolve(waking, corrections=postponed.corrections, postponed=postponed)
    return await _start_wake_up(services, thread, waking)


async def _start_wake_up(services: Services, thread: ThreadRecord, waking: Active) -> ThreadRecord:
    """Stores and starts the wake-up that comes after the run which `waking` still names."""
    run = await services.records.run(thread.actor_id, waking.run_id)
    assert run
    wake = RunRecord(transitions.next_wake(run.id), run.thread_id, run.actor, None, now(), scoped=run.scoped)
    await services.records.runs.create(evolve(wake, agent=run.agent, context=run.context), wake.key)
    steps, spent = await services.ledger.spent_on(run)
    return transitions.start(thread, evolve(waking, run_id=wake.id, began=now(), steps=steps, spent=spent))


async def start_queued(
    services: Services, thread: ThreadRecord, postponed: Postponed | None = None
) -> ThreadRecord:
    """Starts the run at the head of the queue, if it is due and its actor has quota left."""
    run_id = transitions.due(thread)
    if run_id is None:
        return thread
    try:
        for run in await services.records.load(thread.actor_id, [run_id]):
            await services.ledger.check(run.actor)
    except QuotaExceeded:
        return evolve(thread, paused="quota_exceeded")
    except StoreError:
        raise
    except Exception:
        log.exception("Host.quotas failed, so the queue of the thread %s pauses.", thread.id)
        return evolve(thread, paused="failed")
    return transitions.start_next(thread, postponed)
