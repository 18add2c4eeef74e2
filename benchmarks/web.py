"""The HTTP service on aiohttp and on uvicorn, under many clients and slow ones, and the two encoders."""

import asyncio
import json
import resource
import socket
import sys
import time
import zlib
from asyncio.subprocess import PIPE
from collections.abc import Iterator
from contextlib import asynccontextmanager
from io import BytesIO
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import psutil
import reactivex as rx
from reactivex import operators as ops

import opencode_rx as oc
from opencode_rx import operators as op, stores, web
from opencode_rx.engine import Actor, Engine, Host
from opencode_rx.testing import FakeServer, Step, Story, tools
from opencode_rx.web import to_ag_ui, to_ai_sdk, to_sse

SERVERS = ("aiohttp", "uvicorn")
CLIENTS = 1000
HEARTBEAT = b":\n\n"
# Each reply waits for an approval, so that every client is connected when it begins.
REPLIES = {
    "short": [Step(["word "] * 20)],
    "paced": [
        *[Step([f"word{n} " for n in range(4)], tools.read("a.txt"), delay=0.002)] * 400,
        Step("Done."),
    ],
    "long": [Step([f"word{n} " for n in range(50_000)])],
    "heavy": [*[Step([f"{n:9999} " for n in range(20)], tools.read("a.txt"))] * 60, Step("Done.")],
}


async def play():
    """The fake OpenCode, which has a process of its own so that the service's load does not pace it."""
    async with FakeServer(2, approvals=True) as fake:
        markers = {
            name: fake.script(Step("", tools.shell("true")), *steps) for name, steps in REPLIES.items()
        }
        print(json.dumps([fake.url, markers]), flush=True)
        await asyncio.Future()


