"""What happens in a run, from its prompt to its one `result`.

A `Driver` makes the requests. The session's events then pass a `TurnFilter`, which keeps out other turns,
and go to `Answering` (asks), to `Limits`, and through redaction into the `EventList` that callers read.
"""

import asyncio

from attrs import evolve

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.functions.answers import INVALID
from opencode_rx.client.run.background import STOP_WITHIN, Overseer, abandoned_shells
from opencode_rx.client.run.event_list import EventList
from opencode_rx.client.run.failures import failure_of
from opencode_rx.client.run.handlers import Answering, Handlers
from opencode_rx.client.run.limits import Limits, SpendLimits
from opencode_rx.client.run.project import Project
from opencode_rx.client.run.redact import described, redactor_for
from opencode_rx.client.run.requests import Driver, RunRequest
from opencode_rx.client.run.turn_filter import TurnFilter
from opencode_rx.client.run.typed_answer import TypedAnswer
from opencode_rx.events.content import Failure, Scope, Status
from opencode_rx.events.types import (
    Ask,
    Delta,
    ErrorEvent,
    Event,
    Result,
    RunStarted,
    Settled,
    ToolResult,
    ToolUse,
    TurnStarted,
    WarningEvent,
)
from opencode_rx.protocol.control import Halt
from opencode_rx.protocol.tracker.turn import NO_ANSWER, STRANDED, is_guess

_UNCONFIRMED = "The server did not confirm the stop, so the turn may still be at work there."
_STILL_AT_WORK = (
    "Work goes on in the background. This run's limits on time end here, "
    "and that work is stopped once it reaches a limit on spend."
)


