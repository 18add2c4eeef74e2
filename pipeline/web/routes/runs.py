"""The routes that start a run, stream its events and stop it."""

from typing import Annotated

from msgspec import Meta

from opencode_rx.engine import Attachment, Run
from opencode_rx.engine.types import Mode
from opencode_rx.web import public, sse
from opencode_rx.web.body import LIMIT_WITH_FILES, MAX_FILES, StrictBody
from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import EventStream, Response, json


class _Send(StrictBody):
    message: str
    thread_id: str | None = None
    run_id: str | None = None
    mode: Mode = "queue"
    files: Annotated[tuple[Attachment, ...], Meta(max_length=MAX_FILES)] = ()


class _Regenerate(StrictBody):
    run_id: str | None = None
    revert: bool = False


async def send(call: RouteCall) -> EventStream:
    """Sends a message, and streams the run that answers it."""
    body = await call.body(_Send, LIMIT_WITH_FILES)
    run = await call.engine.send(
        call.actor,
        body.message,
        thread_id=body.thread_id,
        run_id=body.run_id,
        mode=body.mode,
        files=body.files,
    )
    return await _stream(call, run)


async def regenerate(call: RouteCall) -> EventStream:
    """Answers a thread's last message again, and streams the new run."""
    body = await call.body(_Regenerate)
    run = await call.engine.regenerate(call.actor, call["thread"], run_id=body.run_id, revert=body.revert)
    return await _stream(call, run)


async def compact(call: RouteCall) -> EventStream:
    """Has a thread's conversation summarised, and streams the run that does it."""
    return await _stream(call, await call.engine.compact(call.actor, call["thread"]))


async def resume(call: RouteCall) -> EventStream:
    """Streams a run again, from its start or after a cursor."""
    run = await call.engine.run(call.actor, call["run"])
    return await _stream(call, run, call.cursor() or 0, follow=call.follows())


async def show(call: RouteCall) -> Response:
    """Returns a run's message, status, reply and usage."""
    return json(public.run(await call.engine.run(call.actor, call["run"])))


async def health(call: RouteCall) -> Response:
    """Says whether the OpenCode that works on a run still answers."""
    return json({"answering": await call.engine.is_answering(call.actor, call["run"])})


async def cancel(call: RouteCall) -> Response:
    """Stops a run, or takes it out of the queue."""
    await call.engine.cancel(call.actor, call["run"])
    return json({"ok": True})


async def _stream(call: RouteCall, run: Run, after: int = 0, *, follow: bool = True) -> EventStream:
    pages = await call.engine.follow(call.actor, run.id, after=after, wait=follow)
    return EventStream(sse.frames(pages), sse.run_headers(run))