async def serve(name, url, store_url):
    """The service under test, which also has a process of its own."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=2 * CLIENTS)
    actor = web.bearer("t", Actor("owner"))
    async with (
        oc.connect(url) as server,
        stores.open(store_url) as store,
        Engine(store, Host(server)) as engine,
    ):
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
        if name == "uvicorn":
            import uvicorn

            config = uvicorn.Config(web.asgi(engine, actor), log_level="warning", ws="none")
            await uvicorn.Server(config).serve([listener])
        else:
            from aiohttp.web import AppRunner, SockSite

            runner = AppRunner(web.application(engine, actor), access_log=None)
            await runner.setup()
            await SockSite(runner, listener, backlog=2 * CLIENTS).start()
            await asyncio.Future()


class Client:
    def __init__(self, name, http, markers, process):
        self.name, self.http, self.markers, self.process = name, http, markers, process

    async def begin(self, reply):
        """Starts a run, and gives the approval that it waits for."""
        async with self.http.post("chat", json={"message": self.markers[reply]}) as response:
            async for line in response.content:
                if b'"approval_requested"' in line:
                    request = json.loads(line[6:])["request_id"]
                    return {"run_id": response.headers["X-Agent-Run-Id"], "request_id": request}
        raise AssertionError("The run asked for no approval.")

    def open(self, ask):
        return self.http.get(f"chat/{ask['run_id']}/stream")

    async def live(self, reply, clients, stalled=0):
        """Seconds until every client has the whole run, how many events that is, and the run."""
        ask = await self.begin(reply)
        responses = await asyncio.gather(*(self.open(ask) for _ in range(stalled + clients)))
        began = time.perf_counter()
        await self.http.post("tool-call/approve", json=ask)
        sums = await asyncio.gather(*map(checksum, responses[stalled:]))
        seconds = time.perf_counter() - began
        sums += [await checksum(response) for response in responses[:stalled]]
        _, body = await self.replay(ask)
        assert set(sums) == {zlib.crc32(body.translate(None, HEARTBEAT))}
        return seconds, check(body, reply), ask

    async def replay(self, ask):
        began = time.perf_counter()
        body = await (await self.open(ask)).read()
        return time.perf_counter() - began, body.replace(HEARTBEAT, b"")


async def checksum(response):
    """Of all but the characters that heartbeats are made of."""
    crc = 0
    async for data in response.content.iter_any():
        crc = zlib.crc32(data.translate(None, HEARTBEAT), crc)
    return crc


def check(body, reply):
    lines = body.split(b"\n")[:-1]
    events = [json.loads(line[6:]) for line in lines[1::3]]
    assert lines[::3] == [b"id: %d" % seq for seq in range(1, len(events) + 1)]
    text = "".join(event["text"] for event in events if event["type"] == "text_delta")
    assert text == "".join(chunk for step in REPLIES[reply] for chunk in step.text)
    assert events[-1]["status"] == "completed"
    return len(events)


@asynccontextmanager
async def started(*command):
    """A process, and its first line."""
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE)
    try:
        yield psutil.Process(process.pid), (await process.stdout.readline()).decode()
    finally:
        process.kill()
        await process.wait()


@asynccontextmanager
async def service(name, folder):
    async with started(sys.executable, "-m", "benchmarks.web", "fake") as (_, line):
        url, markers = json.loads(line)
        store_url = f"sqlite:///{folder}/{name}.db"
        async with started(sys.executable, "-m", "benchmarks.web", name, url, store_url) as (process, link):
            how = {"headers": {"Authorization": "Bearer t"}, "connector": aiohttp.TCPConnector(limit=0)}
            async with aiohttp.ClientSession(link.strip(), raise_for_status=True, **how) as http:
                yield Client(name, http, markers, process)


async def fan_out(client):
    alone, _, _ = await client.live("paced", 1)
    seconds, events, _ = await client.live("paced", CLIENTS)
    assert events > 2000  # deltas merge under load, and the tool calls do not
    measured = f"all got all {events:,} events in {seconds:.2f} s (one client: {alone:.2f} s)"
    return f"{client.name}: {CLIENTS:,} clients on one live run, SQLite", measured, "all get every event"


async def stall(client):
    alone, _, _ = await client.live("heavy", 1)
    beside, _, ask = await client.live("heavy", 1, stalled=1)
    measured = f"{beside:.2f} s (alone: {alone:.2f} s)"
    yield f"{client.name}: a 24 MB run, beside a stalled client", measured, "not slowed"
    before, stalled = client.process.memory_info().rss, []
    for _ in range(10):  # one by one, so that they share no page
        stalled.append(await client.open(ask))
        while client.process.cpu_percent(0.1) > 10:
            await asyncio.sleep(0.05)
    held = max(0, client.process.memory_info().rss - before) / len(stalled) / 1e6
    assert len({await checksum(response) for response in stalled}) == 1
    yield f"{client.name}: memory for each client stalled on that run", f"{held:.1f} MB", "bounded"


async def replay(client, reply):
    _, events, ask = await client.live(reply, 1)
    runs = [await client.replay(ask) for _ in range(5)]
    assert all(check(body, reply) == events for _, body in runs)
    return (
        f"{client.name}: reading a run of {events:,} events again",
        rate(events, median(s for s, _ in runs)),
        "",
    )


async def large_body(client, what, body, status):
    """The longest that another client waits while the service takes in `body`."""
    sending = asyncio.ensure_future(client.http.post("chat", data=BytesIO(body), raise_for_status=False))
    longest = 0
    while not sending.done():
        began = time.perf_counter()
        await (await client.http.get("features")).read()
        longest = max(longest, time.perf_counter() - began)
    async with sending.result() as response:
        assert response.status == status
    return f"{client.name}: the wait beside a 30 MB body of {what}", f"{longest * 1000:.0f} ms", "not stalled"


async def http_rows(name, folder):
    arrays = b'{"message": [' + b"[]," * 10_000_000
    file = b'{"message": "Read it", "files": [{"name": "a.txt", "content": "%b"}]}' % (b"YWFh" * 7_500_000)
    async with service(name, folder) as client:
        found = [await replay(client, "short"), await replay(client, "long"), await fan_out(client)]
        found += [row async for row in stall(client)]
        found.append(await large_body(client, "empty arrays", arrays, 413))
        found.append(await large_body(client, "one file", file, 200))
        return found


def encoder_rows():
    encoders = {
        "AI SDK": (to_ai_sdk("run"), "text-delta"),
        "AG-UI": (to_ag_ui("t", "run"), "TEXT_MESSAGE_CONTENT"),
    }
    for steps in (1, 500):
        script = [*[Step(["word "] * 200, tools.read("a.txt"))] * (steps - 1), Step(["word "] * 200)]
        recording = BytesIO(Story([script]).record(2).stream)
        events = oc.from_file(recording).pipe(op.standard(), ops.to_list()).run()
        for name, (encoder, kind) in encoders.items():
            times = []
            for _ in range(5):
                source, frames = rx.Subject(), []
                began = time.perf_counter()
                source.pipe(encoder, to_sse()).subscribe(frames.append)
                for event in events:
                    source.on_next(event)
                times.append(time.perf_counter() - began)
                chunks = [json.loads(frame[6:]) for frame in frames]
                assert "".join(c["delta"] for c in chunks if c["type"] == kind) == "word " * 200 * steps
            yield f"{name} encoder: {len(events):,} events to bytes", rate(len(events), median(times)), ""


def rate(events, seconds):
    return f"{seconds * 1000:,.1f} ms, {events / seconds:,.0f} events/s"


def rows() -> Iterator[tuple[str, str, str]]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * CLIENTS), hard))
    with TemporaryDirectory() as folder:
        for name in SERVERS:
            yield from asyncio.run(http_rows(name, folder))
    yield from encoder_rows()


if __name__ == "__main__":  # one of the processes that `rows` starts
    asyncio.run(play() if sys.argv[1] == "fake" else serve(*sys.argv[1:]))
