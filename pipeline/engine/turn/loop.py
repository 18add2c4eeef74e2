"""What a thread's owner does: one run after another, until there is none. Any step can be done twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.host import HOOK_TIMEOUT, Host, Turn
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import Active, Claim, Records, RunRecord, ThreadRecord, now
from opencode_rx.engine.turn.compaction import compact
from opencode_rx.engine.turn.job import Job
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.turn.succession import gave_way, move_on, step_back
from opencode_rx.engine.turn.wake_ups import OvertakenError
from opencode_rx.engine.types import Actor
from opencode_rx.errors import ConflictError
from opencode_rx.events.content import Failure, Scope
from opencode_rx.events.types import Ask, Result

T = TypeVar("T")
Spawn = Callable[[Coroutine[Any, Any, Any]], object]

log = logging.getLogger("opencode_rx.engine")


async def drive(services: Services, spawn: Spawn, claim: Claim) -> None:
    """Does the thread's work for as long as the claim owns it, and lets go when there is none."""
    owner = Owner(services.records, claim)
    while fence := await owner.fence():
        thread = owner.thread
        run_id = thread.closing or (thread.active and thread.active.run_id)
        try:
            if run_id:
                await _finish_run(services, spawn, owner, run_id, fence, inherited=run_id != claim.run_id)
            elif thread.deleted:
                await _remove_thread(services, thread, fence)
            else:
                await owner.change(lambda held: held if held.busy else evolve(held, owner=None))
        except OvertakenError:
            await owner.change(partial(step_back, services))
        except ConflictError:
            if await owner.fence():  # so the cause is not the usual one, a takeover
                raise


async def _finish_run(
    services: Services, spawn: Spawn, owner: Owner, run_id: str, fence: int, *, inherited: bool
) -> None:
    """Takes a run to its end: its result is stored, the thread moves on, and only then does its log end."""
    host, records, thread = services.host, services.records, owner.thread
    active = Active(run_id) if thread.closing else owner.active
    run = await records.run(thread.actor_id, run_id) or await _replace_lost_run(records, thread, run_id)
    woken_by = await records.load(thread.actor_id, thread.history[-1 - active.wake : -1])
    earlier_logs = [each.log for each in woken_by]
    journal = await Journal.take(
        records.store, run.log, fence, active.since, earlier_logs, inherited=inherited
    )
    turn = await services.turn(run)
    turn.session_id = thread.session.session_id if thread.session else None

    def notify(ask: Ask) -> None:
        spawn(_observe(host.on_ask, turn, ask))

    result = run.result
    if result is None:
        if run.compacts:
            result = await compact(services, owner, run, journal)
        else:
            result = await Job(services, owner, run, turn, journal, notify).work()
        if not gave_way(owner.active, result):
            failure = await _observe(partial(_review, host), turn, result)
            result = evolve(result, status="failed", error=failure) if failure else result
        await owner.confirm()
        result = await _store_result(records, run, result, journal.reply)
    if not thread.closing:
        await owner.change(partial(move_on, services, run, result, journal))
    if not journal.ended:
        await journal.end(result)
    await _observe(host.on_settled, turn, result)
    await owner.change(lambda held: evolve(held, closing=None))


async def _observe(hook: Callable[[Turn, Any], Awaitable[T]], turn: Turn, event: Ask | Result) -> T | None:
    """Calls a hook whose failure does not fail the run."""
    try:
        async with asyncio.timeout(HOOK_TIMEOUT):
            return await hook(turn, event)
    except Exception:
        log.exception("A hook of the host failed in the run %s, which goes on.", turn.run_id)
        return None


async def _review(host: Host, turn: Turn, result: Result) -> Failure | None:
    """Returns the host's objection as plain text. One that cannot be stored would block the thread."""
    failure = await host.before_settle(turn, result)
    if not isinstance(failure, Failure):
        return None
    kind, message = (str(each).encode(errors="replace").decode() for each in (failure.kind, failure.message))
    return Failure(kind, message, "init" if failure.phase == "init" else "runtime")


async def _replace_lost_run(records: Records, thread: ThreadRecord, run_id: str) -> RunRecord:
    """Stores a failed run in place of one that is in its thread but has no record.

    That happens if a sender pauses past its lease: another process removes the record of the unfinished
    send, and then the sender wakes up and puts the run in the thread.
    """
    result = Result(Scope(), now(), "failed", error=Failure("internal", "The message was lost.", "init"))
    run = RunRecord(run_id, thread.id, Actor(thread.actor_id), "", now(), result=result, scoped=True)
    return await records.runs.create(run, run.key)


async def _store_result(records: Records, run: RunRecord, result: Result, reply: str = "") -> Result:
    """Gives the run this result unless it has one, and returns the one that it has then."""

    def end(held: RunRecord | None) -> RunRecord:
        if held and (held.result or held.deleted):
            return held
        return evolve(run, result=result, reply=reply)

    return (await records.runs.update(end, run.key)).result or result


async def discard(records: Records, run: RunRecord) -> None:
    """Ends a run that never started. It does nothing to one that has ended."""
    result = await _store_result(records, run, Result(Scope(), now(), "aborted"))
    with suppress(ConflictError):
        await records.store.append(run.log, [result], end=True)


async def _remove_thread(services: Services, thread: ThreadRecord, version: int) -> None:
    records = services.records
    found = await asyncio.gather(
        *[records.run(thread.actor_id, id) for id in thread.history + thread.dropped]
    )
    runs = [run for run in found if run]
    if runs and not runs[-1].deleted:
        await _delete_sessions(services, thread, runs[-1].actor)
    for run in runs:
        await _remove_run(records, run)
    await records.threads.delete(thread.actor_id, thread.id, version=version)


async def _remove_run(records: Records, run: RunRecord) -> None:
    """Leaves only a marker, which keeps the id taken. That comes first, so that a late writer can see it."""
    if not run.deleted:
        await discard(records, run)
        marker = RunRecord(
            run.id, run.thread_id, Actor(run.actor.id), None, 0, deleted=True, scoped=run.scoped
        )
        await records.runs.put(marker, run.key)
    for stream in run.log, run.late_log:
        await records.store.delete_stream(stream)
    await records.files.delete(run.key)
    for ask in await records.asks.under(run.key):
        if ask.approver:
            await records.referred.delete(run.id, ask.event.request_id)
        await records.asks.delete(run.key, ask.event.request_id)


async def _delete_sessions(services: Services, thread: ThreadRecord, actor: Actor) -> None:
    for session in filter(None, (*thread.former, thread.session)):
        try:
            server = await services.server_of(actor, session)
            if server:
                await server.session(session.session_id).delete()
        except Exception:
            log.exception("The session %s of a deleted thread stays on OpenCode.", session.session_id)
