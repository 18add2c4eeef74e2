"""Server-sent events from a log. A client is sent a page at a time, so a slow one holds up nobody else."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

import msgspec
from aiohttp import web

from opencode_rx.engine import Run
from opencode_rx.storage.types import Entry
from opencode_rx.web import public
from opencode_rx.web.refusals import log

HEARTBEAT = 15.0
STALLED = 20  # heartbeats; a client that takes nothing for this long is dropped, and can resume

OPEN = web.AppKey("open_streams", set[asyncio.Task[None]])

_SLICE = 1 << 16  # the transport copies what it is given, and would hold a whole page a second time
_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-store, no-transform",
    "X-Accel-Buffering": "no",
    "X-Content-Type-Options": "nosniff",
}
_latest: tuple[list[Entry], bytes] = [], b""


def run_headers(run: Run) -> dict[str, str]:
    return {"X-Agent-Run-Id": run.id, "X-Agent-Thread-Id": run.thread_id}


async def frames(pages: AsyncGenerator[list[Entry], None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(pages):
        async for page in pages:
            yield _frames(page)


def _frames(page: list[Entry]) -> bytes:
    """The followers of a log wake one after another with the same list, so it is encoded once."""
    global _latest
    latest = _latest
    if latest[0] is not page:
        latest = _latest = page, b"".join(map(_frame, page))
    return latest[1]


def _frame(entry: Entry) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (entry.seq, msgspec.json.encode(public.event(entry.event)))


async def stream(
    request: web.Request, body: AsyncGenerator[bytes, None], headers: Mapping[str, str]
) -> web.StreamResponse:
    """Sends `body`. If it cannot be finished the connection breaks, so that no client takes it for whole."""
    response = web.StreamResponse(headers={**_HEADERS, **headers})
    await response.prepare(request)
    sender = _Sender(response)
    task = asyncio.create_task(sender.send(body))
    request.app[OPEN].add(task)
    try:
        await sender.keep_alive(task)
    except ConnectionError:
        pass
    except Exception:
        log.exception("The stream of %s failed", request.rel_url.raw_path)
    finally:
        request.app[OPEN].discard(task)
        task.cancel()
        if not sender.finished and request.transport:
            request.transport.abort()
    return response


async def close_all(app: web.Application) -> None:
    """A server that shuts down would wait a minute for each open stream."""
    for task in app[OPEN]:
        task.cancel()


class _Sender:
    def __init__(self, response: web.StreamResponse) -> None:
        self._response = response
        self._blocked: int | None = None  # heartbeats since the write under way began
        self.finished = False

    async def send(self, body: AsyncGenerator[bytes, None]) -> None:
        async with aclosing(body):
            await self._response.write(b":\n\n")  # some proxies hold the headers until there is a body
            async for data in body:
                for start in range(0, len(data), _SLICE):
                    self._blocked = 0
                    await self._response.write(data[start : start + _SLICE])
                self._blocked = None
        self.finished = True

    async def keep_alive(self, sending: asyncio.Task[None]) -> None:
        """Returns when the sending has ended or stalled. A heartbeat also finds a client that has gone."""
        while (await asyncio.wait([sending], timeout=HEARTBEAT))[1]:
            if self._blocked is None:
                await self._response.write(b":\n\n")
            elif self._blocked < STALLED:
                self._blocked += 1
            else:
                return
        if not sending.cancelled():
            sending.result()
