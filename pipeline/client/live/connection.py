"""The one connection to a server's event stream, shared by all subscribers.

It routes each frame to the subscribers of that frame's session, and reconnects for as long as anyone
listens. It also keeps the clock by which subscribers notice an outage, or a turn that has gone quiet.
"""

import asyncio
from collections import defaultdict
from contextlib import aclosing, suppress
from typing import NamedTuple, Protocol

import aiohttp

from opencode_rx.client.api.base import Client
from opencode_rx.errors import AuthError, ServerError
from opencode_rx.protocol.control import Malformed
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.retry import backoff

GONE_AFTER = 15  # seconds without a stream, after which subscribers are told of the outage
FIRST_FRAME = 10.0  # seconds to wait for it: a starting server may accept a connection and never answer

# A server that answers like this to our first few attempts is misconfigured, so waiting would not help.
_REFUSALS = (400, 404, 500)
_ATTEMPTS_IF_REFUSED = 4
_SILENT = "It does not answer."


class Listener(Protocol):
    """What a connection needs of a subscriber. `Subscription` explains each method."""

    root: str | None

    def take(self, frame: Frame) -> None: ...
    def repair(self) -> None: ...
    def connected(self, *, again: bool) -> None: ...
    def cut_off(self, message: str) -> None: ...
    def tick(self) -> list[str]: ...
    def compare(self, open: list[str], busy: set[str]) -> None: ...
    def fail(self, error: Exception) -> None: ...
    def close(self) -> None: ...


class _Attempt(NamedTuple):
    """How one connection to the stream went."""

    frames: int
    error: Exception | None  # None if the server closed the stream in good order


