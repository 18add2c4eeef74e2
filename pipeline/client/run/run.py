"""One turn, from its prompt to its one `result`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from attrs import evolve
from reactivex import Observable

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.options import spoken
from opencode_rx.client.run.handlers import Answering, Handlers
from opencode_rx.client.run.limits import Watch
from opencode_rx.client.run.project import Project
from opencode_rx.client.run.redact import described, redactor_for
from opencode_rx.client.run.requests import STOP_WITHIN, Driver, Request
from opencode_rx.client.run.transcript import Transcript
from opencode_rx.client.run.turn_filter import Floor
from opencode_rx.errors import Error, ServerError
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
    WarningEvent,
)
from opencode_rx.protocol.control import Halt
from opencode_rx.protocol.tracker.turn import NO_ANSWER, STRANDED
from opencode_rx.rx.bridge import observe

_UNCONFIRMED = "The server did not confirm the stop, so the turn may still be at work there."
_UNWATCHED = "A background subagent is still at work, and this run's limits end with its result."
_UNEXPLAINED = NO_ANSWER.message, STRANDED.message  # how a turn ends that 1.x aborted without a word


class Run:
    """Already under way. Iterate it or await it, at any time and as often as you like."""

    def __init__(
        self, project: Project, request: Request, handlers: Handlers, on_done: Callable[["Run"], None]
    ) -> None:
        self._handlers = handlers
        self._transcript = Transcript()
        self._redactor = redactor_for(self._transcript.add, project.projects.secrets, request.options.mcp)
        self._floor = Floor(self._begin)
        self._driver = Driver(project, request, self._floor)
        self._answering: Answering | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._limit: Failure | None = None  # the one that was reached
        self._watch = Watch(request.options, self._stop) if request.options.limited else None
        self._task = asyncio.create_task(self._driver.drive(self._on_event, self._fail))
        self._task.add_done_callback(lambda _: on_done(self))

    @property
    def session_id(self) -> str | None:
        """None until a new session is made."""
        return self._driver.session

    @property
    def events(self) -> Observable[Event]:
        return observe(self._transcript.batches, waits=True)

    async def __aiter__(self) -> AsyncIterator[Event]:
        async for batch in self._transcript.batches():
            for event in batch:
                yield event

    @property
    def messages(self) -> list[AssistantMessage]:
        """The finished messages so far, subagents' included."""
        return [event for event in self._transcript.events if isinstance(event, AssistantMessage)]

    def __await__(self) -> Generator[Any, None, Result]:
        return self._result().__await__()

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

    async def steer(self, text: str) -> None:
        """Adds a message to the turn. The model gets it after the step that it is on."""
        spoken(text, "A message")
        await self._driver.begun.wait()
        if self._transcript.closed or self._stopping:
            raise Error("The turn has ended, so it cannot be steered. Start another run on its session.")
        await self._driver.steer(text)

    async def abort(self) -> None:
        """Stops the server's work, and returns once the run has its result."""
        self._stop(None)
        await asyncio.wait([self._task])

    async def detach(self) -> None:
        """Stops following and answering. The turn goes on at the server, and this run gets no result."""
        self._finish()
        await asyncio.wait([self._task])

    async def close(self) -> None:
        self._end("failed", Failure("closed", "The connection was closed before the turn had ended."))
        await asyncio.wait([self._task])

    def _stop(self, limit: Failure | None) -> None:
        if self._stopping or self._transcript.closed:
            return
        self._limit = limit
        if self._floor.taken or self._driver.request.skip:
            self._stopping = asyncio.create_task(self._stop_work())
        else:  # nothing was sent
            self._end("aborted", limit)

    async def _stop_work(self) -> None:
        driver = self._driver
        try:
            async with asyncio.timeout(STOP_WITHIN):
                if driver.request.skip:
                    await driver.holding.wait()
                    driver.strays = not driver.begun.is_set()  # all there is to stop is what would wake it
                while not (driver.strays or self._transcript.closed):
                    await driver.begun.wait()  # an abort that overtakes the prompt is lost
                    heard = any(isinstance(event, Delta | ToolUse) for event in self._transcript.events)
                    await driver.abort(cold=not heard)
                    await asyncio.wait([self._task], timeout=2)
        except TimeoutError:
            if self._floor.taken:
                self._add(WarningEvent(self._scope(), None, "stop_unconfirmed", _UNCONFIRMED))
        self._end("aborted", self._limit)

    def _on_event(self, event: Event) -> None:
        if not self._floor.taken:
            self._floor.see(event)
        elif isinstance(event, Delta):
            self._add(event)
            if self._watch:
                self._watch.see(event)
            return
        else:
            self._on_ours(event)
        if isinstance(event, WarningEvent) and event.kind == "server_gone":
            self._end("failed", Failure(event.kind, event.message))

    def _begin(self, earlier: list[Event]) -> None:
        project, plan, scope = self._driver.project, self._driver.plan, self._scope()
        options = plan.options if plan else self._driver.request.options
        config = {"directory": project.directory, **described(options)}
        self._answering = Answering(project.client, self._handlers, self._tell)
        self._add(
            RunStarted(scope, None, project.client.version, plan.model if plan else options.model, config)
        )
        for kind, message in plan.notices if plan else ():
            self._add(WarningEvent(scope, None, kind, message))
        for event in earlier:
            self._on_event(event)

    def _on_ours(self, event: Event) -> None:
        assert self._answering
        if self._transcript.closed:
            return
        if isinstance(event, Result):
            self._conclude(event)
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

    def _tell(self, event: Event) -> None:
        if self._watch:
            self._watch.see(event)
        self._add(event)

    def _conclude(self, result: Result) -> None:
        if self._stopping:
            if result.status == "aborted" or (result.error and result.error.message in _UNEXPLAINED):
                result = evolve(result, status="aborted", error=self._limit)
            self._driver.strays |= bool(result.background)
            result = evolve(result, background=())
        elif self._watch and result.background:
            self._add(WarningEvent(result.scope, result.time, "limits_ended", _UNWATCHED))
        self._add(result)
        self._finish()

    def _add(self, event: Event) -> None:
        self._redactor.add(event)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, RefusedError):
            kind = error.kind
        elif isinstance(error, ServerError):
            kind = "server_error" if error.status else "server_gone"
        else:
            kind = "invalid_option" if isinstance(error, Error) else type(error).__name__
        self._end("failed", Failure(kind, str(error), "runtime" if self._driver.begun.is_set() else "init"))

    def _end(self, status: Status, failure: Failure | None) -> None:
        """Ends the run without the server's word, through the pipeline if the turn has begun."""
        driver = self._driver
        if driver.feed and driver.begun.is_set() and not self._transcript.closed:
            driver.feed.inject(Halt(status, failure, session_id=self.session_id))
        if not self._transcript.closed:
            self._floor.take_nothing()
            if not driver.begun.is_set():  # every result has its `turn_started`
                self._add(TurnStarted(self._scope(), None))
            if failure and status == "failed":
                self._add(ErrorEvent(self._scope(), None, failure.kind, failure.message, failure.phase))
            self._add(Result(self._scope(), None, status, error=failure))
            self._finish()

    def _finish(self) -> None:
        if not self._transcript.closed:
            self._redactor.flush()
            self._transcript.close()
            self._driver.begun.set()
            self._driver.ended.set()
            if self._answering:
                self._answering.close()
            if self._watch:
                self._watch.close()
            self._task.cancel()

    def _scope(self) -> Scope:
        return Scope(self.session_id, self.session_id, None, self._driver.project.url)
