"""Approvals and questions."""

from typing import Any

from aiohttp import web
from attrs import asdict

from opencode_rx.web import public
from opencode_rx.web.call import Body, Call, json


class _Ask(Body):
    run_id: str
    request_id: str


class _Approve(_Ask):
    remember: bool = False


class _Reject(_Ask):
    reason: str | None = None


class _Answer(_Ask):
    answers: dict[str, Any]


async def index(call: Call) -> web.Response:
    asks = await call.engine.asks(call.actor)
    return json([{**asdict(ask, recurse=False), "request": public.event(ask.request)} for ask in asks])


async def approve(call: Call) -> web.Response:
    body = await call.body(_Approve)
    await call.engine.approve(call.actor, body.run_id, body.request_id, remember=body.remember)
    return json({"ok": True})


async def reject(call: Call) -> web.Response:
    body = await call.body(_Reject)
    await call.engine.reject(call.actor, body.run_id, body.request_id, reason=body.reason)
    return json({"ok": True})


async def answer(call: Call) -> web.Response:
    body = await call.body(_Answer)
    await call.engine.answer(call.actor, body.run_id, body.request_id, body.answers)
    return json({"ok": True})


async def skip(call: Call) -> web.Response:
    body = await call.body(_Ask)
    await call.engine.skip(call.actor, body.run_id, body.request_id)
    return json({"ok": True})
