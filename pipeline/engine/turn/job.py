"""One run, from its start or from wherever an earlier owner left it, to its result.

Usually a run is one attempt: one prompt, whose turn is followed and logged. If OpenCode is lost while the
turn waits for a person, the run waits for their decisions and makes another attempt with those as its prompt.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from attrs import evolve

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.functions.answers import is_correction
from opencode_rx.client.run.run import Run
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.host import Turn
from opencode_rx.engine.services import Services
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import RunRecord, Stop, Unbilled, now
from opencode_rx.engine.turn import late_spend, wake_ups
from opencode_rx.engine.turn.asks import RunAsks
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.turn.live_output import LiveOutput
from opencode_rx.engine.turn.outcome import failure_from, is_lost, with_reason
from opencode_rx.engine.turn.race import race
from opencode_rx.engine.turn.start import Starter
from opencode_rx.engine.types import Allowance
from opencode_rx.errors import ServerError, StoreError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Failure, Status, ToolUseBlock
from opencode_rx.events.deltas import merged
from opencode_rx.events.usage import NO_USAGE, UNKNOWN
from opencode_rx.rx.bridge import BUFFER_LIMIT, Buffer, Pace
from opencode_rx.rx.retry import backoff, retry
from opencode_rx.rx.shutdown import together

_RETURN_WITHIN = 60  # seconds for OpenCode to come back, once the decisions that it waited for are in
_RESTARTED = "OpenCode was lost while the turn waited for a person. The turn goes on from their decision."


class Job:
    """The owner's work on one run. `notify` is told of each ask that needs a person."""

    def __init__(
        self,
        services: Services,
        owner: Owner,
        run: RunRecord,
        turn: Turn,
        journal: Journal,
        notify: Callable[[ev.Ask], object],
    ) -> None:
        self._services = services
        self._owner = owner
        self._run = run
        self._turn = turn
        self._journal = journal
        self._notify = notify
        self._asks = RunAsks(services, owner, run, turn, journal)

    async def work(self) -> ev.Result:
        """Logs all of the run but its result, and returns that."""
        journal, asks, owner = self._journal, self._asks, self._owner
        for ask in asks.open.values():
            self._notify(ask)  # the last owner may have died before it told anyone
        result = await self._attempt()
        while is_lost(result) and (asks.open or owner.active.lost):
            await journal.tie_up("failed")
            resumed = await race(self._await_decisions(), owner.stopped())
            result = await self._attempt() if resumed else self._ending("aborted")
        await asks.settle(asks.open)
        result = await self._with_earlier_shells(result)
        cut_short = False
        if not result.background:  # or what is still open goes on, and ends in a wake-up
            cut_short = await journal.tie_up(result.status)
        await owner.confirm()  # a process that only paused must settle nothing
        usage = journal.usage
        lost_sight = owner.active.resumes or (is_lost(result) and journal.begun)
        if cut_short or lost_sight or not result.usage.complete:
            usage = evolve(usage, complete=False)
        return with_reason(evolve(result, usage=usage), owner.active.stop)

    async def _with_earlier_shells(self, result: ev.Result) -> ev.Result:
        """A `Run` knows only the shells of its own prompt. If it stops its turn, it stops all the others."""
        active, turn = self._owner.active, self._turn
        was_stopped = result.status == "aborted" and (active.stop or result.error)
        if not (active.postponed and self._journal.begun) or was_stopped or is_lost(result):
            return result
        assert turn.server and turn.session_id
        return await wake_ups.with_shells(result, turn.server.session(turn.session_id), active)

    async def _attempt(self) -> ev.Result:
        """Follows the turn of one prompt. It raises only for what is no fault of the run's."""
        await self._asks.settle(self._owner.active.resumes)
        starter = Starter(self._services, self._owner, self._run, self._turn, self._journal, self._asks)
        try:
            with starter.held:
                result = await self._start_and_follow(starter)
        except (StoreError, wake_ups.OvertakenError):
            raise
        except Exception as error:
            result = self._ending("failed", failure_from(error))
        if is_lost(result) or (result.error and result.error.kind == "internal"):
            await self._abandon()
        return result

    async def _start_and_follow(self, starter: Starter) -> ev.Result:
        active = self._owner.active
        if active.prompt_id:  # OpenCode may have the turn, and even to stop it we must join it
            return await self._follow(await starter.prepare(), starter, joining=True)
        start = None if active.stop else await race(starter.prepare(), self._owner.stopped())
        if start is None:
            return self._ending("aborted")
        return await self._follow(start, starter, joining=False)

    async def _follow(self, start: Callable[[], Run], starter: Starter, *, joining: bool) -> ev.Result:
        run, shells = start(), self._owner.active.shells

        async def abort_when_told() -> None:
            """Never returns, since it is the run's own result that ends the race."""
            await race(self._await_stop(starter.timeout), starter.watch_for_wake_up())
            if joining:
                await anext(aiter(run))  # until it has found the turn, a run has nothing to abort
            await run.abort()
            await asyncio.Future()

        buffer: Buffer[ev.Event] = Buffer(BUFFER_LIMIT)
        output = LiveOutput(buffer.put)
        try:
            with run.events.subscribe(output.put, buffer.close, buffer.close, scheduler=Pace(buffer)):
                followed = race(self._log_events(buffer, starter), abort_when_told())
                result = await race(followed, self._give_way())
        finally:
            output.close()
            await run.detach()
        return result or evolve(self._ending("completed"), background=shells)

    async def _give_way(self) -> None:
        """Returns when this run is a wake-up that must let a message go first."""
        if not self._owner.active.shells:
            await asyncio.Future()
        await self._owner.until(transitions.must_give_way)

    async def _await_stop(self, timeout: float | None) -> None:
        """Waits for a cancel or the time limit. A `Run` would start its clock anew after a takeover."""
        began = self._owner.active.began
        left = timeout + (began - now()) / 1000 if timeout and began else None
        try:
            async with asyncio.timeout(left):
                await self._owner.stopped()
        except TimeoutError:
            await self._stop("timeout")

    async def _log_events(self, buffer: Buffer[ev.Event], starter: Starter) -> ev.Result:
        while batch := await buffer.take():
            if starter.setback:  # the run reports it as its own failure, but it is ours to try again
                raise starter.setback
            logged: list[ev.Event] = []
            for event in self._journal.fresh(merged(batch)):
                logged += [event] if isinstance(event, ev.Delta) else await self._see(event)
            await self._journal.write(logged)
            for event in logged:
                if isinstance(event, ev.Ask) and event.request_id in self._asks.open:
                    self._notify(event)
            if isinstance(batch[-1], ev.Result):
                return batch[-1]
        raise RefusedError("server_gone", "The connection to OpenCode was closed.")

    async def _see(self, event: ev.Event) -> list[ev.Event]:
        """Acts on `event`, and returns what to log for it. Once it is logged, nobody acts on it again."""
        run, in_root = self._run, not event.subagent_task_id
        match event:
            case ev.RunStarted() if not self._journal.started:
                return [evolve(event, config=run.public_config)]
            case ev.RunStarted() | ev.Result():
                return []
            case ev.ErrorEvent(kind="server_gone") | ev.ErrorEvent(phase="init"):
                return []  # the run may yet go on. If it does not, the error is logged with its result.
            case ev.TurnStarted() if in_root:
                if self._owner.active.shells:
                    await self._owner.change(transitions.wake)
                return self._opening(event)
            case ev.UserMessage() if in_root and is_correction(event):
                await self._owner.change(partial(transitions.correct, message_id=event.message_id))
                return []
            case ev.UserMessage() if in_root and run.message is not None:
                return []  # the briefing, the host's rewriting of the message, and the like
            case ev.Title() if in_root:
                thread = self._owner.thread
                if event.title == thread.title or run.id != thread.history[0]:
                    return []
                await self._owner.change(partial(transitions.take_title, message=run.text, title=event.title))
            case ev.UsageEvent():
                await self._services.ledger.record(run, event)
                if event.usage.tokens and event.usage.cost_usd is None:
                    await self._stop_if("unpriced", lambda each: each.quota.cost_usd is not None)
            case _ if _calls_model_again(event):
                await self._stop_if("quota_exceeded", lambda each: each.exhausted)
        return await self._asks.see(event)

    def _opening(self, started: ev.TurnStarted) -> list[ev.Event]:
        """Returns the start of the turn, and the message as the user wrote it. A resumption has neither."""
        run, active = self._run, self._owner.active
        if active.resumes:
            return []
        if run.text is None:
            return [started]
        message_id = active.prompt_id or run.id
        return [started, ev.UserMessage(started.scope, started.time, message_id, run.text, run.files)]

    async def _stop_if(self, why: Stop, test: Callable[[Allowance], bool]) -> None:
        if any(map(test, await self._services.ledger.allowances(self._run.actor))):
            await self._stop(why)

    async def _stop(self, why: Stop) -> None:
        await self._owner.change(partial(transitions.stop, run_id=self._run.id, why=why))

    async def _await_decisions(self) -> bool:
        """Waits for the decisions that OpenCode can no longer take, and makes them the next prompt."""
        journal, asks, owner = self._journal, self._asks, self._owner
        if not owner.active.lost:
            await journal.write([ev.WarningEvent(journal.scope, now(), "server_restarted", _RESTARTED)])
        await owner.change(partial(transitions.lose, asks=tuple(asks.open)))

        async def settle_when_decided(request_id: str) -> None:
            await asks.decision(request_id)
            await asyncio.shield(asks.settle([request_id]))

        await together(map(settle_when_decided, list(asks.open)))
        with suppress(Exception):  # if the server stays away, the attempt that follows reports it
            await retry(
                self._reach_server, when=lambda _: True, pauses=backoff(0.1, 1), within=_RETURN_WITHIN
            )
        steps, spent = await self._services.ledger.spent_on(self._run)
        await owner.change(partial(transitions.resume, since=journal.last, steps=steps, spent=spent))
        journal.turn_over()
        return True

    async def _reach_server(self) -> None:
        place = await self._services.host.place(self._run.actor)
        await place.server.wait_until_up()

    async def _abandon(self) -> None:
        """Leaves a turn that we cannot follow. It may go on spending, so it must be stopped and billed."""
        active, session = self._owner.active, self._owner.thread.session
        if not (active.prompt_id and session):
            return
        await self._owner.change(lambda thread: evolve(thread, adrift=True))
        await late_spend.note(self._services, Unbilled(self._run.key, session, active.prompt_id))
        if self._turn.server and self._turn.session_id:
            with suppress(ServerError, TimeoutError):  # then it is stopped when the server is back
                async with asyncio.timeout(2):
                    await late_spend.stop(self._turn.server.session(self._turn.session_id))

    def _ending(self, status: Status, failure: Failure | None = None) -> ev.Result:
        """Returns a result for a turn that OpenCode did not end."""
        journal = self._journal
        usage = UNKNOWN if journal.begun else NO_USAGE
        return ev.Result(journal.scope, now(), status, journal.output, usage, error=failure)


def _calls_model_again(event: ev.Event) -> bool:
    """Tells whether another model call is certain. Only then does a spent quota stop a turn."""
    if isinstance(event, ev.AssistantMessage):
        return bool(event.subagent_task_id) or any(type(block) is ToolUseBlock for block in event.blocks)
    return isinstance(event, ev.StepStarted)
