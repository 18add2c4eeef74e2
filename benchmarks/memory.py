"""A watcher's memory over ten million frames and 100,000 sessions, from the socket to the results."""

import asyncio
import multiprocessing
import re
from collections.abc import Iterator
from multiprocessing.connection import Connection

import psutil
from aiohttp import web

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import FakeServer, Step, Story, tools

SESSIONS = 100_000  # half of them are subagents
WARM = 30_000  # by then every cache is full
_ANSWER = "word " * 170


def copies(major: int, story: Story, count: int) -> Iterator[bytes]:
    """The story again and again, each time under new ids."""
    pieces = re.split(rb"(?<=_)[0-9a-f]{8}(?=[0-9a-f]{18})", story.record(major).stream)
    return ((b"%08x" % n).join(pieces) for n in range(count))


def _story() -> Story:
    first = Step("", tools.subagent("[[child]]"), tools.shell("echo hi"), tools.todos({"Work": "pending"}))
    return Story([[first, _ANSWER]], {"[[child]]": ["Done"]})


def _serve(major: int, parent: Connection) -> None:
    async def flood(request: web.Request) -> web.StreamResponse | None:
        if not request.path.endswith("/event"):
            return None
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"type":"server.connected"}\n\n')
        await asyncio.to_thread(parent.recv)
        for stream in copies(major, _story(), SESSIONS // 2):
            await response.write(stream)
        return await asyncio.Future()

    async def main() -> None:
        async with FakeServer(major) as fake:
            fake.intercept = flood
            parent.send(fake.url)
            await asyncio.Future()

    asyncio.run(main())


async def _watch(server_end: Connection) -> dict[int, float]:
    """Resident MiB, by the number of sessions that have ended."""
    resident, ended = {}, 0
    async with oc.connect(server_end.recv()) as server:
        asyncio.get_running_loop().call_later(0.5, server_end.send, None)
        async for result in oc.iterate(server.frames.pipe(op.standard(), op.of_type(oc.Result))):
            assert (result.status, result.output) == ("completed", _ANSWER), result
            if (ended := ended + 2) in (WARM, SESSIONS):
                resident[ended] = psutil.Process().memory_info().rss / 2**20
            if ended == SESSIONS:
                break
    return resident


def _measure(major: int, report: Connection) -> None:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(major, theirs))
    server.start()
    try:
        report.send(asyncio.run(_watch(ours)))
    finally:
        server.kill()


def rows() -> Iterator[tuple[str, str, str]]:
    for major in (1, 2):
        ours, theirs = multiprocessing.Pipe()
        with theirs:  # a new process, whose heap no other benchmark has grown
            multiprocessing.get_context("spawn").Process(target=_measure, args=(major, theirs)).start()
        resident = ours.recv()
        frames = len(_story().record(major).frames) * SESSIONS // 2
        what = f"{major}.x watcher's memory at {WARM:,} and {SESSIONS:,} sessions, {frames / 1e6:.0f}M frames"
        yield what, f"{resident[WARM]:.0f} MiB, {resident[SESSIONS]:.0f} MiB", "flat"
