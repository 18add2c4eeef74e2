"""One run, from its start or from wherever an earlier owner left it, to its result."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from attrs import evolve

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.run.run import Run
from opencode_rx.engine.approvals.track import Asks
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.cluster.worker import log
from opencode_rx.engine.context import Setup
from opencode_rx.engine.host import Turn
from opencode_rx.engine.state import thread as queue
from opencode_rx.engine.state.records import RunRecord, Stop, now
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.turn.start import Opening
from opencode_rx.engine.types import Allowance
from opencode_rx.errors import OptionError, ServerError, StoreError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Failure, Status, ToolUseBlock
from opencode_rx.events.deltas import merged
from opencode_rx.events.usage import NO_USAGE, UNKNOWN
from opencode_rx.rx.bridge import BUFFER_LIMIT, Buffer, Pace

T = TypeVar("T")

_PATIENCE = 60  # seconds for OpenCode to come back, once the decisions that it waited for are in
_RESTARTED = "OpenCode was lost while the turn waited for a person. The turn goes on from their decision."
_STOPS = {
    "quota_exceeded": Failure("quota_exceeded", "The quota was spent in mid-turn."),
    "unpriced": Failure("unpriced", "The model has no price, so a quota in dollars cannot be kept."),
    "timeout": Failure("timeout", "The run took longer than its time limit."),
}


async def _race(work: Awaitable[T], rival: Coroutine[Any, Any, object]) -> T | None:
    """What `work` returns, or None if `rival` ends first. The loser is cancelled."""
    ours, theirs = asyncio.ensure_future(work), asyncio.create_task(rival)
    try:
        await asyncio.wait([ours, theirs], return_when=asyncio.FIRST_COMPLETED)
    finally:
        ours.cancel()
        theirs.cancel()
        await asyncio.gather(ours, theirs, return_exceptions=True)
    if not ours.cancelled():
        return ours.result()
    theirs.result()
    return None


def _failure(error: Exception) -> Failure:
    if isinstance(error, RefusedError):
        return Failure(error.kind, str(error), "init")
    if isinstance(error, OptionError | ServerError):
        kind = "invalid_option" if isinstance(error, OptionError) else "server_error"
        return Failure(kind, str(error), "init")
    log.error("A run failed.", exc_info=error)
    return Failure("internal", "The engine failed. The application's log has the cause.")


def _lost(result: ev.Result) -> bool:
    """Whether the turn ended because we could not reach it."""
    return bool(result.error and (result.error.kind == "server_gone" or result.error.phase == "init"))


def _explained(result: ev.Result, stop: Stop | None) -> ev.Result:
    if result.status == "aborted" and stop in _STOPS:
        return evolve(result, error=_STOPS[stop])
    if stop == "unpriced":  # even a turn that got to its end: the quota would never run out
        return evolve(result, status="failed", error=result.error or _STOPS[stop])
    return result


def _calls_again(event: ev.Event) -> bool:
    """Whether another model call is certain. A spent quota stops a turn there, sparing a final answer."""
    if isinstance(event, ev.AssistantMessage):
        return bool(event.subagent_task_id) or any(type(block) is ToolUseBlock for block in event.blocks)
    return isinstance(event, ev.StepStarted)


class Job:
    def __init__(
        self,
        setup: Setup,
        owner: Owner,
        run: RunRecord,
        turn: Turn,
        journal: Journal,
        notify: Callable[[ev.Ask], object],
    ) -> None:
        self._setup, self._owner, self._run, self._turn, self._journal = setup, owner, run, turn, journal
        self._notify = notify
        self._asks = Asks(setup, owner, turn, journal)

    async def work(self) -> ev.Result:
        """Logs all of the run but its result, which it returns."""
        journal, asks = self._journal, self._asks
        await journal.write(await asks.close(self._owner.active.resumes))
        for ask in asks.open.values():
            self._notify(ask)  # the last owner may have died before it told anyone
        result = await self._attempt()
        while _lost(result) and asks.open:
            await journal.tie_up("failed")
            resumed = await _race(self._resume(), self._owner.stopped())
            result = await self._attempt() if resumed else self._ending("aborted")
        await journal.write(await asks.close(asks.open))
        cut = not result.background and await journal.tie_up(result.status)
        await self._owner.confirm()  # a process that only paused settles nothing
        cut = cut or bool(self._owner.active.resumes) or (_lost(result) and journal.begun)
        usage = evolve(journal.usage, complete=False) if cut or not result.usage.complete else journal.usage
        return _explained(evolve(result, usage=usage), self._owner.active.stop)

    async def _attempt(self) -> ev.Result:
        """One prompt's turn. Only the loss of the store, or of the thread, raises."""
        opening = Opening(self._setup, self._owner, self._turn, self._journal, self._asks)
        try:
            with opening.held:
                result = await self._run_turn(opening)
        except StoreError:
            raise
        except Exception as error:
            result = self._ending("failed", _failure(error))
        if self._owner.active.prompt_id and (
            _lost(result) or (result.error and result.error.kind == "internal")
        ):
            await self._abandon()
        return result

    async def _run_turn(self, opening: Opening) -> ev.Result:
        active = self._owner.active
        if active.prompt_id:  # OpenCode may have the turn: even to stop it, we must join it
            return await self._follow((await opening.plan())(), opening.timeout, joining=True)
        start = None if active.stop else await _race(opening.plan(), self._owner.stopped())
        return (
            await self._follow(start(), opening.timeout, joining=False) if start else self._ending("aborted")
        )

    async def _follow(self, run: Run, timeout: float | None, *, joining: bool) -> ev.Result:
        async def obey() -> None:
            await self._await_stop(timeout)
            if joining:
                await anext(aiter(run))
            await run.abort()
            await asyncio.Future()

        buffer: Buffer[ev.Event] = Buffer(BUFFER_LIMIT)
        try:
            with run.events.subscribe(buffer.put, buffer.close, buffer.close, scheduler=Pace(buffer)):
                return cast(ev.Result, await _race(self._pump(buffer), obey()))
        finally:
            await run.detach()

    async def _await_stop(self, timeout: float | None) -> None:
        """A `Run` counts its time from its own start, which after a takeover is not the turn's."""
        began = self._owner.active.began
        try:
            async with asyncio.timeout(timeout + (began - now()) / 1000 if timeout and began else None):
                await self._owner.stopped()
        except TimeoutError:
            await self._owner.change(partial(queue.stop, run_id=self._run.id, why="timeout"))

    async def _pump(self, buffer: Buffer[ev.Event]) -> ev.Result:
        while batch := await buffer.take():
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
        match event:
            case ev.RunStarted() if not self._journal.started:  # its own config has the system prompt
                return [evolve(event, config={"run_id": self._run.id, "thread_id": self._run.thread_id})]
            case ev.RunStarted() | ev.Result():
                return []
            case ev.ErrorEvent(kind="server_gone") | ev.ErrorEvent(phase="init"):
                return []  # the run may yet go on; if it does not, the error is logged with its result
            case ev.TurnStarted() if self._owner.active.resumes and not event.subagent_task_id:
                return []
            case ev.Title() if not event.subagent_task_id:
                if event.title == self._owner.thread.title or self._run.id != self._owner.thread.history[0]:
                    return []
                await self._owner.change(partial(queue.entitle, message=self._run.message, title=event.title))
            case ev.UsageEvent():
                await self._setup.ledger.record(self._run, event)
                if event.usage.tokens and event.usage.cost_usd is None:
                    await self._stop_if("unpriced", lambda each: each.quota.cost_usd is not None)
            case _ if _calls_again(event):
                await self._stop_if("quota_exceeded", lambda each: each.exhausted)
        return await self._asks.see(event)

    async def _stop_if(self, why: Stop, test: Callable[[Allowance], bool]) -> None:
        if any(map(test, await self._setup.ledger.allowances(self._run.actor))):
            await self._owner.change(partial(queue.stop, run_id=self._run.id, why=why))

    async def _resume(self) -> bool:
        """Waits for the decisions that OpenCode can no longer take, and makes them the next prompt."""
        warning = ev.WarningEvent(self._journal.scope, now(), "server_restarted", _RESTARTED)
        await self._journal.write(self._journal.fresh([warning]))
        lost = tuple(self._asks.open)
        for request_id in lost:
            await self._asks.decision(request_id)
        await self._await_server()
        await self._owner.change(partial(queue.resume, lost=lost, since=self._journal.last))
        self._journal.turn_over()
        await self._journal.write(await self._asks.close(lost))
        return True

    async def _await_server(self) -> None:
        for _ in range(_PATIENCE):
            with suppress(Exception):  # if it lasts, the attempt that follows reports it
                server = (await self._setup.host.place(self._run.actor)).server
                await server.busy()
                return
            await asyncio.sleep(1)

    async def _abandon(self) -> None:
        """A turn that nobody follows would go on spending."""
        await self._owner.change(lambda thread: evolve(thread, adrift=True))
        if (server := self._turn.server) and (session := self._turn.session_id):
            with suppress(ServerError, TimeoutError):  # else the thread's next run stops it
                async with asyncio.timeout(2):
                    if session in await server.busy():
                        await server.session(session).abort()

    def _ending(self, status: Status, failure: Failure | None = None) -> ev.Result:
        journal = self._journal
        usage = UNKNOWN if journal.begun else NO_USAGE
        return ev.Result(journal.scope, now(), status, journal.output, usage, error=failure)
