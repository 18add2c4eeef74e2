"""The routes that list approvals and questions, and settle them."""

from typing import Any

from attrs import asdict

from opencode_rx.web import public
from opencode_rx.web.body import StrictBody
from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import Response, json


class _Decision(StrictBody):
    run_id: str
    request_id: str


class _Approve(_Decision):
    remember: bool = False


class _Reject(_Decision):
    reason: str | None = None


class _Answer(_Decision):
    answers: dict[str, Any]


async def index(call: RouteCall) -> Response:
    """Lists the open asks that the actor can see."""
    asks = await call.engine.asks(call.actor)
    return json([{**asdict(ask, recurse=False), "request": public.event(ask.request)} for ask in asks])


async def approve(call: RouteCall) -> Response:
    """Lets a tool call go ahead."""
    body = await call.body(_Approve)
    await call.engine.approve(call.actor, body.run_id, body.request_id, remember=body.remember)
    return json({"ok": True})


async def reject(call: RouteCall) -> Response:
    """Refuses a tool call. The model is told the reason."""
    body = await call.body(_Reject)
    await call.engine.reject(call.actor, body.run_id, body.request_id, reason=body.reason)
    return json({"ok": True})


async def answer(call: RouteCall) -> Response:
    """Answers the model's questions."""
    body = await call.body(_Answer)
    await call.engine.answer(call.actor, body.run_id, body.request_id, body.answers)
    return json({"ok": True})


async def skip(call: RouteCall) -> Response:
    """Has the model go on without an answer."""
    body = await call.body(_Decision)
    await call.engine.skip(call.actor, body.run_id, body.request_id)
    return json({"ok": True})
