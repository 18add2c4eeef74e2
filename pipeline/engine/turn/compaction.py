"""A run that summarises its thread's session. As a run, it waits its turn and is in the ledger."""

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.server import Server
from opencode_rx.client.session import Session
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import RunRecord, now
from opencode_rx.engine.turn import late_spend, wake_ups
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.turn.outcome import failure_from
from opencode_rx.engine.turn.race import race
from opencode_rx.errors import StoreError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Scope, Status


async def compact(services: Services, owner: Owner, run: RunRecord, journal: Journal) -> ev.Result:
    """Logs all of the run but its result, and returns that."""
    status: Status
    failure = None
    try:
        server, session = await _find_session(services, owner, run)
        postponed = owner.active.postponed
        if not journal.started:
            if postponed and not owner.active.stop and await wake_ups.has_begun(session, postponed):
                raise wake_ups.OvertakenError
            scope = Scope(session.id, session.id, None, server.url)
            started = ev.RunStarted(scope, now(), server.version, None, run.public_config)
            await journal.write([started, ev.TurnStarted(scope, now(), server.directory, run.id)])
        status = "completed" if await race(_summarise(session), owner.stopped()) else "aborted"
        if status == "aborted":
            await late_spend.stop(session)
        await _log_summary(services, run, session, journal)
        if postponed:
            await wake_ups.pass_over_compaction(session, owner)
    except (StoreError, wake_ups.OvertakenError):
        raise
    except Exception as error:
        status, failure = "failed", failure_from(error)
    return ev.Result(journal.scope, now(), status, usage=journal.usage, error=failure, turn_id=run.id)


async def _find_session(services: Services, owner: Owner, run: RunRecord) -> tuple[Server, Session]:
    binding = owner.thread.session
    if binding and owner.thread.told:
        server = await services.server_of(run.actor, binding)
        if server and await server.session(binding.session_id).exists():
            return server, server.session(binding.session_id)
    raise RefusedError("nothing_to_compact", "The thread has no session. Its next message will start one.")


async def _summarise(session: Session) -> bool:
    await session.compact()
    return True


async def _log_summary(services: Services, run: RunRecord, session: Session, journal: Journal) -> None:
    """Logs the calls for a summary that no other run has paid for, and the summary that they made."""
    rows = await services.ledger.rows(run.actor.id, run.thread_id)
    paid = {row.call_id for row in rows if row.run_id != run.id}
    stored = await late_spend.stored_events(services, run, session)
    calls = [each for each in stored if isinstance(each, ev.UsageEvent) and each.purpose == "compaction"]
    calls = [call for call in calls if call.call_id not in paid]
    for call in calls:
        await services.ledger.record(run, call)
    summaries = [each for each in stored if isinstance(each, ev.Compaction)][-1:] if calls else []
    await journal.write(journal.fresh([*calls, *summaries]))
