"""The route for an AG-UI client. Its `RunAgentInput` holds a new message, or answers an interrupt."""

from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from opencode_rx.engine import Attachment, Invalid, NotFound, Run, TooLate
from opencode_rx.events.types import Ask, UserInputRequest
from opencode_rx.web import sse
from opencode_rx.web.ag_ui import to_ag_ui
from opencode_rx.web.body import LIMIT_WITH_FILES, parse
from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import EventStream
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


class _ApprovalPayload(Struct):
    approved: bool
    reason: str | None = None
    remember: bool = False


class _Input(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[_Message]
    resume: Annotated[list[_Resume], Meta(max_length=100)] | None = None


async def run(call: RouteCall) -> EventStream:
    """Takes the answers to interrupts and any new message, and streams the run from there."""
    body = await call.body(_Input, LIMIT_WITH_FILES)
    said = _said(body.messages)
    run = None
    after = None
    for entry in body.resume or ():
        run = await _resume(call, body.thread_id, entry)
        after = entry.interrupt_id
    # A request that only resumes may still end with the message that began the run.
    if said and (run is None or said[0] != run.message):
        run = await protocol.send(call, body.thread_id, body.run_id, *said)
        after = None
    if run is None:
        raise Invalid("The last message is not the user's, and `resume` answers no interrupt.")
    encoder = partial(to_ag_ui, body.thread_id, body.run_id, after=after)
    return EventStream(protocol.encoded(call, run, encoder), sse.run_headers(run))


def _said(messages: list[_Message]) -> tuple[str, list[Attachment]] | None:
    """Returns the text and files of the last message, if it is the user's."""
    if not messages or messages[-1].role != "user":
        return None
    content: str | list[_Part] = parse(messages[-1].content, str | list[_Part])  # type: ignore[arg-type]
    if isinstance(content, str):
        return content, []
    files = [protocol.attachment(part.type, part.source.value) for part in content if part.source]
    return "\n".join(part.text for part in content if part.type == "text"), files


async def _resume(call: RouteCall, thread: str, entry: _Resume) -> Run:
    """Settles the ask that `entry` answers, and returns its run.

    An interrupt does not name its run, so the thread's runs are tried from the latest.
    """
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


async def _decide(call: RouteCall, run: Run, ask: Ask | None, entry: _Resume) -> None:
    engine, which = call.engine, (call.actor, run.id, entry.interrupt_id)
    answered = entry.status == "resolved"
    if ask is None:
        # The ask is settled or unknown. The engine says which, but only to the verb that fits its kind.
        try:
            await engine.reject(*which)
        except Invalid:
            await engine.skip(*which)
    elif isinstance(ask, UserInputRequest):
        if answered:
            await engine.answer(*which, entry.payload)
        else:
            await engine.skip(*which)
    elif not answered:
        await engine.reject(*which)
    else:
        verdict = parse(msgspec.json.encode(entry.payload), _ApprovalPayload)
        if verdict.approved:
            await engine.approve(*which, remember=verdict.remember)
        else:
            await engine.reject(*which, reason=verdict.reason)
