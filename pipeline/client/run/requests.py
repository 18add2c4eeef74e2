"""The requests of one run, in order: the checks, its session, the prompt, and letting the session go."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import TypeVar

from attrs import field, frozen
from attrs.validators import ge, is_callable, matches_re

from opencode_rx.client import checks
from opencode_rx.client.api.catalog import LOAD_WITHIN
from opencode_rx.client.api.plan import Plan, RefusedError
from opencode_rx.client.live.cursors import Position
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.client.options import Options
from opencode_rx.client.run.background import STOP_WITHIN, stop_background, tree_of
from opencode_rx.client.run.functions import FunctionServer
from opencode_rx.client.run.project import Project
from opencode_rx.client.run.turn_filter import TurnFilter
from opencode_rx.errors import ServerError
from opencode_rx.events.types import Event
from opencode_rx.operators.standard import standard
from opencode_rx.protocol.control import Known
from opencode_rx.protocol.tracker.turn import NO_ANSWER

START_WITHIN = 25  # seconds for an idle server to begin on a prompt that it has accepted

T = TypeVar("T")

Guard = Callable[[], Awaitable[object]]
"""A function that a run awaits just before it sends its prompt. If it raises, nothing is sent."""


@frozen
class RunRequest:
    """What a caller asks of a run."""

    prompt: str | None  # None for a run that only follows a turn
    session: str | None = checks.text()
    prompt_id: str | None = checks.checked("one from new_prompt_id()", matches_re(r"msg_.*"))
    options: Options = field(factory=Options)
    skip: int = checks.checked("a whole number, 0 or more", checks.IS_WHOLE, ge(0), default=0)
    guard: Guard | None = checks.checked("an async function", is_callable())  # noqa: RUF009


class Driver:
    """Makes a run's requests, and holds its session until the run has ended."""

    def __init__(self, project: Project, request: RunRequest, turns: TurnFilter) -> None:
        self.project = project
        self.request = request
        self.session = request.session
        self.plan: Plan | None = None
        self.functions = FunctionServer(request.options.functions) if request.options.functions else None
        self.subscription: Subscription | None = None
        self.stream = ExitStack()  # closing it ends the flow of events
        self.holding = asyncio.Event()  # set once we have the session's lock
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()
        # The sessions whose background work is stopped before we let go, and whether each surely has some.
        self.to_stop: dict[str, bool] = {}
        self._delegated = False  # whether the server has put our command's subagent in the background
        self._turns = turns
        self._follow_ups = asyncio.Queue[str]()
        self._held = AsyncExitStack()

    async def drive(self, on_event: Callable[[Event], None], on_error: Callable[[Exception], None]) -> None:
        """Runs until the run has ended, which also cancels it."""
        async with self._held:
            try:
                await self._drive(on_event, on_error)
            except Exception as error:
                on_error(error)  # while the pipeline is still there, to close what is open
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                on_error(RuntimeError("The run awaited something that was cancelled."))  # as a guard may
            # If we ended the run ourselves, our cancellation is pending. It must not hit the clean-up.
            await asyncio.sleep(0)

    @property
    def only_in_background(self) -> bool:
        """Whether the run waits for background work to wake its session, where an abort would do nothing."""
        return self._delegated or (bool(self.request.skip) and not self.begun.is_set())

    async def abort(self, *, cold: bool) -> None:
        """Aborts the turn. `cold` says that the model has not been heard, so the server may be loading."""
        with suppress(ServerError):
            if cold:
                await self.project.client.catalog.load()
            if self.session and not self.ended.is_set():  # else the next run may have the session
                await self.project.client.abort(self.session)

    async def steer(self, text: str) -> None:
        """Adds a message to the turn."""
        assert self.session
        await self.project.client.prompts.steer(self.session, text, self.request.options)

    def follow_up(self, text: str) -> None:
        """Has the run go on in another turn, on this message."""
        self.begun.clear()
        self._follow_ups.put_nowait(text)

    async def _drive(self, on_event: Callable[[Event], None], on_error: Callable[[Exception], None]) -> None:
        request = self.request
        is_new = self.session is None
        session = self.session = await _shielded(self._find(self.session) if self.session else self._create())
        await self._hold(session)

        sent = None if is_new else await self._time_sent(session)
        since = 0 if is_new else sent
        start = None if since is None else Position(since)
        subscription = Subscription(
            self.project.connection, self.project.client, session, start, gives_up=True
        )
        self.subscription = subscription
        events = subscription.frames(newborn=is_new).pipe(standard(request.options.price))
        self._held.enter_context(self.stream)
        self.stream.enter_context(events.subscribe(on_event, on_error))
        await subscription.joined.wait()
        if is_new and request.options.title:  # the server announced it before we could subscribe
            subscription.inject(Known(title=request.options.title, session_id=session))

        if sent is None and request.prompt is not None:
            await self._prompt(session, request.prompt)
        await self._await_start(session, subscription)
        while not self.ended.is_set():
            await self._send_follow_up(session, await self._follow_ups.get())
            await self._await_start(session, subscription)

    async def _send_follow_up(self, session: str, text: str) -> None:
        plan = self.plan or await _shielded(self._prepare(session))
        # A run that joined its turn may find that the follow-up was sent, and even answered, before it came.
        if not self.begun.is_set() and self._follow_ups.empty():
            await self.project.client.prompts.follow_up(session, text, plan)

    async def _create(self) -> str:
        await self._prepare(None)  # first, so that a bad option leaves no session behind
        if self.ended.is_set():
            return ""
        return await self.project.client.prompts.create(self.request.options)

    async def _find(self, session: str) -> str:
        info = await self.project.client.info(session)
        if info is None:
            raise RefusedError("unknown_session", f"OpenCode at {self.project.url} has no session {session}.")
        self.project = await self.project.covering(info.directory)
        return session

    async def _hold(self, session: str) -> None:
        """Waits for the session's earlier runs to end, and takes over what they left in the background."""
        projects = self.project.projects
        await self._held.enter_async_context(projects.lock(session))
        if session in projects.overseers:
            projects.overseers[session].step_down()
        self._held.push_async_callback(self._stop_background)
        self.holding.set()

    async def _time_sent(self, session: str) -> int | None:
        """Returns when the session took our prompt, if it already has."""
        request = self.request
        sent = None
        if request.prompt_id:
            sent = await self.project.client.prompt_time(session, request.prompt_id)
        if sent is not None:
            self._turns.open(after=request.skip)
        elif request.prompt is None:
            raise RefusedError("unknown_prompt", f"Session {session} has no prompt {request.prompt_id}.")
        return sent

    async def _prepare(self, session: str | None) -> Plan:
        planner = self.project.planner
        if self.functions:
            await self._held.enter_async_context(self.functions.serving(planner.registry))
        self.plan = await planner.plan(session, self.request.options, self.functions)
        await self._held.enter_async_context(self.project.using_mcp(self.request.options.mcp))
        return self.plan

    async def _prompt(self, session: str, text: str) -> None:
        request, prompts = self.request, self.project.client.prompts
        await self._at_rest()  # the rules of a turn that is under way are not ours to change
        plan = self.plan or await _shielded(self._prepare(session))
        await _shielded(self.project.planner.arrange(session, plan))
        await self._at_rest()
        if request.guard:
            await request.guard()
        if self.ended.is_set():
            return
        self._turns.open()
        try:
            if plan.command:
                await prompts.command(session, request.prompt_id, plan.command.as_plain_text(text), plan)
                self._delegated = plan.delegate is not None
            else:
                await prompts.prompt(session, request.prompt_id, text, plan)
        except ServerError as error:
            if error.status is None:  # only the answer may have been lost, and 1.x would run a repeat
                await self._await_begun(STOP_WITHIN)
            if not self.begun.is_set():
                raise

    async def _at_rest(self) -> None:
        while not self._turns.at_rest.is_set():
            await self._turns.at_rest.wait()

    async def _await_start(self, session: str, subscription: Subscription) -> None:
        """Waits for the turn to begin, and fails if the server stays idle instead."""
        waited = 0  # seconds
        while not self.begun.is_set() and self._follow_ups.empty():
            if not self.request.skip and waited % 5 == 0:
                subscription.expect()
            await self._await_begun(1)
            waited = waited + 1 if self._turns.is_open else 0
            if waited >= START_WITHIN and not self.begun.is_set():
                if not await self._is_at_work(session):
                    raise RefusedError(NO_ANSWER.kind, NO_ANSWER.message)
                waited = 0

    async def _is_at_work(self, session: str) -> bool:
        """Tells whether the tree has a turn under way, or a shell that will bring the turn we wait for."""
        client = self.project.client
        if self.request.skip and session in (await client.shells()).values():
            return True
        return not (await client.busy()).isdisjoint(await tree_of(client, session))

    async def _await_begun(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):  # on Python 3.11, `wait_for` can swallow a cancellation
                await self.begun.wait()

    async def _stop_background(self) -> None:
        for session, expected in self.to_stop.items():
            await stop_background(self.project.client, session, expected=expected)


async def _shielded(work: Coroutine[None, None, T]) -> T:
    """Awaits `work`. If we are cancelled, it first gets a few seconds to finish.

    If a request is dropped while 1.x loads a directory for it, all later requests there fail. And a session
    whose rules are half replaced may lack its own.
    """
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=LOAD_WITHIN)
        task.cancel()
        raise
