"""Sends a log as server-sent events.

A client is sent one page of the log at a time, and the next is read only when it has taken that one. So a
slow client holds up nobody else, and costs no more memory than a page.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

import msgspec

from opencode_rx.engine import Run
from opencode_rx.storage.types import Entry
from opencode_rx.web import public
from opencode_rx.web.messages import EventStream, Request
from opencode_rx.web.refusals import log

HEARTBEAT = 15.0  # seconds
STALLED = 20  # heartbeats; a client that takes nothing for this long is dropped, and can resume
HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-store, no-transform",
    "X-Accel-Buffering": "no",
    "X-Content-Type-Options": "nosniff",
}

Write = Callable[[bytes], Awaitable[None]]

_COMMENT = b":\n\n"
_SLICE = 1 << 16  # bytes; a transport copies what it is given, and would hold a whole page a second time
_latest: tuple[list[Entry], bytes] = [], b""


def run_headers(run: Run) -> dict[str, str]:
    """Returns the headers that tell a client which run a stream belongs to."""
    return {"X-Agent-Run-Id": run.id, "X-Agent-Thread-Id": run.thread_id}


async def frames(pages: AsyncGenerator[list[Entry], None]) -> AsyncGenerator[bytes, None]:
    """Encodes each page of a log as server-sent events, with only what a client may see."""
    async with aclosing(pages):
        async for page in pages:
            yield _encode(page)


def _encode(page: list[Entry]) -> bytes:
    # The followers of a log wake one after another with the same list, so the last result is kept.
    global _latest
    latest = _latest
    if latest[0] is not page:
        latest = _latest = page, b"".join(map(_frame, page))
    return latest[1]


def _frame(entry: Entry) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (entry.seq, msgspec.json.encode(public.event(entry.event)))


async def deliver(request: Request, stream: EventStream, write: Write, stop: asyncio.Future[None]) -> bool:
    """Writes `stream` until it ends, fails or stalls, or until `stop` is done. Returns whether it ended.

    If it did not, the caller breaks the connection, so that no client takes a part for the whole.
    """
    writer = _Writer(write)
    sending = asyncio.create_task(writer.send(stream.body))
    try:
        while not (sending.done() or stop.done() or writer.stalled):
            done, _ = await asyncio.wait([sending, stop], timeout=HEARTBEAT, return_when="FIRST_COMPLETED")
            if not done:
                await writer.beat()
        if sending.done():
            sending.result()
            return True
    except ConnectionError:
        pass  # the client has gone
    except Exception:
        log.exception("The stream of %s failed", request.path)
    finally:
        sending.cancel()
    return False


class _Writer:
    """Writes a stream's data, and heartbeats in the pauses between."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._writing = False
        self._waited = 0  # heartbeats since the write under way began

    @property
    def stalled(self) -> bool:
        return self._waited > STALLED

    async def send(self, body: AsyncGenerator[bytes, None]) -> None:
        async with aclosing(body):
            await self._write(_COMMENT)  # some proxies hold the headers until there is a body
            async for data in body:
                self._writing = True
                for start in range(0, len(data), _SLICE):
                    await self._write(data[start : start + _SLICE])
                    self._waited = 0
                self._writing = False

    async def beat(self) -> None:
        """Keeps proxies from closing a quiet stream, and finds out if the client has gone."""
        if self._writing:
            self._waited += 1
            return
        try:
            async with asyncio.timeout(HEARTBEAT * STALLED):
                await self._write(_COMMENT)
        except TimeoutError:
            raise ConnectionError("The client has stopped reading.") from None
