"""Sending a message, and a run's stream of our own events."""

from aiohttp import web

from opencode_rx.engine import Attachment, Run
from opencode_rx.engine.types import Mode
from opencode_rx.web import public, sse
from opencode_rx.web.call import Body, Call, json


class _Send(Body):
    message: str
    thread_id: str | None = None
    run_id: str | None = None
    mode: Mode = "queue"
    files: tuple[Attachment, ...] = ()


async def send(call: Call) -> web.StreamResponse:
    body = await call.body(_Send)
    run = await call.engine.send(
        call.actor,
        body.message,
        thread_id=body.thread_id,
        run_id=body.run_id,
        mode=body.mode,
        files=body.files,
    )
    return await _stream(call, run)


async def regenerate(call: Call) -> web.StreamResponse:
    return await _stream(call, await call.engine.regenerate(call.actor, call["thread"]))


async def resume(call: Call) -> web.StreamResponse:
    # The run itself is not kept: it holds the whole reply, for as long as a slow client takes.
    headers = sse.run_headers(await call.engine.run(call.actor, call["run"]))
    pages = await call.engine.follow(call.actor, call["run"], after=call.cursor() or 0)
    return await sse.stream(call.request, sse.frames(pages), headers)


async def show(call: Call) -> web.Response:
    return json(public.run(await call.engine.run(call.actor, call["run"])))


async def cancel(call: Call) -> web.Response:
    await call.engine.cancel(call.actor, call["run"])
    return json({"ok": True})


async def _stream(call: Call, run: Run) -> web.StreamResponse:
    pages = await call.engine.follow(call.actor, run.id)
    return await sse.stream(call.request, sse.frames(pages), sse.run_headers(run))
