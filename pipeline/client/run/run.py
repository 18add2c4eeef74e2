"""One turn, from its prompt to its one `result`.

A `Driver` makes the requests. The session's events then pass a `TurnFilter`, which keeps out other turns,
and go to `Answering` (asks), to `Limits`, and through redaction into the `Transcript` that callers read.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any, Generic, cast

from attrs import evolve
from reactivex import Observable

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.checks import check_text
from opencode_rx.client.functions.answers import INVALID, OutputError, read_answer
from opencode_rx.client.options import Value
from opencode_rx.client.run import undo
from opencode_rx.client.run.background import STOP_WITHIN, Overseer, abandoned_shells
from opencode_rx.client.run.failures import failure_of
from opencode_rx.client.run.handlers import Answering, Handlers
from opencode_rx.client.run.limits import Limits, SpendLimits
from opencode_rx.client.run.project import Project
from opencode_rx.client.run.redact import described, redactor_for
from opencode_rx.client.run.requests import Driver, Request
from opencode_rx.client.run.transcript import Transcript
from opencode_rx.client.run.turn_filter import TurnFilter
from opencode_rx.client.run.typed_answer import TypedAnswer
from opencode_rx.errors import Error, OptionError, RevertError
from opencode_rx.events.content import Failure, Scope, Status
from opencode_rx.events.types import (
    Ask,
    AssistantMessage,
    Delta,
    ErrorEvent,
    Event,
    Result,
    RunStarted,
    Settled,
    ToolResult,
    ToolUse,
    TurnStarted,
    UserMessage,
    WarningEvent,
)
from opencode_rx.protocol.control import Halt
from opencode_rx.protocol.tracker.turn import NO_ANSWER, STRANDED, is_guess
from opencode_rx.rx.bridge import observe

_UNCONFIRMED = "The server did not confirm the stop, so the turn may still be at work there."
_STILL_AT_WORK = (
    "Work goes on in the background. This run's limits on time end here, "
    "and that work is stopped once it reaches a limit on spend."
)
_UNEXPLAINED = NO_ANSWER.message, STRANDED.message  # how a turn ends that 1.x aborted without a word


class Run(Generic[Value]):
    """A turn that `Server.run` has started. Iterate it or await it, at any time and any number of times.

    ```python
    run = server.run("Fix the failing test")
    async for event in run:
        print(event.type)
    result = await run
    ```
    """

    def __init__(
        self, project: Project, request: Request, handlers: Handlers, on_done: Callable[["Run"], None]
    ) -> None:
        options = request.options
        self._transcript = Transcript()
        self._redactor = redactor_for(self._transcript.add, project.projects.secrets, options.mcp)
        self._turns = TurnFilter(self._begin)
        self._driver = Driver(project, request, self._turns)
        self._handlers = handlers
        self._answering: Answering | None = None
        self._limits = Limits(options, self._stop) if options.limits_time or options.limits_spend else None
        self._typed = TypedAnswer(options.output_type) if options.output_type else None
        self._overseer: Overseer | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._ending: tuple[Status, Failure | None] = "aborted", None  # what a stopped turn ends as
        self._task = asyncio.create_task(self._driver.drive(self._on_event, self._fail))
        self._task.add_done_callback(lambda _: on_done(self))

    @property
    def session_id(self) -> str | None:
        """The run's session. It is None until a new session has been made."""
        return self._driver.session or None

    @property
    def events(self) -> Observable[Event]:
        """The run's events as an observable. Each subscriber gets them from the start."""
        return observe(self._transcript.batches, waits=True)

    @property
    def messages(self) -> list[AssistantMessage]:
        """The finished messages so far, including those of subagents."""
        return [event for event in self._transcript.events if isinstance(event, AssistantMessage)]

    async def __aiter__(self) -> AsyncIterator[Event]:
        """Yields the run's events from the start. Leaving the loop does not stop the turn."""
        async for batch in self._transcript.batches():
            for event in batch:
                yield event

    def __await__(self) -> Generator[Any, None, Result]:
        """Waits for the result. Cancelling the wait aborts the turn."""
        return self._result().__await__()

    async def value(self) -> Value:
        """Waits for the run, and returns its answer as the `output_type`. Or raises `OutputError`."""
        shape = self._driver.request.options.output_type
        if shape is None:
            raise OptionError("Only a run that was given an output_type has a value.")
        result = await self
        if result.status != "completed":
            raise OutputError(result)
        return cast(Value, read_answer(result.output, shape))

    async def steer(self, text: str) -> None:
        """Adds a message to the turn. The model gets it after the step that it is on."""
        check_text(text, "A message")
        await self._driver.begun.wait()
        if self._transcript.closed or self._stopping:
            raise Error("The turn has ended, so it cannot be steered. Start another run on its session.")
        await self._driver.steer(text)

    async def abort(self) -> None:
        """Stops the server's work, in the background too, and returns once the run has its result."""
        self._stop(None)
        await asyncio.wait([self._task])

    async def revert(self, *, overwrite: bool = False) -> None:
        """Puts the files and the conversation back to how they were before this run, which has ended.

        It raises `RevertError`, and changes nothing, if the project is not in git, if someone has since
        edited one of the run's files, or if the session has later turns. With `overwrite`, such edits and
        turns are undone too.
        """
        if not self._transcript.closed:
            raise RevertError("This run is still under way. Await it or abort it first.")
        project, session = self._driver.project, self.session_id
        messages = [event for event in self._transcript.events if isinstance(event, UserMessage)]
        own = [message for message in messages if message.session_id == session]
        prompts = [message.message_id for message in own if not message.synthetic]
        prompts = prompts or [message.message_id for message in own]  # a turn that background work began
        if session and prompts:  # else the run sent nothing
            async with project.projects.lock(session):
                await undo.revert(
                    project.client, session, prompts[0], overwrite=overwrite, own_prompts=prompts
                )

    async def detach(self) -> None:
        """Stops following and answering. The turn goes on at the server, and this run gets no result."""
        self._finish()
        await asyncio.wait([self._task])

    async def close(self) -> None:
        """Fails the run because its connection closes. The turn goes on at the server."""
        self._end("failed", Failure("closed", "The connection was closed before the turn had ended."))
        await asyncio.wait([self._task])

    async def _result(self) -> Result:
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            await self.abort()
            raise
        match self._transcript.events:
            case [*_, Result() as result]:
                return result
        raise Error("This run was detached, so it has no result.")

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
            self._end("failed", Failure(event.kind, event.message))

    def _begin(self, earlier: list[Event]) -> None:
        """Opens the run's events, once it is clear which turn is its own."""
        project, plan = self._driver.project, self._driver.plan
        options = plan.options if plan else self._driver.request.options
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
        if self._transcript.closed:
            return
        if self._driver.functions:
            event = self._driver.functions.see(event)
        if isinstance(event, Result):
            self._on_result(event)
        elif isinstance(event, TurnStarted) and self._is_correcting:
            self._driver.begun.set()
        elif isinstance(event, Ask):
            self._answering.offer(event)
        elif isinstance(event, Settled):
            self._answering.withdraw(event)
        elif not (self._stopping and isinstance(event, ErrorEvent) and event.message in _UNEXPLAINED):
            self._tell(event)
            if isinstance(event, ToolUse | ToolResult):
                self._answering.follow(event)
            elif isinstance(event, TurnStarted):
                self._driver.begun.set()

    def _on_result(self, result: Result) -> None:
        """Ends the run, unless a wrong typed answer goes back to the model."""
        typed = self._typed
        if typed is None:
            self._conclude(result)
            return
        result = typed.check(result)
        used_up = self._limits and self._limits.spend.used_up()
        correction = None if self._stopping or used_up else typed.correction(result)
        if correction:
            self._driver.follow_up(correction)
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
        return Scope(self.session_id, self.session_id, None, self._driver.project.url)

    # Stopping the turn

    def _give_up(self, failure: Failure) -> None:
        self._stop(failure, "failed")

    def _stop(self, reason: Failure | None, status: Status = "aborted") -> None:
        if self._stopping or self._transcript.closed:
            return
        self._ending = status, reason
        if self._turns.is_open or self._driver.request.skip:
            self._stopping = asyncio.create_task(self._stop_work())
        else:  # nothing was sent
            self._end(*self._ending)

    async def _stop_work(self) -> None:
        driver = self._driver
        try:
            async with asyncio.timeout(STOP_WITHIN):
                await driver.holding.wait()
                while not (driver.only_in_background or self._transcript.closed):
                    await driver.begun.wait()  # an abort that overtakes the prompt is lost
                    heard = any(isinstance(event, Delta | ToolUse) for event in self._transcript.events)
                    await driver.abort(cold=not heard)
                    await asyncio.wait([self._task], timeout=2)
        except TimeoutError:
            if self._turns.is_open:
                self._warn("stop_unconfirmed", _UNCONFIRMED)
        if driver.session and driver.only_in_background and not self._transcript.closed:
            driver.to_stop[driver.session] = True
        self._end(*self._ending)

    # Ending the run

    def _conclude(self, result: Result) -> None:
        """Ends the run with the result of its turn."""
        assert self.session_id
        if self._stopping:
            self._driver.to_stop.setdefault(self.session_id, bool(result.background))
            result = self._as_stopped(result)
        else:
            self._driver.to_stop |= dict.fromkeys(abandoned_shells(self._transcript.events), False)
            if self._limits and result.background:
                self._warn("limits_ended", _STILL_AT_WORK)
        self._add(result)
        self._finish()
        if self._limits and result.background and not is_guess(result.error):
            self._keep_limits(self.session_id, self._limits.spend)

    def _keep_limits(self, session: str, limits: SpendLimits) -> None:
        """Holds the work that the turn has left in the background to the run's limits on spend."""
        driver = self._driver
        if limits.used_up():
            driver.to_stop[session] = True
        elif driver.request.options.limits_spend:
            self._overseer = Overseer(driver.project, session, limits, driver.stream.pop_all())

    def _as_stopped(self, result: Result) -> Result:
        """Returns the result of a turn that we stopped. One that ended by itself first keeps its status."""
        status, reason = self._ending
        if result.status == "aborted" or (result.error and result.error.message in _UNEXPLAINED):
            result = evolve(result, status=status, error=reason)
            if reason and status == "failed":
                self._add(ErrorEvent(result.scope, result.time, reason.kind, reason.message, reason.phase))
        return evolve(result, background=())

    def _fail(self, error: Exception) -> None:
        """Ends the run because a request, its guard or its pipeline has raised `error`."""
        status = error.status if isinstance(error, RefusedError) else "failed"
        self._end(status, failure_of(error, begun=self._driver.begun.is_set() or self._is_correcting))

    def _end(self, status: Status, failure: Failure | None) -> None:
        """Ends the run without the server's word. If the turn has begun, the pipeline closes what is open."""
        driver = self._driver
        if driver.subscription and driver.begun.is_set() and not self._transcript.closed:
            driver.subscription.inject(Halt(status, failure, session_id=self.session_id))
        if self._transcript.closed:
            return
        self._turns.open_empty()
        if not (driver.begun.is_set() or self._is_correcting):  # every result has its `turn_started`
            self._add(TurnStarted(self._scope(), None, directory=driver.project.directory))
        if failure and status == "failed":
            self._add(ErrorEvent(self._scope(), None, failure.kind, failure.message, failure.phase))
        result = Result(self._scope(), None, status, error=failure)
        self._add(self._typed.with_earlier(result) if self._typed else result)
        self._finish()

    def _finish(self) -> None:
        if self._transcript.closed:
            return
        self._redactor.flush()
        self._transcript.close()
        self._driver.begun.set()
        self._driver.ended.set()
        if self._answering:
            self._answering.close()
        if self._limits:
            self._limits.close()
        self._task.cancel()
