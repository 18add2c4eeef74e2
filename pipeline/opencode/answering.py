"""Puts a run's asks to its handlers. None is approved by default, and none is left hanging."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

from attrs import frozen

from opencode_rx.errors import ServerError
from opencode_rx.events import ApprovalRequested, Ask, UserInputRequest, WarningEvent
from opencode_rx.opencode.client import Client, Reject, Reply
from opencode_rx.values import Answer

Answers = dict[str, Answer]
OnApproval = Callable[[ApprovalRequested], Awaitable[bool | Reject] | bool | Reject]
OnQuestion = Callable[[UserInputRequest], Awaitable[Answers | Reject] | Answers | Reject]

_NOBODY = Reject("Nobody is there to answer this. Go on without it.")
_NO = Reject("This was not allowed. Go on without it.")


@frozen
class Handlers:
    on_approval: OnApproval | None
    on_question: OnQuestion | None


class Answering:
    def __init__(self, client: Client, handlers: Handlers, warn: Callable[[WarningEvent], None]) -> None:
        self._client = client
        self._handlers = handlers
        self._warn = warn
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def offer(self, ask: Ask) -> None:
        if ask.request_id not in self._tasks:
            self._tasks[ask.request_id] = asyncio.create_task(self._settle(ask))

    def withdraw(self, request_id: str) -> None:
        if task := self._tasks.pop(request_id, None):
            task.cancel()

    def close(self) -> None:
        for request_id in list(self._tasks):
            self.withdraw(request_id)

    async def _settle(self, ask: Ask) -> None:
        try:
            await self._send(ask, await self._decide(ask))
        except Exception as error:
            message = f"Refused {ask.request_id}, because its handler failed: {error!r}"
            self._warn(WarningEvent(ask.scope, ask.time, "handler_failed", message))
            try:
                await self._send(ask, _NOBODY)
            except ServerError as refusal:
                self._warn(WarningEvent(ask.scope, ask.time, "reply_failed", str(refusal)))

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
