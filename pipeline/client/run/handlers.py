"""Puts a run's asks to its handlers. None is approved by default, and none is left hanging."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

from attrs import frozen

from opencode_rx.client.api.base import Client, Reject, Reply
from opencode_rx.client.api.permissions import Gate
from opencode_rx.client.options import checked
from opencode_rx.errors import ServerError
from opencode_rx.events.content import Answer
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

Answers = dict[str, Answer]
OnApproval = Callable[[ApprovalRequested], Awaitable[bool | Reject] | bool | Reject]
OnQuestion = Callable[[UserInputRequest], Awaitable[Answers | Reject] | Answers | Reject]

_SCREEN_WITHIN = 30  # seconds
_NOBODY = Reject("Nobody is there to answer this. Go on without it.")
_NO = Reject("This was not allowed. Go on without it.")


@frozen
class Handlers:
    on_approval: OnApproval | None = checked("a function", callable)  # noqa: RUF009
    on_question: OnQuestion | None = checked("a function", callable)  # noqa: RUF009


class Answering:
    """It passes asks and their settlements on to `tell`, but for those that the gate settles by itself."""

    def __init__(self, client: Client, handlers: Handlers, tell: Callable[[Event], None]) -> None:
        self._client = client
        self._handlers = handlers
        self._tell = tell
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._screened: dict[str, asyncio.Task[None]] = {}
        self._calls = defaultdict[tuple[str | None, str | None], asyncio.Future[ToolUse]](asyncio.Future)

    def offer(self, ask: Ask) -> None:
        if ask.request_id in self._tasks or ask.request_id in self._screened:
            return
        if (gate := self._client.gate) and gate.screens(ask):
            self._screened[ask.request_id] = asyncio.create_task(self._screen(gate, ask))
        else:
            self._hand_over(ask)

    def withdraw(self, settled: Settled) -> None:
        if settled.request_id not in self._screened:
            self._tell(settled)
        if task := self._tasks.pop(settled.request_id, None) or self._screened.pop(settled.request_id, None):
            task.cancel()

    def follow(self, event: ToolUse | ToolResult) -> None:
        """The gate needs a call's input, which can come after its ask."""
        key = event.session_id, event.tool_use_id
        if isinstance(event, ToolResult):
            self._calls.pop(key, None)
        elif not (call := self._calls[key]).done():
            call.set_result(event)

    def close(self) -> None:
        for task in (*self._tasks.values(), *self._screened.values()):
            task.cancel()

    def _hand_over(self, ask: Ask) -> None:
        self._tasks[ask.request_id] = asyncio.create_task(self._settle(ask))
        self._tell(ask)

    async def _screen(self, gate: Gate, ask: Ask) -> None:
        try:
            async with asyncio.timeout(_SCREEN_WITHIN):
                call = await self._calls[ask.session_id, ask.tool_use_id]
                verdict = await gate.screen(call)
        except Exception as error:
            verdict = f"This call could not be checked against the run's rules: {error!r}"
        if verdict is None:
            del self._screened[ask.request_id]
            self._hand_over(ask)
        elif isinstance(verdict, str):
            self._warn(ask, "delegation_denied", verdict)
            await self._send_last(ask, Reject(verdict))
        else:
            await self._send_last(ask, verdict)

    async def _settle(self, ask: Ask) -> None:
        try:
            reply = await self._decide(ask)
            while isinstance(reply, Reject) and (due := [t for t in self._screened.values() if not t.done()]):
                await asyncio.wait(due)  # one refusal takes the session's other open asks with it
            await self._send(ask, reply)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._warn(
                ask, "handler_failed", f"Refused {ask.request_id}, because its handler failed: {error!r}"
            )
            await self._send_last(ask, _NOBODY)

    async def _send_last(self, ask: Ask, reply: Reply) -> None:
        try:
            await self._send(ask, reply)
        except ServerError as error:
            self._warn(ask, "reply_failed", str(error))

    def _warn(self, ask: Ask, kind: str, message: str) -> None:
        self._tell(WarningEvent(ask.scope, ask.time, kind, message))

    async def _decide(self, ask: Ask) -> Reply:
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
            if unknown := reply.keys() - ids:
                raise ValueError(f"the questions' ids are {ids}, not {list(unknown)}")
        return _NO if reply is False else reply

    async def _send(self, ask: Ask, reply: Reply) -> None:
        """Safe to repeat: the second try finds the ask gone. It is cancelled if the turn ends first."""
        while True:
            try:
                return await self._client.reply(ask, reply)
            except ServerError as error:
                if error.status in (404, 409):
                    return None
                if error.status and error.status < 500:
                    raise
            await asyncio.sleep(0.25)
