"""One turn, from its prompt to its one `result`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen
from reactivex import Observable

from opencode_rx.errors import Error, ServerError
from opencode_rx.events import (
    Ask,
    AssistantMessage,
    Delta,
    ErrorEvent,
    Event,
    Result,
    RunStarted,
    Settled,
    TurnStarted,
    WarningEvent,
)
from opencode_rx.flow import observe
from opencode_rx.opencode.answering import Answering, Handlers
from opencode_rx.opencode.live.feed import Feed
from opencode_rx.opencode.notes import Halt
from opencode_rx.opencode.options import Options
from opencode_rx.opencode.state.turn import NO_ANSWER
from opencode_rx.opencode.transcript import Transcript
from opencode_rx.operators.standard import standard
from opencode_rx.values import Failure, Scope, Status

if TYPE_CHECKING:
    from opencode_rx.opencode.server import Server

START_WITHIN = 25  # seconds for an idle server to begin on a prompt that it has accepted
STOP_WITHIN = 10  # seconds for an aborted turn to wind down


@frozen
class Request:
    prompt: str | None  # None only follows
    session: str | None
    prompt_id: str | None
    options: Options
    skip: int = 0


class _RefusedError(Error):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Run:
    """Already under way. Iterate it or await it, at any time and as often as you like."""

    def __init__(
        self, server: "Server", request: Request, handlers: Handlers, on_done: Callable[["Run"], None]
    ) -> None:
        self.session_id = request.session
        self._server = server
        self._request = request
        self._handlers = handlers
        self._transcript = Transcript()
        self._feed: Feed | None = None
        self._answering: Answering | None = None
        self._earlier: list[Event] | None = []  # since the last result, while our turn is yet to come
        self._asks: dict[str, Ask] = {}
        self._to_skip: int | None = None  # results before ours; None until we know
        self._at_rest, self._begun = asyncio.Event(), asyncio.Event()
        self._at_rest.set()
        self._aborted = False
        self._task = asyncio.create_task(self._drive())
        self._task.add_done_callback(lambda _: on_done(self))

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

    async def abort(self) -> None:
        """Stops the server's work, and returns once the run has its result."""
        self._aborted = True
        if self._earlier is None and self.session_id:
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_WITHIN):
                    await self._stop_work(self.session_id)
        self._end("aborted", None)
        await asyncio.wait([self._task])

    async def _stop_work(self, session: str) -> None:
        await self._begun.wait()  # an abort that overtakes the prompt is lost
        while not self._transcript.closed:
            with suppress(ServerError):
                await self._server.client.abort(session)
            await asyncio.wait([self._task], timeout=2)

    async def detach(self) -> None:
        """Stops following and answering. The turn goes on at the server, and this run gets no result."""
        self._finish()
        await asyncio.wait([self._task])

    async def close(self) -> None:
        self._end("failed", Failure("closed", "The connection was closed before the turn had ended."))
        await asyncio.wait([self._task])

    async def _drive(self) -> None:
        try:
            session, newborn = await self._find_session()
            async with self._server.lock(session):
                await self._follow(session, newborn)
        except Exception as error:
            self._fail(error)

    async def _find_session(self) -> tuple[str, bool]:
        server, session = self._server, self.session_id
        if session is None:
            self.session_id = await server.client.create(self._request.options)
            return self.session_id, True
        if not (info := await server.client.info(session)):
            raise _RefusedError("unknown_session", f"OpenCode at {server.url} has no session {session}.")
        if info.directory and not await server.client.covers(info.directory):
            self._server = server.within(info.directory)
        return session, False

    async def _follow(self, session: str, newborn: bool) -> None:
        request, client = self._request, self._server.client
        sent = (
            await client.prompt_time(session, request.prompt_id)
            if request.prompt_id and not newborn
            else None
        )
        if sent is None and request.prompt is None:
            raise _RefusedError("unknown_prompt", f"Session {session} has no prompt {request.prompt_id}.")
        self._answering = Answering(client, self._handlers, self._transcript.add)
        if sent is not None:
            self._skip(request.skip)
        feed = self._feed = Feed(self._server.link, client, session, 0 if newborn else sent)
        events = feed.frames(newborn=newborn).pipe(standard(request.options.price))
        with events.subscribe(self._on_event, self._fail):
            await feed.joined.wait()
            if sent is None and request.prompt:
                await self._prompt(session, request.prompt)
            await self._await_start(session, feed)
            await asyncio.Future()  # the result cancels this

    async def _prompt(self, session: str, text: str) -> None:
        while not self._at_rest.is_set():
            await self._at_rest.wait()
        self._skip(0)
        try:
            await self._server.client.prompt(session, self._request.prompt_id, text, self._request.options)
        except ServerError as error:
            if error.status is None:  # only the answer may have been lost, and 1.x would run a repeat
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._begun.wait(), STOP_WITHIN)
            if not self._begun.is_set():
                raise

    async def _await_start(self, session: str, feed: Feed) -> None:
        waited = 0
        while not self._begun.is_set():
            if not self._request.skip and waited % 5 == 0:
                feed.expect()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._begun.wait(), 1)
            waited = waited + 1 if self._earlier is None else 0
            if waited >= START_WITHIN and not self._begun.is_set():
                if not await self._is_busy(session):
                    raise _RefusedError(NO_ANSWER.kind, NO_ANSWER.message)
                waited = 0

    async def _is_busy(self, session: str) -> bool:
        client = self._server.client
        family = [session, *(child.id for child in await client.children(session))]
        return not (await client.busy()).isdisjoint(family)

    def _skip(self, results: int) -> None:
        self._to_skip = results
        if not results:
            self._take_the_floor()

    def _take_the_floor(self) -> None:
        """All that follows is ours, and so is what a background subagent has done since the last result."""
        earlier, self._earlier = self._earlier, None
        if earlier is not None:
            request, scope = self._request, self._scope()
            config = {"directory": self._server.directory, "agent": request.options.agent}
            self._transcript.add(RunStarted(scope, None, self._server.version, request.options.model, config))
            for event in (*(ask for ask in self._asks.values() if ask not in earlier), *earlier):
                self._on_event(event)

    def _on_event(self, event: Event) -> None:
        if self._earlier is None and isinstance(event, Delta):
            self._transcript.add(event)
            return
        if isinstance(event, Ask):
            self._asks[event.request_id] = event
        elif isinstance(event, Settled):
            self._asks.pop(event.request_id, None)
        if self._earlier is None:
            self._on_ours(event)
        else:
            self._on_earlier(event, self._earlier)
        if isinstance(event, WarningEvent) and event.kind == "server_gone":
            self._end("failed", Failure(event.kind, event.message))

    def _on_earlier(self, event: Event, earlier: list[Event]) -> None:
        earlier.append(event)
        if isinstance(event, TurnStarted):
            self._at_rest.clear()
        elif isinstance(event, Result):
            earlier.clear()
            self._at_rest.set()
            if self._to_skip:
                self._skip(self._to_skip - 1)

    def _on_ours(self, event: Event) -> None:
        assert self._answering
        if self._aborted and isinstance(event, ErrorEvent) and event.kind == NO_ANSWER.kind:
            return
        if self._aborted and isinstance(event, Result) and event.error and event.error.kind == NO_ANSWER.kind:
            event = evolve(event, status="aborted", error=None)
        self._transcript.add(event)
        if isinstance(event, Ask) and not self._transcript.closed:
            self._answering.offer(event)
        elif isinstance(event, Settled):
            self._answering.withdraw(event.request_id)
        elif isinstance(event, TurnStarted):
            self._begun.set()
        elif isinstance(event, Result):
            self._finish()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, _RefusedError):
            kind = error.kind
        elif isinstance(error, ServerError):
            kind = "server_error" if error.status else "server_gone"
        else:
            kind = "invalid_option" if isinstance(error, Error) else type(error).__name__
        self._end("failed", Failure(kind, str(error), "runtime" if self._begun.is_set() else "init"))

    def _end(self, status: Status, failure: Failure | None) -> None:
        """Ends the run without the server's word, through the pipeline if the turn has begun."""
        if self._feed and self._begun.is_set() and not self._transcript.closed:
            self._feed.inject(Halt(status, failure, session_id=self.session_id))
        if not self._transcript.closed:
            self._earlier, self._asks = self._earlier and [], {}
            self._take_the_floor()
            if failure:
                self._transcript.add(
                    ErrorEvent(self._scope(), None, failure.kind, failure.message, failure.phase)
                )
            self._transcript.add(Result(self._scope(), None, status, error=failure))
            self._finish()

    def _finish(self) -> None:
        self._transcript.close()
        self._begun.set()
        if self._answering:
            self._answering.close()
        self._task.cancel()

    def _scope(self) -> Scope:
        return Scope(self.session_id, self.session_id, None, self._server.url)
