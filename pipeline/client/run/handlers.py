"""Puts a run's asks to its handlers. None is approved by default, and none is left waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from attrs import frozen

from opencode_rx.client import checks
from opencode_rx.client.api.base import Client, Reject, Reply
from opencode_rx.client.api.permissions import Gate
from opencode_rx.errors import ServerError
from opencode_rx.events.content import Answer, Failure
from opencode_rx.events.types import (
    ApprovalRequested,
    Ask,
    Event,
    Settled,
    ToolResult,
    ToolUse,
    UserInputRequest,
    WarningEvent,
)
from opencode_rx.rx.retry import backoff, retry

Answers = dict[str, Answer]
"""The answers to a `UserInputRequest`, by the id of each question."""

OnApproval = Callable[[ApprovalRequested], Awaitable[bool | Reject] | bool | Reject]
"""A run's handler of approvals. True approves the call, this once."""

OnQuestion = Callable[[UserInputRequest], Awaitable[Answers | Reject] | Answers | Reject]
"""A run's handler of questions."""

REPLY_WITHIN = 25  # seconds for the server to take a reply, over all attempts
_SCREEN_WITHIN = 30  # seconds
_NOBODY = Reject("Nobody is there to answer this. Go on without it.")
_NO = Reject("This was not allowed. Go on without it.")


@frozen
class Handlers:
    """The functions that answer a run's asks."""

    on_approval: OnApproval | None = checks.function()  # noqa: RUF009
    on_question: OnQuestion | None = checks.function()  # noqa: RUF009


class Answering:
    """Answers the asks of one run, each in a task of its own.

    It passes asks and their settlements on to `tell`, apart from those that the server's `Gate` settles.
    It calls `fail` if the server will not take a reply, since the turn would then wait for ever.
    """

    def __init__(
        self,
        client: Client,
        handlers: Handlers,
        tell: Callable[[Event], None],
        fail: Callable[[Failure], None],
    ) -> None:
        self._client = client
        self._handlers = handlers
        self._tell = tell
        self._fail = fail
        self._handled: dict[str, asyncio.Task[None]] = {}  # by request id
        self._screened: dict[str, asyncio.Task[None]] = {}
        self._calls = defaultdict[str | None, asyncio.Future[ToolUse]](asyncio.Future)

    def offer(self, ask: Ask) -> None:
        """Starts to answer `ask`, unless that has begun."""
        if ask.request_id in self._handled or ask.request_id in self._screened:
            return
        gate = self._client.gate
        if gate and gate.screens(ask):
            self._screened[ask.request_id] = asyncio.create_task(self._screen(gate, ask))
        else:
            self._hand_over(ask)

    def withdraw(self, settled: Settled) -> None:
        """Stops answering an ask that has been settled, by us or by anyone else."""
        if settled.request_id not in self._screened:
            self._tell(settled)
        task = self._handled.pop(settled.request_id, None) or self._screened.pop(settled.request_id, None)
        if task:
            task.cancel()

    def follow(self, event: ToolUse | ToolResult) -> None:
        """Keeps the input of each open call for the gate. On 1.x that comes after the call's ask."""
        if isinstance(event, ToolResult):
            self._calls.pop(event.tool_use_id, None)
        elif not self._calls[event.tool_use_id].done():
            self._calls[event.tool_use_id].set_result(event)

    def close(self) -> None:
        """Cancels the handlers that are still at work."""
        for task in (*self._handled.values(), *self._screened.values()):
            task.cancel()

    def _hand_over(self, ask: Ask) -> None:
        self._handled[ask.request_id] = asyncio.create_task(self._handle(ask))
        self._tell(ask)

    async def _screen(self, gate: Gate, ask: Ask) -> None:
        try:
            async with asyncio.timeout(_SCREEN_WITHIN):
                verdict = await gate.screen(await self._calls[ask.tool_use_id])
        except Exception as error:
            verdict = f"This call could not be checked against the run's rules: {error!r}"
        if verdict is None:
            del self._screened[ask.request_id]
            self._hand_over(ask)
        elif isinstance(verdict, str):
            self._warn(ask, "delegation_denied", verdict)
            await self._reply(ask, Reject(verdict))
        else:
            await self._reply(ask, verdict)

    async def _handle(self, ask: Ask) -> None:
        try:
            reply = await self._decide(ask)
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            reply = self._blame_handler(ask, error)
        if isinstance(reply, Reject):
            await self._finish_screening()
        await self._reply(ask, reply)

    async def _finish_screening(self) -> None:
        """Waits for the gate, since a refusal takes the session's other open asks with it."""
        while not all(task.done() for task in self._screened.values()):
            await asyncio.wait(self._screened.values())

    async def _decide(self, ask: Ask) -> Reply:
        """Returns the handler's reply, and raises if that does not fit the ask."""
        approval = isinstance(ask, ApprovalRequested)
        handler: Any = self._handlers.on_approval if approval else self._handlers.on_question
        reply = handler(ask) if handler else _NOBODY
        if isawaitable(reply):
            reply = await reply
        if not isinstance(reply, (Reject, bool if approval else dict)):
            wanted = "True, False" if approval else "a dict of answers"
            raise TypeError(f"it must return {wanted} or a Reject, not {type(reply).__name__}")
        if isinstance(ask, UserInputRequest) and isinstance(reply, dict):
            ids = [question.id for question in ask.questions]
            unknown = reply.keys() - ids
            if unknown:
                raise ValueError(f"the questions' ids are {ids}, not {list(unknown)}")
        return _NO if reply is False else reply

    async def _reply(self, ask: Ask, reply: Reply) -> None:
        try:
            await self._send(ask, reply)
        except Exception as error:
            if isinstance(reply, dict) and not _passing(error):  # the server found fault with the answers
                await self._reply(ask, self._blame_handler(ask, error))
            else:
                self._fail(Failure("reply_failed", f"The server took no reply to {ask.request_id}: {error}"))

    async def _send(self, ask: Ask, reply: Reply) -> None:
        """Sends the reply until the server takes it. A repeat is safe, since it finds the ask gone."""
        failure = ServerError(f"It did not answer in {REPLY_WITHIN} s.")

        async def attempt() -> None:
            nonlocal failure
            try:
                await self._client.reply(ask, reply)
            except ServerError as error:
                failure = error
                if error.status not in (404, 409):
                    raise

        with suppress(TimeoutError):
            async with asyncio.timeout(REPLY_WITHIN):
                return await retry(attempt, when=_passing, pauses=backoff(0.25, 2))
        raise failure

    def _blame_handler(self, ask: Ask, error: BaseException) -> Reject:
        self._warn(ask, "handler_failed", f"Refused {ask.request_id}, because its handler failed: {error!r}")
        return _NOBODY

    def _warn(self, ask: Ask, kind: str, message: str) -> None:
        self._tell(WarningEvent(ask.scope, ask.time, kind, message))


def _passing(error: Exception) -> bool:
    """Tells whether a request that failed with `error` may succeed later."""
    return isinstance(error, ServerError) and (error.status is None or error.status >= 500)