class Connection:
    """A server's event stream. It is open while it has listeners, or from `open` until `close`."""

    def __init__(self, client: Client, pool: aiohttp.ClientSession) -> None:
        self.origin = client.http.url
        self.up = asyncio.Event()
        self._client = client
        self._pool = pool
        self._listeners: dict[Listener, set[str]] = {}  # each with the sessions that are routed to it
        self._routes: dict[str | None, tuple[Listener, ...]] = {}
        self._watchers: tuple[Listener, ...] = ()  # those that listen to every session
        self._task: asyncio.Task[None] | None = None
        self._kept_open = False
        self._closed = False
        self._seconds_down = 0
        self._cause = _SILENT  # why the last attempt failed

    async def open(self) -> None:
        """Connects now, and stays connected even while nobody listens."""
        self._kept_open = True
        task = self._start()
        up = asyncio.create_task(self.up.wait())
        try:
            await asyncio.wait([up, task], timeout=3 * FIRST_FRAME, return_when=asyncio.FIRST_COMPLETED)
        finally:
            up.cancel()
        if task.done():
            task.result()
        if not up.done():
            raise ServerError(f"The event stream of {self.origin} did not open. {self._cause}")

    async def close(self) -> None:
        """Disconnects for good, and completes every listener."""
        self._closed = True
        task = self._task
        for listener in list(self._listeners):
            listener.close()
        if task:
            task.cancel()
            await asyncio.wait([task])

    def add(self, listener: Listener) -> bool:
        """Starts to deliver frames to `listener`. Returns False if the connection is closed."""
        if self._closed:
            listener.close()
            return False
        self._listeners[listener] = set()
        if listener.root:
            self.route(listener.root, listener)
        else:
            self._watchers += (listener,)
        self._start()
        return True

    def route(self, session: str, listener: Listener) -> None:
        """Adds a session to those of a listener that follows one tree."""
        sessions = self._listeners.get(listener)
        if listener.root and sessions is not None and session not in sessions:
            sessions.add(session)
            self._routes[session] = (*self._routes.get(session, ()), listener)

    def remove(self, listener: Listener) -> None:
        """Stops delivering to `listener`, and disconnects if nothing else needs the stream."""
        for session in self._listeners.pop(listener, ()):
            others = tuple(other for other in self._routes.pop(session) if other is not listener)
            if others:
                self._routes[session] = others
        self._watchers = tuple(other for other in self._watchers if other is not listener)
        if self._task and not (self._listeners or self._kept_open):
            self._task.cancel()
            self._task = None
            self.up.clear()

    def _start(self) -> asyncio.Task[None]:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._stay_connected())
            self._task.add_done_callback(self._fail_listeners)
        return self._task

    def _fail_listeners(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Exception):
            for listener in list(self._listeners):
                listener.fail(error)

    async def _stay_connected(self) -> None:
        """Reconnects at once after a healthy stream, and ever more slowly while none is."""
        loop = asyncio.get_running_loop()
        clock = asyncio.create_task(self._keep_time())
        pauses = backoff(0.02, 2)
        has_opened = False
        closed_at_once = 0  # streams in a row, by which the client knows to try another route
        refusals = 0
        try:
            while True:
                began = loop.time()
                frames, error = await self._read_stream(closed_at_once, again=has_opened)
                has_opened = has_opened or frames > 0
                if not has_opened and isinstance(error, ServerError) and error.status in _REFUSALS:
                    refusals += 1
                    if refusals == _ATTEMPTS_IF_REFUSED:
                        raise error

                # A broken stream also sends its greeting, so one frame alone proves little.
                if frames > 1 or (frames and loop.time() - began > 0.25):
                    pauses = backoff(0.02, 2)
                    closed_at_once = 0
                else:
                    closed_at_once = 0 if error else closed_at_once + 1
                await asyncio.sleep(next(pauses))
        finally:
            clock.cancel()

    async def _read_stream(self, closed_at_once: int, *, again: bool) -> _Attempt:
        """Delivers the frames of one connection until it ends. Only a refusal of access raises."""
        frames = 0
        try:
            async with (
                asyncio.timeout(FIRST_FRAME) as deadline,
                aclosing(self._client.stream(self._pool, closed_at_once)) as batches,
            ):
                async for batch in batches:
                    if batch and not frames:
                        deadline.reschedule(None)
                        self._announce(again=again)
                    frames += len(batch)
                    self._deliver(batch)
        except AuthError:
            raise
        except (ServerError, TimeoutError) as error:
            self._cause = str(error) or _SILENT
            return _Attempt(frames, error)
        finally:
            if self._task is asyncio.current_task():
                self.up.clear()
        return _Attempt(frames, None)

    def _announce(self, *, again: bool) -> None:
        self.up.set()
        self._seconds_down = 0
        for listener in list(self._listeners):
            listener.connected(again=again)

    def _deliver(self, batch: list[Frame]) -> None:
        """Gives each listener its share of a read in one go.

        The frames of many sessions come interleaved. To switch listeners at every frame would push each
        listener's state out of the processor's cache before it is needed again.
        """
        shares: defaultdict[Listener, list[Frame]] = defaultdict(list)
        for frame in batch if self._routes else ():
            body = frame.body
            if body.notable:
                self._route_child(frame)
            if body.control and body.session_id is None:
                for listener in self._listeners:
                    shares[listener].append(frame)
            else:
                for listener in self._routes.get(body.session_id, ()):
                    shares[listener].append(frame)
        shares.update(dict.fromkeys(self._watchers, batch))
        for listener, frames in shares.items():
            for frame in frames:
                if listener not in self._listeners:
                    break
                listener.take(frame)
                if type(frame.body) is Malformed:
                    listener.repair()

    def _route_child(self, frame: Frame) -> None:
        """Gives a new subagent's frames to whoever listens to its parent."""
        kin = frame.body.kin()
        if kin:
            parent, child = kin
            for listener in self._routes.get(parent, ()):
                self.route(child, listener)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.up.is_set():
                await self._check_open_turns()
                continue
            self._seconds_down += 1
            if self._seconds_down % GONE_AFTER == 0:
                for listener in list(self._listeners):
                    listener.cut_off(f"Lost OpenCode for {self._seconds_down} seconds. {self._cause}")

    async def _check_open_turns(self) -> None:
        """Asks once which sessions are busy, for all the listeners that want to know in this second."""
        open_turns = {listener: listener.tick() for listener in self._listeners}
        if not any(open_turns.values()):
            return
        with suppress(ServerError, TimeoutError):  # the next second tries again
            async with asyncio.timeout(5):
                busy = await self._client.busy()
            for listener, open in open_turns.items():
                if open and listener in self._listeners:
                    listener.compare(open, busy)
