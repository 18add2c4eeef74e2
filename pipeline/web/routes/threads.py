"""Threads, their queues, and the actor's quota."""

from aiohttp import web
from attrs import asdict

from opencode_rx.web import public
from opencode_rx.web.call import Body, Call, json


class _Rename(Body):
    title: str


async def index(call: Call) -> web.Response:
    return json(await call.engine.threads(call.actor))


async def show(call: Call) -> web.Response:
    thread = await call.engine.thread(call.actor, call["thread"])
    runs = await call.engine.history(call.actor, thread.id)
    return json({**asdict(thread), "runs": [public.run(run) for run in runs]})


async def rename(call: Call) -> web.Response:
    body = await call.body(_Rename)
    return json(await call.engine.rename(call.actor, call["thread"], body.title))


async def delete(call: Call) -> web.Response:
    await call.engine.delete(call.actor, call["thread"])
    return json({"ok": True})


async def queue(call: Call) -> web.Response:
    return json(await call.engine.queue(call.actor, call["thread"]))


async def resume(call: Call) -> web.Response:
    return json(await call.engine.resume(call.actor, call["thread"]))


async def unqueue(call: Call) -> web.Response:
    await call.engine.unqueue(call.actor, call["run"])
    return json({"ok": True})


async def quota(call: Call) -> web.Response:
    allowances = await call.engine.quota(call.actor)
    return json([{**asdict(allowance), "exhausted": allowance.exhausted} for allowance in allowances])
