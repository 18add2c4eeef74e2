"""The engine on the fake server: many turns at once, the first token, a crowded queue, and a takeover."""

import asyncio
import resource
import sys
import time
from asyncio.subprocess import PIPE
from collections.abc import Iterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Actor, Engine, Host

TURNS = 1000
WORDS = [f"word{n} " for n in range(200)]
SHORT, STALLED = "[[script-0]]", "[[script-1]]"
ADA = Actor("ada")


async def fake():
    """Every stalled turn waits in mid-text for a line of input."""
    from opencode_rx.testing import FakeServer, Stall, Step

    async with FakeServer(2) as server:
        stall = Stall()
        markers = (
            server.script(Step(WORDS[:3], delay=0.002)),
            server.script(Step([*WORDS[:20], stall, *WORDS[20:]])),
        )
        assert markers == (SHORT, STALLED)
        print(server.url, flush=True)
        await asyncio.to_thread(input)
        print(server.requests.count("GET /api/event"), flush=True)
        stall.release()
        await asyncio.Future()


async def crowd(url, store_url):
    """In a process of its own, whose peak memory is then the engine's."""
    async with (
        oc.connect(url) as server,
        stores.open(store_url) as store,
        Engine(store, Host(server)) as engine,
    ):
        began = time.perf_counter()
        actors = [Actor(f"user{n}") for n in range(TURNS)]
        runs = await asyncio.gather(*[engine.send(actor, STALLED) for actor in actors])
        await asyncio.gather(*map(first_token, [engine] * TURNS, actors, runs))
        assert len(await engine.live_runs()) == TURNS
        print("all at once", flush=True)
        await asyncio.gather(*map(check, [engine] * TURNS, actors, runs))
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{peak >> 10} MB at most; all done in {seconds:.1f} s", flush=True)


async def doomed(url, store_url):
    async with (
        oc.connect(url) as server,
        stores.open(store_url) as store,
        Engine(store, Host(server)) as engine,
    ):
        await first_token(engine, ADA, await engine.send(ADA, STALLED, run_id="doomed"))
        print("in mid-text", flush=True)
        await asyncio.Future()


@asynccontextmanager
async def process(role, *arguments):
    command = sys.executable, "-m", "benchmarks.engine", role.__name__, *arguments
    child = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        yield child, await line(child)
    finally:
        if child.returncode is None:
            child.kill()
        await child.wait()


async def line(child):
    said = await child.stdout.readline()
    assert said, "A process of the benchmark failed."
    return said.decode().strip()


async def first_token(engine, actor, run):
    async with aclosing(await engine.follow(actor, run.id)) as pages:
        async for page in pages:
            if any(isinstance(event, oc.TextDelta) for _, event in page):
                return
    raise AssertionError(await engine.result(actor, run.id))


async def check(engine, actor, run):
    events = [event async for page in await engine.follow(actor, run.id) for _, event in page]
    assert "".join(event.text for event in events if isinstance(event, oc.TextDelta)) == "".join(WORDS)
    assert events[-1].status == "completed" and len(await engine.ledger(actor)) == 1


async def many(store_url):
    async with process(fake) as (server, url), process(crowd, url, store_url) as (engine, _):
        server.stdin.write(b"\n")
        assert await line(server) == "1"  # subscription
        return await line(engine)


async def added_wait(store_url):
    async with (
        process(fake) as (_, url),
        oc.connect(url) as server,
        stores.open(store_url) as store,
        Engine(store, Host(server)) as engine,
    ):
        added = [[], []]
        for _ in range(60):
            session = thread_id = None
            for waits in added:
                began = time.perf_counter()
                async for event in server.run(SHORT, session=session):
                    if isinstance(event, oc.TextDelta) and not event.offset:
                        plain = time.perf_counter() - began
                began = time.perf_counter()
                await first_token(engine, ADA, run := await engine.send(ADA, SHORT, thread_id=thread_id))
                waits.append(1000 * (time.perf_counter() - began - plain))
                assert (await engine.result(ADA, run.id)).output == event.output == "".join(WORDS[:3])
                session, thread_id = event.session_id, run.thread_id
    return "{:.1f} ms in a new thread, {:.1f} ms in its second turn (medians)".format(*map(median, added))


async def crowded_queue(store_url):
    async with (
        process(fake) as (_, url),
        oc.connect(url) as server,
        stores.open(store_url) as store,
        Engine(store, Host(server)) as engine,
    ):
        seconds = {100: [], 400: []}
        for count in [100, 400] * 5:  # a round takes a few milliseconds, so one alone says little
            first = await engine.send(ADA, STALLED)
            await first_token(engine, ADA, first)
            began = time.process_time()
            await asyncio.gather(*[engine.send(ADA, SHORT, thread_id=first.thread_id) for _ in range(count)])
            seconds[count].append(time.process_time() - began)
            assert len(await engine.queue(ADA, first.thread_id)) == count
            await engine.delete(ADA, first.thread_id)
    return f"{median(seconds[400]) / median(seconds[100]):.1f} times the CPU"


async def takeover(store_url):
    async with (
        process(fake) as (server, url),
        process(doomed, url, store_url) as (owner, _),
        oc.connect(url) as connection,
        stores.open(store_url) as store,
        Engine(store, Host(connection)) as engine,
    ):
        owner.kill()
        began = time.perf_counter()
        server.stdin.write(b"\n")
        await check(engine, ADA, await engine.run(ADA, "doomed"))
        return f"{time.perf_counter() - began:.1f} s"


async def measure():
    from tests.stores.servers import RedisServer

    with TemporaryDirectory() as folder:
        async with RedisServer(Path(folder)) as redis:
            urls = {
                "memory": "memory://",
                "SQLite": f"sqlite:///{folder}/{{}}.db",
                "Redis": redis.url + "?prefix={}",
            }
            return [
                (f"Engine: {what}, {name}", await run(urls[name].format(run.__name__)), target)
                for run, what, target, names in (
                    (many, f"{TURNS:,} turns at once over one subscription", "under 300 MB", urls),
                    (added_wait, "first token, later than with `server.run` by", "under 20 ms", urls),
                    (crowded_queue, "400 concurrent sends to one thread against 100", "about 4", urls),
                    (
                        takeover,
                        "from SIGKILL to the result in another process",
                        "under 15 s",
                        ["SQLite", "Redis"],
                    ),
                )
                for name in names
            ]


def rows() -> Iterator[tuple[str, str, str]]:
    yield from asyncio.run(measure())


if __name__ == "__main__":  # one of the processes that `rows` starts
    asyncio.run({"fake": fake, "crowd": crowd, "doomed": doomed}[sys.argv[1]](*sys.argv[2:]))
