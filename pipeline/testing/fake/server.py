"""An imitation of OpenCode's HTTP server, for tests that want speed or faults."""

import asyncio
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from random import Random
from typing import Any, Self

import msgspec
from aiohttp import encode_basic_auth, web
from aiohttp.typedefs import Handler
from attrs import Factory, define

from opencode_rx.testing.fake.player import FakeStage
from opencode_rx.testing.fake.rest import RestRequest, Route
from opencode_rx.testing.fake.rest1 import Rest1
from opencode_rx.testing.fake.rest2 import Rest2
from opencode_rx.testing.fake.voice import DIRECTORY, FakeWire, Json
from opencode_rx.testing.steps import Step

_HEARTBEAT = 10


def sse(frame: Json) -> bytes:
    """Encodes a frame as one event of a stream."""
    return b"data: %b\n\n" % msgspec.json.encode(frame)


@define(eq=False)
class _Stream:
    wrapped: bool  # as 1.x's /global/event is
    unsent: list[bytes] = Factory(list)
    ready: asyncio.Event = Factory(asyncio.Event)
    ending: str | None = None

    def put(self, frame: Json) -> None:
        self.write(sse({"directory": DIRECTORY, "payload": frame} if self.wrapped else frame))

    def write(self, chunk: bytes) -> None:
        self.unsent.append(chunk)
        self.ready.set()


