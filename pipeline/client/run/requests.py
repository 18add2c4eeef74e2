"""The requests of one run: the checks, its session, the prompt, and stopping the work."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

from attrs import field, frozen

from opencode_rx.client.api.catalog import LOAD_WITHIN
from opencode_rx.client.api.plan import Plan, RefusedError
from opencode_rx.client.live.cursors import Position
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.client.options import Options, checked, text
from opencode_rx.client.run.project import Project
from opencode_rx.client.run.turn_filter import Floor
from opencode_rx.errors import Error, ServerError
from opencode_rx.events.types import Event
from opencode_rx.operators.standard import standard
from opencode_rx.protocol.tracker.turn import NO_ANSWER

START_WITHIN = 25  # seconds for an idle server to begin on a prompt that it has accepted
STOP_WITHIN = 15  # seconds for an aborted turn to wind down

T = TypeVar("T")
Guard = Callable[[], Awaitable[object]]


@frozen
class Request:
    prompt: str | None  # None only follows
    session: str | None = text()
    prompt_id: str | None = checked("one from new_prompt_id()", lambda id: str(id).startswith("msg_"))
    options: Options = field(factory=Options)
    skip: int = checked("a whole number, 0 or more", lambda skip: type(skip) is int and skip >= 0, 0)
    guard: Guard | None = checked("an async function", callable)  # noqa: RUF009


class Driver:
    def __init__(self, project: Project, request: Request, floor: Floor) -> None:
        self.project = project
        self.request = request
        self.session = request.session
        self.plan: Plan | None = None
        self.feed: Subscription | None = None
        self.holding = asyncio.Event()  # the session's lock
        self.begun, self.ended = asyncio.Event(), asyncio.Event()
        self.strays = False  # whether background subagents are to be stopped before the session is let go
        self._floor = floor
        self._held = AsyncExitStack()

    async def drive(self, on_event: Callable[[Event], None], on_error: Callable[[Exception], None]) -> None:
        """Runs until the run has ended, which also cancels it."""
        async with self._held:
            try:
                await self._drive(on_event, on_error)
            except Exception as error:
                on_error(error)  # while the pipeline is still there, to close what is open

    async def _drive(self, on_event: Callable[[Event], None], on_error: Callable[[Exception], None]) -> None:
        request, newborn = self.request, self.session is None
        session = self.session = await _patiently(
            self._find(self.session) if self.session else self._create()
        )
        await self._held.enter_async_context(self.project.projects.lock(session))
        self._held.push_async_callback(self._stop_strays, session)
        self.holding.set()
        sent = None if newborn else await self._sent(session)
        since = 0 if newborn else sent
        start = None if since is None else Position(since)
        feed = Subscription(self.project.connection, self.project.client, session, start, gives_up=True)
        self.feed = feed
        events = feed.frames(newborn=newborn).pipe(standard(request.options.price))
        self._held.enter_context(events.subscribe(on_event, on_error))
        await feed.joined.wait()
        if sent is None and request.prompt:
            await self._prompt(session, request.prompt)
        await self._await_start(session, feed)
        await self.ended.wait()

    async def _create(self) -> str:
        await self._prepare(None)  # first, so that a bad option leaves no session behind
        return "" if self.ended.is_set() else await self.project.client.prompts.create(self.request.options)

    async def _find(self, session: str) -> str:
        if not (info := await self.project.client.info(session)):
            raise RefusedError("unknown_session", f"OpenCode at {self.project.url} has no session {session}.")
        self.project = await self.project.covering(info.directory)
        return session

    async def _sent(self, session: str) -> int | None:
        """When the session took our prompt, if it already has."""
        request = self.request
        sent = (
            await self.project.client.prompt_time(session, request.prompt_id) if request.prompt_id else None
        )
        if sent is not None:
            self._floor.take(after=request.skip)
        elif request.prompt is None:
            raise RefusedError("unknown_prompt", f"Session {session} has no prompt {request.prompt_id}.")
        return sent

    async def _prepare(self, session: str | None) -> Plan:
        planner = self.project.planner
        self.plan = await planner.plan(session, self.request.options)
        await self._held.enter_async_context(self.project.using_mcp(self.request.options.mcp))
        return self.plan

    async def _prompt(self, session: str, text: str) -> None:
        request, client = self.request, self.project.client
        await self._at_rest()  # the rules of a turn that is under way are not ours to change
        plan = self.plan or await _patiently(self._prepare(session))
        await _patiently(self.project.planner.arrange(session, plan))
        await self._at_rest()
        if request.guard:
            await request.guard()
        if self.ended.is_set():
            return
        self._floor.take()
        try:
            await client.prompts.prompt(session, request.prompt_id, text, plan)
        except ServerError as error:
            if error.status is None:  # only the answer may have been lost, and 1.x would run a repeat
                await self._await_begun(STOP_WITHIN)
            if not self.begun.is_set():
                raise

    async def _at_rest(self) -> None:
        while not self._floor.at_rest.is_set():
            await self._floor.at_rest.wait()

    async def _await_start(self, session: str, feed: Subscription) -> None:
        waited = 0
        while not self.begun.is_set():
            if not self.request.skip and waited % 5 == 0:
                feed.expect()
            await self._await_begun(1)
            waited = waited + 1 if self._floor.taken else 0
            if waited >= START_WITHIN and not self.begun.is_set():
                if not await self._busy(session):
                    raise RefusedError(NO_ANSWER.kind, NO_ANSWER.message)
                waited = 0

    async def _await_begun(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):  # on Python 3.11, `wait_for` can swallow a cancellation
                await self.begun.wait()

    async def _busy(self, session: str) -> list[str]:
        """Those of the session's tree that are at work, children first."""
        client, tree = self.project.client, [session]
        for parent in tree:
            tree += [child.id for child in await client.children(parent)]
        busy = await client.busy()
        return [id for id in reversed(tree) if id in busy]

    async def abort(self, *, cold: bool) -> None:
        """`cold` says that the model has yet to be heard from, so the server may still be loading."""
        with suppress(ServerError):
            if cold:
                await self.project.client.catalog.load()
            if self.session and not self.ended.is_set():  # else the next run may have the session
                await self.project.client.abort(self.session)

    async def steer(self, text: str) -> None:
        client = self.project.client
        assert self.session
        await client.prompts.steer(self.session, text, self.request.options)

    async def _stop_strays(self, session: str) -> None:
        """A background subagent outlives an abort, and stopping it wakes its parent a moment later."""
        if self.strays:
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(STOP_WITHIN):
                    quiet = 0
                    while quiet < 3:
                        quiet = 0 if (busy := await self._busy(session)) else quiet + 1
                        for id in busy:
                            await self.project.client.abort(id)
                        await asyncio.sleep(0.05)


async def _patiently(work: Coroutine[None, None, T]) -> T:
    """A cancellation waits a while for `work`.

    If a request is dropped while 1.x loads a directory for it, all later ones there fail. And rules that are
    half replaced may lack the session's own.
    """
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=LOAD_WITHIN)
        task.cancel()
        raise
