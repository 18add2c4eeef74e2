"""The routes for the AI SDK's `DefaultChatTransport`. A chat is a thread, and an answer is a run."""

from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec import Raw, Struct

from opencode_rx.engine import Invalid, NotFound, Run, TooLate
from opencode_rx.web import sse
from opencode_rx.web.ai_sdk import to_ai_sdk
from opencode_rx.web.body import LIMIT_WITH_FILES, parse
from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import EventStream, Response
from opencode_rx.web.routes import protocol


class _Approval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    approval: _Approval | None = None


class _Message(Struct):
    role: Literal["user", "assistant"]
    parts: list[_Part]
    id: str | None = None
    metadata: Any = None


class _Chat(Struct):
    id: str
    messages: list[Raw]  # the thread has the earlier ones
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"


async def chat(call: RouteCall) -> EventStream:
    """Takes a new message, a decision on an ask or a request to regenerate, and streams the run."""
    body = await call.body(_Chat, LIMIT_WITH_FILES)
    if not body.messages:
        raise Invalid("`messages` is empty.")
    last = parse(body.messages[-1], _Message)
    if last.role == "assistant":
        run = await call.engine.run(call.actor, last.id or "")
        return _stream(call, run, await _decide(call, run, last))
    text = "\n".join(part.text for part in last.parts if part.type == "text")
    if body.trigger == "regenerate-message" and await _is_last(call, body, text):
        return _stream(call, await _regenerate(call, body.id))
    files = [
        protocol.attachment(part.filename, _base64(part.url)) for part in last.parts if part.type == "file"
    ]
    return _stream(call, await protocol.send(call, body.id, last.id, text, files))


async def reconnect(call: RouteCall) -> Response | EventStream:
    """Streams the run that is under way in a chat, or answers 204.

    `useChat` asks this of every chat that it mounts with `resume`, so an unknown chat is no error.
    """
    with suppress(NotFound):
        thread = await call.engine.thread(call.actor, call["thread"])
        if thread.active_run_id:
            return _stream(call, await call.engine.run(call.actor, thread.active_run_id))
    return Response(204)


async def _is_last(call: RouteCall, body: _Chat, text: str) -> bool:
    """Says whether `text` is the thread's last message.

    It may never have arrived, because `regenerate()` is also how `useChat` retries a failed request.
    """
    try:
        runs = await call.engine.history(call.actor, body.id)
    except NotFound:
        return False
    # The same words may have been sent before, so only what follows the answer before them counts.
    before = [parse(message, _Message).id for message in body.messages[-2:-1]]
    start = next((at + 1 for at, run in enumerate(runs) if run.id in before), 0)
    sent = [run.message for run in runs[start:] if run.message is not None]
    if text in sent and text != sent[-1]:
        raise Invalid("Only the last answer of a chat can be regenerated.")
    return text in sent


async def _regenerate(call: RouteCall, thread: str) -> Run:
    """Starts the last answer again. It may still be running, since `stop()` only closes the stream."""
    engine, actor = call.engine, call.actor
    active = (await engine.thread(actor, thread)).active_run_id
    if active:
        await engine.cancel(actor, active)
        await engine.result(actor, active)
    return await engine.regenerate(actor, thread)


async def _decide(call: RouteCall, run: Run, message: _Message) -> str:
    """Settles the ask at which the last response ended, and returns its id."""
    request, part = _decision(message)
    engine, ask = call.engine, (call.actor, run.id, request)
    with suppress(TooLate):  # the stream goes on to say what was decided first
        if part.approval and part.approval.approved:
            await engine.approve(*ask)
        elif part.approval:
            await engine.reject(*ask, reason=part.approval.reason)
        elif part.state == "output-available":
            await engine.answer(*ask, part.output)
        else:
            await engine.skip(*ask)
    return request


def _decision(message: _Message) -> tuple[str, _Part]:
    """Returns the id of the ask at which the message ended, and the part that holds the decision."""
    request = message.metadata.get("requestId") if isinstance(message.metadata, dict) else None
    for part in message.parts:
        if part.approval:
            if part.approval.id == request and part.approval.approved is not None:
                return part.approval.id, part
        elif part.tool_call_id == request and part.state in ("output-available", "output-error"):
            return part.tool_call_id, part
    raise Invalid("The last message is the assistant's, and holds no decision on the ask that it ended at.")


def _base64(url: str) -> str:
    """Returns the content of a `data:` URL. Any other URL is left as it is, and fails to decode."""
    if url.startswith("data:") and ";base64," in url:
        return url.partition(";base64,")[2]
    return url


def _stream(call: RouteCall, run: Run, after: str | None = None) -> EventStream:
    body = protocol.encoded(call, run, partial(to_ai_sdk, run.id, after=after), end=b"data: [DONE]\n\n")
    return EventStream(body, {**sse.run_headers(run), "x-vercel-ai-ui-message-stream": "v1"})