class FakeServer:
    """Listens on loopback inside `async with`, and plays the same scripts as the scripted model.

    With `approvals`, every shell call asks first. Permission rules, files and MCP are not imitated.

    Example:
        async with FakeServer(2) as fake, oc.connect(fake.url) as server:
            assert (await server.run(fake.script("Hello"))).output == "Hello"
    """

    def __init__(self, major: int = 2, *, approvals: bool = False, password: str | None = None) -> None:
        wire = FakeWire(self.publish, lambda: time.time_ns() // 1_000_000, secrets.randbits(64))
        self._stage = FakeStage(major, wire, approvals=approvals)
        self._rest = (Rest1 if major == 1 else Rest2)(self._stage)
        self._streams: set[_Stream] = set()
        self._silenced: set[_Stream] = set()
        self._heard, self._reachable = asyncio.Event(), asyncio.Event()
        self._reachable.set()
        self._port = 0
        self.password = password  # change it, and the next request gets 401
        self.withhold: tuple[str, ...] = ()  # frames whose type starts so happen, but are on no stream
        self.requests: list[str] = []  # such as "GET /session/status"
        self.intercept: Callable[[web.Request], Awaitable[web.StreamResponse | None]] | None = None

    @property
    def url(self) -> str:
        """Where it listens."""
        return f"http://127.0.0.1:{self._port}"

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    def script(self, *steps: str | Step) -> str:
        """Adds a script and returns its marker. A prompt that holds the marker plays it."""
        marker = f"[[script-{len(self._stage.scripts)}]]"
        self._stage.scripts[marker] = steps
        return marker

    def answer(self, *steps: str | Step) -> None:
        """Sets the script for prompts without a marker."""
        self._stage.unscripted = steps

    def publish(self, *frames: Json) -> None:
        """Makes frames happen, such as a recording's: they go to the open streams and into the REST state."""
        for frame in frames:
            self._rest.apply(frame)
            if not frame["type"].startswith(self.withhold):
                for stream in self._streams:
                    stream.put(frame)

    async def replay(self, frames: Sequence[Json], gaps: Iterable[range] = (), seed: int = 0) -> None:
        """Publishes `frames`, with the stream cut for those in `gaps`.

        It goes on while a client repairs, at an uneven pace that `seed` decides.
        """
        random, done = Random(seed), 0

        async def play(frames: Sequence[Json]) -> None:
            await self.subscribed()
            await asyncio.sleep(random.choice((0, 0.02)))  # the repair may come first, or what follows
            for frame in frames:
                for _ in range(random.choice((0, 0, 0, 1, 3, 10, 60))):
                    await asyncio.sleep(0)
                self.publish(frame)

        for gap in gaps:
            await play(frames[done : gap.start])
            with self.gap(reset=random.random() < 0.5):
                self.publish(*frames[gap.start : gap.stop])
            done = gap.stop
        await play(frames[done:])

    def inject(self, raw: bytes) -> None:
        """Writes bytes to the open streams, and nowhere else."""
        for stream in self._streams:
            stream.write(raw)

    async def subscribed(self) -> None:
        """Returns once a stream is open."""
        while not self._streams:
            self._heard.clear()
            await self._heard.wait()

    def cut(self, *, reset: bool = False) -> None:
        """Ends the streams after what was published so far: with a clean EOF, or in mid-frame."""
        for stream in self._streams | self._silenced:
            stream.ending = "reset" if reset else "eof"
            stream.write(b'data: {"type":' if reset else b"")
        self._streams, self._silenced = set(), set()

    def silence(self) -> None:
        """Leaves the open streams open, and never sends them another byte."""
        self._streams, self._silenced = set(), self._silenced | self._streams

    @contextmanager
    def gap(self, *, reset: bool = False) -> Iterator[None]:
        """Cuts the streams, and keeps new ones waiting. What happens meanwhile is on no stream."""
        self.cut(reset=reset)
        self._reachable.clear()
        try:
            yield
        finally:
            self._reachable.set()

    def break_event(self) -> None:
        """Makes /event close after its first frame, as some 1.x releases do. /global/event still works."""

        async def close(request: web.Request) -> web.Response | None:
            hello = web.Response(body=sse(self._rest.connected), content_type="text/event-stream")
            return hello if request.path == "/event" else None

        self.intercept = close

    async def kill(self) -> None:
        """Stops listening and working, without a last frame. Sessions and messages outlive it."""
        self._rest.restart()
        self.cut(reset=True)
        await self._runner.cleanup()

    async def start(self) -> None:
        """Starts to listen. After a `kill`, it does so at the same address."""
        app = web.Application(middlewares=[self._guard], client_max_size=1 << 28)
        for path in self._rest.streams:
            app.router.add_get(path, self._stream)
        for name, route in self._rest.routes().items():
            method, path = name.split()
            app.router.add_route(method, path, partial(_serve, route))
        app.router.add_get("/{rest:.*}", _web_app)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        await web.SockSite(self._runner, listener, backlog=4096).start()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self.requests.append(f"{request.method} {request.path}")
        given = request.headers.get("Authorization")
        if self.password and given != encode_basic_auth("opencode", self.password):
            raise web.HTTPUnauthorized
        response = await self.intercept(request) if self.intercept else None
        return await handler(request) if response is None else response

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        await self._reachable.wait()
        stream = _Stream(wrapped=request.path == "/global/event")
        self._streams.add(stream)
        self._heard.set()
        stream.put(self._rest.connected)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while stream.unsent or not stream.ending:
                    await response.write(b"".join(await self._next(stream)))
                if stream.ending == "reset" and request.transport:
                    request.transport.close()
        finally:
            self._streams.discard(stream)
        return response

    async def _next(self, stream: _Stream) -> Sequence[bytes]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT):
                await stream.ready.wait()
        stream.ready.clear()
        chunks, stream.unsent = stream.unsent, []
        if not chunks and stream in self._streams:
            return [self._rest.heartbeat]
        return chunks


async def _serve(route: Route, request: web.Request) -> web.StreamResponse:
    body: Any = await request.json() if request.can_read_body else {}
    answer = route(RestRequest(request.query, body, **request.match_info))
    if answer is None:
        return web.Response(status=204)
    if isinstance(answer, web.Response):
        return answer
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


async def _web_app(_: web.Request) -> web.Response:
    return web.Response(text="<!doctype html>", content_type="text/html")
