"""The requests of an AG-UI client: a `RunAgentInput` holds a new message, or answers an interrupt."""

from functools import partial
from typing import Any, Literal

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from opencode_rx.engine import Attachment, Invalid, NotFound, Run, TooLate
from opencode_rx.events.types import Ask, UserInputRequest
from opencode_rx.web import sse
from opencode_rx.web.ag_ui import to_ag_ui
from opencode_rx.web.call import Call, parse
from opencode_rx.web.routes import protocol


class _Source(Struct):
    type: Literal["data"]
    value: str


class _Part(Struct):
    type: str
    text: str = ""
    source: _Source | None = None


class _Message(Struct):
    role: str
    content: Raw = Raw(b'""')


class _Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Verdict(Struct):
    approved: bool
    reason: str | None = None
    remember: bool = False


class _Input(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[_Message]
    resume: list[_Resume] | None = None


async def run(call: Call) -> web.StreamResponse:
    body = await call.body(_Input)
    run, after, said = None, None, _said(body.messages)
    for entry in body.resume or ():
        run, after = await _resume(call, body.thread_id, entry), entry.interrupt_id
    if said and (run is None or said[0] != run.message):
        run, after = await protocol.send(call, body.thread_id, body.run_id, *said), None
    if run is None:
        raise Invalid("The last message is not the user's, and `resume` answers no interrupt.")
    encoder = partial(to_ag_ui, body.thread_id, body.run_id, after=after)
    return await sse.stream(call.request, protocol.encoded(call, run, encoder), sse.run_headers(run))


def _said(messages: list[_Message]) -> tuple[str, list[Attachment]] | None:
    """The text and files of the last message, if it is the user's."""
    if not messages or messages[-1].role != "user":
        return None
    content: str | list[_Part] = parse(messages[-1].content, str | list[_Part])  # type: ignore[arg-type]
    if isinstance(content, str):
        return content, []
    files = [protocol.attachment(part.type, part.source.value) for part in content if part.source]
    return "\n".join(part.text for part in content if part.type == "text"), files


async def _resume(call: Call, thread: str, entry: _Resume) -> Run:
    """Settles the ask, unless someone was first, and returns its run, which an interrupt does not name."""
    engine, actor = call.engine, call.actor
    for run in reversed(await engine.history(actor, thread)):
        asks = {ask.request.request_id: ask.request for ask in await engine.asks(actor, run.id)}
        try:
            await _decide(call, run, asks.get(entry.interrupt_id), entry)
        except NotFound:
            continue
        except TooLate:
            pass  # the stream goes on to say what was decided first
        return run
    raise NotFound("The thread has no such interrupt.")


async def _decide(call: Call, run: Run, ask: Ask | None, entry: _Resume) -> None:
    engine, which = call.engine, (call.actor, run.id, entry.interrupt_id)
    answered = entry.status == "resolved"
    if ask is None:  # settled or unknown: the engine says which, if the verb fits the ask
        try:
            await engine.reject(*which)
        except Invalid:
            await engine.skip(*which)
    elif isinstance(ask, UserInputRequest):
        await (engine.answer(*which, entry.payload) if answered else engine.skip(*which))
    else:
        verdict = parse(msgspec.json.encode(entry.payload), _Verdict) if answered else _Verdict(False)
        if verdict.approved:
            await engine.approve(*which, remember=verdict.remember)
        else:
            await engine.reject(*which, reason=verdict.reason)
