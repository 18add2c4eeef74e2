"""What a thread's owner does: one run after another, until there is none. Any step can be done twice."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.cluster.worker import log
from opencode_rx.engine.context import Setup
from opencode_rx.engine.errors import QuotaExceeded
from opencode_rx.engine.host import HOOK_TIMEOUT, Host, Turn
from opencode_rx.engine.state import thread as queue
from opencode_rx.engine.state.records import Active, Claim, Records, RunRecord, ThreadRecord, log_of, now
from opencode_rx.engine.turn.job import Job
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.types import Actor
from opencode_rx.errors import ConflictError, StoreError
from opencode_rx.events.codec import to_dict
from opencode_rx.events.content import Failure, Scope
from opencode_rx.events.types import Ask, Result

T = TypeVar("T")
Spawn = Callable[[Coroutine[Any, Any, Any]], object]


async def drive(setup: Setup, spawn: Spawn, claim: Claim) -> None:
    owner = Owner(setup.records, claim)
    while fence := await owner.fence():
        try:
            if run_id := owner.thread.closing or (owner.thread.active and owner.active.run_id):
                await _conduct(setup, spawn, owner, run_id, fence, inherited=run_id != claim.run_id)
            elif owner.thread.deleted:
                await _purge(setup, owner.thread, fence)
            else:
                await owner.change(_release)
        except ConflictError:
            if await owner.fence():  # it is not the usual cause, a takeover
                raise


async def _conduct(
    setup: Setup, spawn: Spawn, owner: Owner, run_id: str, fence: int, *, inherited: bool
) -> None:
    host, records, thread = setup.host, setup.records, owner.thread
    active = Active(run_id) if thread.closing else owner.active
    before = thread.history[-1 - active.wake : -1]
    run, journal = await asyncio.gather(
        records.runs.get(run_id),
        Journal.take(records.store, run_id, fence, active.since, before, inherited=inherited),
    )
    run = run or await _stand_in(records, thread, run_id)
    turn = await setup.turn(run)
    turn.session_id = thread.session.session_id if thread.session else None

    def notify(ask: Ask) -> None:
        spawn(_observe(host.on_ask, turn, ask))

    if not (result := run.outcome):
        result = await Job(setup, owner, run, turn, journal, notify).work()
        if failure := await _observe(partial(_objection, host), turn, result):
            result = evolve(result, status="failed", error=failure)
        await owner.confirm()
        result = await _record(records, run, result, journal.reply)
    if not thread.closing:
        await owner.change(partial(_move_on, setup, run, result, journal.begun))
    if not journal.ended:
        await journal.end(result)
    await _observe(host.on_settled, turn, result)
    await owner.change(lambda thread: evolve(thread, closing=None))


def _release(thread: ThreadRecord) -> ThreadRecord:
    return thread if thread.busy else evolve(thread, owner=None)


async def _observe(hook: Callable[[Turn, Any], Awaitable[T]], turn: Turn, event: Ask | Result) -> T | None:
    try:
        async with asyncio.timeout(HOOK_TIMEOUT):
            return await hook(turn, event)
    except Exception:
        log.exception("A hook of the host failed in the run %s, which goes on.", turn.run_id)
        return None


async def _objection(host: Host, turn: Turn, result: Result) -> Failure | None:
    """As plain text, since a failure that cannot be stored would hold the thread for ever."""
    if not isinstance(failure := await host.before_settle(turn, result), Failure):
        return None
    kind, message = (str(each).encode(errors="replace").decode() for each in (failure.kind, failure.message))
    return Failure(kind, message, "init" if failure.phase == "init" else "runtime")


async def _stand_in(records: Records, thread: ThreadRecord, run_id: str) -> RunRecord:
    """A sender that paused past its lease was tidied up after, and then went on."""
    result = Result(Scope(), now(), "failed", error=Failure("internal", "The message was lost.", "init"))
    run = RunRecord(run_id, thread.id, Actor(thread.actor_id), "", now(), result=to_dict(result))
    return await records.runs.create(run, run_id)


async def _record(records: Records, run: RunRecord, result: Result, reply: str = "") -> Result:
    """Returns the run's result: this one, unless it has one."""

    def end(held: RunRecord | None) -> RunRecord:
        return held if held and held.result else evolve(run, result=to_dict(result), reply=reply)

    return (await records.runs.update(end, run.id)).outcome or result


async def _move_on(
    setup: Setup, run: RunRecord, result: Result, begun: bool, thread: ThreadRecord
) -> ThreadRecord:
    active, thread = thread.active, queue.finish(evolve(thread, told=thread.told or begun), result)
    assert active
    if not result.background:
        return await next_run(setup, thread)
    # A background subagent will wake the session. That is the next run, and has its asks in the meantime.
    wake_id = queue.next_wake(run.id)
    await setup.records.runs.create(
        RunRecord(wake_id, run.thread_id, run.actor, None, now(), agent=run.agent, context=run.context),
        wake_id,
    )
    return queue.start(thread, Active(wake_id, active.stop, active.prompt_id, active.wake + 1, began=now()))


async def next_run(setup: Setup, thread: ThreadRecord) -> ThreadRecord:
    """Starts the head of the queue, if it is due and its actor has quota left."""
    if not (run_id := queue.due(thread)):
        return thread
    try:
        for run in await setup.records.load([run_id]):
            await setup.ledger.check(run.actor)
    except QuotaExceeded:
        return evolve(thread, paused="quota_exceeded")
    except StoreError:
        raise
    except Exception:
        log.exception("Host.quotas failed, so the queue of the thread %s pauses.", thread.id)
        return evolve(thread, paused="failed")
    return queue.pop(thread)


async def discard(records: Records, run: RunRecord) -> None:
    """Ends a run that never started."""
    result = await _record(records, run, Result(Scope(), now(), "aborted"))
    with suppress(ConflictError):
        await records.store.append(log_of(run.id), [result], end=True)


async def _purge(setup: Setup, thread: ThreadRecord, version: int) -> None:
    records = setup.records
    if runs := await records.load(thread.history + thread.dropped):
        await _delete_sessions(setup, thread, runs[-1].actor)
    for run in runs:
        await discard(records, run)
        await records.store.delete_stream(log_of(run.id))
        await records.files.delete(run.id)
        for ask in await records.asks.under(run.id):
            await records.asks.delete(run.id, ask.event["request_id"])
        await records.runs.put(
            RunRecord(run.id, thread.id, Actor(run.actor.id), None, 0, deleted=True), run.id
        )
    await records.threads.delete(thread.actor_id, thread.id, version=version)


async def _delete_sessions(setup: Setup, thread: ThreadRecord, actor: Actor) -> None:
    for session in filter(None, (*thread.former, thread.session)):
        try:
            place = await setup.host.place(actor)
            server = place.server.within(session.directory) if session.directory else place.server
            if place.key == session.server_key:
                await server.session(session.session_id).delete()
        except Exception:
            log.exception("The session %s of a deleted thread stays on OpenCode.", session.session_id)
