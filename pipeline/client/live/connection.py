"""The one connection to a server's stream. It routes frames by session, and reconnects for ever."""

import asyncio
import random
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

import aiohttp

from opencode_rx.client.api.base import Client
from opencode_rx.errors import AuthError, ServerError
from opencode_rx.events.content import Failure
from opencode_rx.protocol.control import Gap, Halt, Malformed
from opencode_rx.protocol.frames import Frame

if TYPE_CHECKING:
    from opencode_rx.client.live.subscription import Feed

GONE_AFTER = 15  # seconds without a connection, after which open turns fail
FIRST_FRAME = 10.0  # a starting server may accept a connection and never answer it
_REFUSALS = (400, 404, 500)  # such as a bad configuration; if the stream never opened, waiting is no use


class Link:
    def __init__(self, client: Client, pool: aiohttp.ClientSession) -> None:
        self.origin = client.http.url
        self.up = asyncio.Event()
        self._client = client
        self._pool = pool
        self._feeds: dict[Feed, set[str]] = {}  # each with the sessions that are routed to it
        self._routes: dict[str | None, tuple[Feed, ...]] = {}
        self._watchers: tuple[Feed, ...] = ()  # of the whole server
        self._task: asyncio.Task[None] | None = None
        self._kept = self._closed = False
        self._down = 0  # seconds
        self._cause = "It does not answer."

    async def open(self) -> None:
        """Connects now, and stays connected even while nobody listens."""
        self._kept, task = True, self._start()
        up = asyncio.create_task(self.up.wait())
        try:
            await asyncio.wait([up, task], timeout=3 * FIRST_FRAME, return_when=asyncio.FIRST_COMPLETED)
        finally:
            up.cancel()
        if error := task.exception() if task.done() else None:
            raise error
        if not up.done():
            raise ServerError(f"The event stream of {self.origin} did not open. {self._cause}")

    async def close(self) -> None:
        self._closed, task = True, self._task
        for feed in list(self._feeds):
            feed.close()
        if task:
            task.cancel()
            await asyncio.wait([task])

    def add(self, feed: "Feed") -> bool:
        if self._closed:
            feed.end()
            return False
        self._feeds[feed] = set()
        if feed.root:
            self.route(feed.root, feed)
        else:
            self._watchers += (feed,)
        self._start()
        return True

    def route(self, session: str, feed: "Feed") -> None:
        if feed.root and feed in self._feeds and session not in self._feeds[feed]:
            self._feeds[feed].add(session)
            self._routes[session] = (*self._routes.get(session, ()), feed)

    def remove(self, feed: "Feed") -> None:
        for session in self._feeds.pop(feed, ()):
            if rest := tuple(other for other in self._routes.pop(session) if other is not feed):
                self._routes[session] = rest
        self._watchers = tuple(other for other in self._watchers if other is not feed)
        if self._task and not (self._feeds or self._kept):
            self._task.cancel()
            self._task = None
            self.up.clear()

    def _start(self) -> asyncio.Task[None]:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._live())
            self._task.add_done_callback(self._died)
        return self._task

    def _died(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            for feed in list(self._feeds):
                feed.fail(error)

    async def _live(self) -> None:
        clock = asyncio.create_task(self._clock())
        loop, failures, misses, resumed = asyncio.get_running_loop(), 0, 0, False
        try:
            while True:
                began = loop.time()
                frames, clean = await self._connection(failures, resumed, patient=resumed or misses < 3)
                lasted = loop.time() - began > 0.25
                healthy = frames > 1 or (frames and lasted)  # `server.connected` alone proves little
                failures = failures + 1 if clean and not healthy else 0
                misses, resumed = 0 if healthy else misses + 1, resumed or frames > 0
                await asyncio.sleep(min(0.02 * 2 ** min(misses, 10), 2) * random.uniform(0.5, 1))
        finally:
            clock.cancel()

    async def _connection(self, failures: int, resumed: bool, patient: bool) -> tuple[int, bool]:
        """How many frames it carried, and whether the server closed it in good order."""
        frames = 0
        try:
            async with (
                asyncio.timeout(FIRST_FRAME) as deadline,
                aclosing(self._client.stream(self._pool, failures)) as batches,
            ):
                async for batch in batches:
                    if batch and not frames:
                        deadline.reschedule(None)
                        self._opened(resumed)
                    frames += len(batch)
                    self._deliver(batch)
        except AuthError:
            raise
        except (ServerError, TimeoutError) as error:
            if isinstance(error, ServerError) and error.status in _REFUSALS and not patient:
                raise
            self._cause = str(error) or "It does not answer."
            return frames, False
        finally:
            if self._task is asyncio.current_task():
                self.up.clear()
        return frames, True

    def _opened(self, resumed: bool) -> None:
        self.up.set()
        self._down = 0
        for feed in list(self._feeds):
            if resumed:
                gap = Gap("gap", "The stream was cut. What the server has stored of the gap follows.")
                feed.take(Frame(body=gap, origin=self.origin))
            if resumed or not feed.joined.is_set():
                feed.repair()

    def _deliver(self, batch: list[Frame]) -> None:
        routes = self._routes
        for frame in batch:
            body = frame.body
            if body.notable and (kin := body.kin()):
                for feed in routes.get(kin[0], ()):
                    self.route(kin[1], feed)
            for feed in routes.get(body.session_id, ()):
                feed.take(frame)
            if body.control and body.session_id is None:
                for feed in list(self._feeds):
                    feed.take(frame)
                    if type(body) is Malformed:
                        feed.repair()
            else:
                for feed in self._watchers:
                    feed.take(frame)

    async def _clock(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._down += not self.up.is_set()
            if self._down and self._down % GONE_AFTER == 0:
                failure = Failure("server_gone", f"Lost OpenCode for {self._down} seconds. {self._cause}")
                for feed in list(self._feeds):
                    feed.interrupt(Halt("failed", failure))
            elif not self._down and (due := {feed: open for feed in self._feeds if (open := feed.second())}):
                with suppress(ServerError, TimeoutError):
                    async with asyncio.timeout(5):
                        busy = await self._client.busy()
                    for feed, open in due.items():
                        if feed in self._feeds:
                            feed.check(open, busy)
