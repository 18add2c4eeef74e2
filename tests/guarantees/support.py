"""Replays, and an event loop on which waiting takes no time."""

import asyncio
import json
import selectors
from contextlib import asynccontextmanager
from functools import wraps

import reactivex as rx

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import FakeServer, Stall, Step, Story, assert_invariants
from opencode_rx.testing.fake.server import sse
from tests.recorded import of, text

STREAMS = ("/event", "/global/event", "/api/event")


class _Impatient(selectors.DefaultSelector):
    """When no socket has anything, the clock jumps to the next timer."""

    now = 0.0

    def select(self, timeout=None):
        ready = super().select(timeout and min(timeout, 0.0005))
        self.now += timeout if timeout and not ready else 1e-5
        return ready


def _loop():
    selector = _Impatient()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    return loop


def in_virtual_time(test):
    """Runs an async test, whose servers are all on its own loop, for an hour of that loop's time at most."""

    @wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=_loop) as runner:
            return runner.run(asyncio.wait_for(test(*args, **kwargs), 3600))

    return run


def now():
    return asyncio.get_running_loop().time()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def frames_of(folder):
    lines = (folder / "stream.sse").read_bytes().split(b"\n")
    frames = (json.loads(line[6:]) for line in lines if line.startswith(b"data: "))
    return [frame.get("payload", frame) for frame in frames]


def record(major, *steps, **more):
    return Story([steps], **more).record(major)


def events_of(chunks, session=None, **source):
    """`chunks` are bytes, or frames as JSON."""
    events, only = [], [op.for_session(session)] if session else []
    chunks = (chunk if isinstance(chunk, bytes) else sse(chunk) for chunk in chunks)
    rx.from_iterable(chunks).pipe(oc.parse(**source), *only, op.standard()).subscribe(events.append)
    return events


def warnings(events):
    return [event.kind for event in of(events, oc.WarningEvent)]


def collect(frames):
    events = []
    frames.pipe(op.standard()).subscribe(events.append, events.append)
    return events


@asynccontextmanager
async def faked(major, **options):
    async with FakeServer(major, **options) as fake, oc.connect(fake.url, password=fake.password) as server:
        yield fake, server


def follow(run):
    events = []
    run.events.subscribe(events.append)
    return events


async def stalled(fake, server, *rest, **options):
    """A run that has said "One " and waits to say "two three"."""
    stall = Stall()
    run = server.run(fake.script(Step(["One ", stall, "two ", "three"], *rest), "."), **options)
    events = follow(run)
    await until(lambda: text(events) == "One ")
    return run, events, stall


async def whole(run):
    events = [event async for event in run]
    assert_invariants(events)
    return events
