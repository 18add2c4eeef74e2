"""What the AI SDK and AG-UI routes share. Their clients choose the ids, and resend the whole conversation."""

from base64 import b64decode
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from hashlib import sha256

import msgspec
from reactivex import Observable, Subject

from opencode_rx.engine import Attachment, Invalid, Run
from opencode_rx.events.deltas import merged
from opencode_rx.events.types import ApprovalRequested, Ask, Event
from opencode_rx.web.body import MAX_FILES
from opencode_rx.web.call import RouteCall
from opencode_rx.web.encoder import Chunk, to_sse

_Encoding = Callable[[Observable[Event]], Observable[Chunk]]


async def send(call: RouteCall, thread: str, key: str | None, text: str, files: list[Attachment]) -> Run:
    """Sends a message, once for each `key`.

    These clients show one turn at a time, so a new message interrupts the turn under way.
    """
    if len(files) > MAX_FILES:
        raise Invalid(f"A message may have {MAX_FILES} files at most.")
    run_id = None
    if key:
        run_id = "run_" + sha256(msgspec.json.encode([call.actor.id, thread, key])).hexdigest()[:32]
    return await call.engine.send(
        call.actor, text, thread_id=thread, create=True, run_id=run_id, mode="interrupt", files=files
    )


def attachment(name: str | None, base64: str) -> Attachment:
    """Decodes a file that came with a message."""
    try:
        return Attachment(name or "attachment", b64decode(base64, validate=True))
    except ValueError as error:
        raise Invalid("A file must be sent as base64 data. This service fetches no URL.") from error


async def encoded(
    call: RouteCall, run: Run, encoder: Callable[..., _Encoding], end: bytes = b""
) -> AsyncGenerator[bytes, None]:
    """Yields the run's log through an encoder, up to its end or to an ask that waits for this actor."""
    waiting: set[str] = set()
    frames: list[bytes] = []
    source: Subject[Event] = Subject()
    source.pipe(encoder(pause=lambda ask: ask.request_id in waiting), to_sse()).subscribe(frames.append)
    async with aclosing(await call.engine.follow(call.actor, run.id)) as pages:
        async for page in pages:
            events = merged(entry.event for entry in page)
            if waiting or any(isinstance(event, Ask) for event in events):
                waiting = await _waiting(call, run)
            for event in events:
                source.on_next(event)
            if frames:
                yield b"".join(frames)
                frames.clear()
            if not source.observers:  # the encoder has ended the response
                break
    source.on_completed()
    yield b"".join([*frames, end])


async def _waiting(call: RouteCall, run: Run) -> set[str]:
    """Returns the ids of the run's open asks that this actor can settle.

    At an approval for a role that the actor lacks, the response stays open until someone else decides.
    """
    asks = [ask.request for ask in await call.engine.asks(call.actor, run.id)]
    mine = (None, *call.actor.roles)
    return {ask.request_id for ask in asks if not isinstance(ask, ApprovalRequested) or ask.approver in mine}