class RunLifecycle:
    """Takes a run's events as they come, stops its turn when it must, and sees that it gets one result."""

    def __init__(self, project: Project, request: RunRequest, handlers: Handlers) -> None:
        options = request.options
        self.output = EventList()
        self._redactor = redactor_for(self.output.add, project.projects.secrets, options.mcp)
        self._turns = TurnFilter(self._begin)
        self.driver = Driver(project, request, self._turns)
        self._handlers = handlers
        self._answering: Answering | None = None
        self._limits = Limits(options, self.stop) if options.limits_time or options.limits_spend else None
        self._typed = TypedAnswer(options.output_type) if options.output_type else None
        self._overseer: Overseer | None = None
        self.stopping: asyncio.Task[None] | None = None
        self._ending: tuple[Status, Failure | None] = "aborted", None  # what a stopped turn ends as
        self.task = asyncio.create_task(self.driver.drive(self._on_event, self._fail))

    @property
    def session_id(self) -> str | None:
        return self.driver.session or None

    # The way of an event

    def _on_event(self, event: Event) -> None:
        if self._overseer:
            self._overseer.see(event)
            return
        if not self._turns.is_open:
            self._turns.see(event)
        elif isinstance(event, Delta):  # most events are deltas, so they take the shortest way
            self._tell(event)
            return
        else:
            self._on_own_event(event)
        if isinstance(event, WarningEvent) and event.kind == "server_gone":
            self.end("failed", Failure(event.kind, event.message))

    def _begin(self, earlier: list[Event]) -> None:
        """Opens the run's events, once it is clear which turn is its own."""
        project, plan = self.driver.project, self.driver.plan
        options = plan.options if plan else self.driver.request.options
        model = plan.model if plan else options.model
        config = {"directory": project.directory, **described(options)}
        self._answering = Answering(project.client, self._handlers, self._tell, self._give_up)
        self._add(RunStarted(self._scope(), None, project.client.version, model, config))
        for notice in plan.notices if plan else ():
            self._warn(notice.kind, notice.message)
        for event in earlier:
            self._on_event(event)

    def _on_own_event(self, event: Event) -> None:
        assert self._answering
        if self.output.closed:
            return
        if self.driver.functions:
            event = self.driver.functions.see(event)
        if isinstance(event, Result):
            self._on_result(event)
        elif isinstance(event, TurnStarted) and self._is_correcting:
            self.driver.begun.set()
        elif isinstance(event, Ask):
            self._answering.offer(event)
        elif isinstance(event, Settled):
            self._answering.withdraw(event)
        elif not (self.stopping and isinstance(event, ErrorEvent) and _only_went_idle(event)):
            self._tell(event)
            if isinstance(event, ToolUse | ToolResult):
                self._answering.follow(event)
            elif isinstance(event, TurnStarted):
                self.driver.begun.set()

    def _on_result(self, result: Result) -> None:
        """Ends the run, unless a wrong typed answer goes back to the model."""
        typed = self._typed
        if typed is None:
            self._conclude(result)
            return
        result = typed.check(result)
        used_up = self._limits and self._limits.spend.used_up()
        correction = None if self.stopping or used_up else typed.correction(result)
        if correction:
            self.driver.follow_up(correction)
            return
        result = typed.with_earlier(result)
        if result.error and result.error.kind == INVALID:
            self._add(
                ErrorEvent(result.scope, result.time, INVALID, result.error.message, turn_id=result.turn_id)
            )
        self._conclude(result)

    @property
    def _is_correcting(self) -> bool:
        """Whether the run's first turn is over, and its answer has gone back to the model."""
        return bool(self._typed and self._typed.earlier)

    def _tell(self, event: Event) -> None:
        self._add(event)
        if self._limits:
            self._limits.see(event)

    def _add(self, event: Event) -> None:
        self._redactor.add(event)

    def _warn(self, kind: str, message: str) -> None:
        self._add(WarningEvent(self._scope(), None, kind, message))

    def _scope(self) -> Scope:
        return Scope(self.session_id, self.session_id, None, self.driver.project.url)

    # Stopping the turn

    def _give_up(self, failure: Failure) -> None:
        self.stop(failure, "failed")

    def stop(self, reason: Failure | None, status: Status = "aborted") -> None:
        """Begins to stop the server's work. The run then ends with this `status` and `reason`."""
        if self.stopping or self.output.closed:
            return
        self._ending = status, reason
        if self._turns.is_open or self.driver.request.skip:
            self.stopping = asyncio.create_task(self._stop_work())
        else:  # nothing was sent
            self.end(*self._ending)

    async def _stop_work(self) -> None:
        driver = self.driver
        try:
            async with asyncio.timeout(STOP_WITHIN):
                await driver.holding.wait()
                while not (driver.only_in_background or self.output.closed):
                    await driver.begun.wait()  # an abort that overtakes the prompt is lost
                    heard = any(isinstance(event, Delta | ToolUse) for event in self.output.events)
                    await driver.abort(cold=not heard)
                    await asyncio.wait([self.task], timeout=2)
        except TimeoutError:
            if self._turns.is_open:
                self._warn("stop_unconfirmed", _UNCONFIRMED)
        if driver.session and driver.only_in_background and not self.output.closed:
            driver.to_stop[driver.session] = True
        self.end(*self._ending)

    # Ending the run

    def _conclude(self, result: Result) -> None:
        """Ends the run with the result of its turn."""
        assert self.session_id
        if self.stopping:
            self.driver.to_stop.setdefault(self.session_id, bool(result.background))
            result = self._as_stopped(result)
        else:
            self.driver.to_stop |= dict.fromkeys(abandoned_shells(self.output.events), False)
            if self._limits and result.background:
                self._warn("limits_ended", _STILL_AT_WORK)
        self._add(result)
        self.finish()
        if self._limits and result.background and not is_guess(result.error):
            self._keep_limits(self.session_id, self._limits.spend)

    def _keep_limits(self, session: str, limits: SpendLimits) -> None:
        """Holds the work that the turn has left in the background to the run's limits on spend."""
        driver = self.driver
        if limits.used_up():
            driver.to_stop[session] = True
        elif driver.request.options.limits_spend:
            self._overseer = Overseer(driver.project, session, limits, driver.stream.pop_all())

    def _as_stopped(self, result: Result) -> Result:
        """Returns the result of a turn that we stopped. One that ended by itself first keeps its status."""
        status, reason = self._ending
        if result.status == "aborted" or (result.error and _only_went_idle(result.error)):
            result = evolve(result, status=status, error=reason)
            if reason and status == "failed":
                self._add(ErrorEvent(result.scope, result.time, reason.kind, reason.message, reason.phase))
        return evolve(result, background=())

    def _fail(self, error: Exception) -> None:
        """Ends the run because a request, its guard or its pipeline has raised `error`."""
        status = error.status if isinstance(error, RefusedError) else "failed"
        self.end(status, failure_of(error, begun=self.driver.begun.is_set() or self._is_correcting))

    def end(self, status: Status, failure: Failure | None) -> None:
        """Ends the run without the server's word. If the turn has begun, the pipeline closes what is open."""
        driver = self.driver
        if driver.subscription and driver.begun.is_set() and not self.output.closed:
            driver.subscription.inject(Halt(status, failure, session_id=self.session_id))
        if self.output.closed:
            return
        self._turns.open_empty()
        if not (driver.begun.is_set() or self._is_correcting):  # every result has its `turn_started`
            self._add(TurnStarted(self._scope(), None, directory=driver.project.directory))
        if failure and status == "failed":
            self._add(ErrorEvent(self._scope(), None, failure.kind, failure.message, failure.phase))
        result = Result(self._scope(), None, status, error=failure)
        self._add(self._typed.with_earlier(result) if self._typed else result)
        self.finish()

    def finish(self) -> None:
        """Closes the run's events, with or without a result, and lets go of its session."""
        if self.output.closed:
            return
        self._redactor.flush()
        self.output.close()
        self.driver.begun.set()
        self.driver.ended.set()
        if self._answering:
            self._answering.close()
        if self._limits:
            self._limits.close()
        self.task.cancel()


def _only_went_idle(error: Failure | ErrorEvent) -> bool:
    """Tells whether a turn failed only in that it went idle unfinished. So does one that 1.x has aborted."""
    return Failure(error.kind, error.message) in (NO_ANSWER, STRANDED)
