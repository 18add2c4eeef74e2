"""`drain` and the stores, on the events of recorded turns."""

import asyncio
import itertools
import sqlite3
import sys
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from time import monotonic, monotonic_ns, perf_counter

from attrs import evolve
from reactivex import Observable
from reactivex.operators import to_list

import opencode_rx as oc
from opencode_rx import operators as op, sinks, stores
from opencode_rx.rx.bridge import observe
from tests.programs import CHECKOUT, ended, started
from tests.stores.servers import RedisServer

Row = tuple[str, str, str]

SIZE = 100_000
LONG = 500_000

FOLLOWER = """
import asyncio, sys, time
from opencode_rx import stores

async def main():
    async with stores.open(sys.argv[1]) as store:
        print(flush=True)
        print(*[time.monotonic_ns() - int(entry.event.title) async for entry in store.follow("live")])

asyncio.run(main())
"""


def turns() -> list[oc.Event]:
    """Turns with tools and parallel subagents, their text cut finer until four events in five are deltas."""
    events: list[oc.Event] = []
    for name in ("1.19.5/parallel-subagents", "1.19.5/tools", "2.2.5/parallel-subagents", "2.2.5/tools"):
        recording = oc.from_file(CHECKOUT / "tests/recordings" / name / "stream.sse")
        events += recording.pipe(op.standard(), to_list()).run()
    deltas = sum(isinstance(event, oc.Delta) for event in events)
    pieces, offsets, load = -(-4 * (len(events) - deltas) // deltas), {}, []
    for event in events:
        for _ in range(pieces if isinstance(event, oc.Delta) else 0):
            offset = offsets[event.part_id] = offsets.get(event.part_id, -len(" word")) + len(" word")
            load.append(evolve(event, text=" word", offset=offset))
        load += [] if isinstance(event, oc.Delta | oc.ToolOutput) else [event]
    return load


def load(count: int) -> Iterator[list[oc.Event]]:
    """In batches, as a file gives them. Each round of the turns has sessions and model calls of its own."""
    events = chain.from_iterable(map(partial(renamed, turns()), itertools.count()))
    for start in range(0, count, 1000):
        yield list(islice(events, min(1000, count - start)))


def renamed(events: list[oc.Event], round: int) -> Iterator[oc.Event]:
    scopes = {
        scope: evolve(
            scope, session_id=f"{scope.session_id}{round}", root_session_id=f"{scope.root_session_id}{round}"
        )
        for scope in {event.scope for event in events}
    }
    for event in events:
        fresh = {"call_id": f"{event.call_id}{round}"} if type(event) is oc.UsageEvent else {}
        yield evolve(event, scope=scopes[event.scope], **fresh)


def source(batches: list[list[oc.Event]]) -> Observable[oc.Event]:
    async def generate():
        for batch in batches:
            yield batch

    return observe(generate, waits=True)


async def timed(work: Awaitable) -> tuple[float, object]:
    start = perf_counter()
    outcome = await work
    return perf_counter() - start, outcome


def rate(seconds: float, count: int = SIZE) -> str:
    return f"{count / seconds:,.0f} events/s"


def text(events: list[oc.Event]) -> str:
    return "".join([event.text if isinstance(event, oc.Delta) else event.type for event in events])


async def gathered(entries: AsyncIterator[oc.Entry]) -> list[oc.Event]:
    return [entry.event async for entry in entries]


async def draining(batches: list[list[oc.Event]], folder: Path) -> AsyncIterator[Row]:
    seen: list[oc.Event] = []
    seconds, _ = await timed(oc.drain(source(batches), seen.append))
    assert len(seen) == SIZE
    yield "drain to a function", rate(seconds), ""
    seconds, _ = await timed(oc.drain(source(batches), sinks.JsonLines(folder / "lines")))
    assert (folder / "lines").read_bytes().count(b"\n") == SIZE
    yield "drain to JSON Lines", rate(seconds), ""


async def append_all(store: oc.Store, stream: str, batches: Iterable[list[oc.Event]]) -> None:
    for batch in batches:
        await store.append(stream, batch)
    await store.sessions(limit=1)  # the time includes what is left to do for the index


async def throughput(name: str, store: oc.Store, batches: list[list[oc.Event]]) -> AsyncIterator[Row]:
    events = [event for batch in batches for event in batch]
    seconds, _ = await timed(append_all(store, "plain", batches))
    assert (await store.head("plain")).last == SIZE
    yield f"{name}: append, 1,000 events at a time", rate(seconds), ""
    await store.prune(2**50)
    seconds, _ = await timed(oc.drain(source(batches), sinks.Log(store, "merged")))
    stored = await gathered(store.read("merged"))
    assert text(stored) == text(events)
    target = {"SQLite": "257,000", "Redis": "432,000"}.get(name, "")
    yield f"{name}: drain to a log, deltas merged ({SIZE / len(stored):.1f} to 1)", rate(seconds), target
    await store.prune(2**50)  # so that the index has not seen these sessions and calls
    seconds, _ = await timed(oc.drain(source(batches), sinks.Log(store, "all", merge=False, end=True)))
    yield f"{name}: drain to a log, unmerged", rate(seconds), ""
    for verb in (store.read, store.follow):
        seconds, stored = await timed(gathered(verb("all")))
        assert stored == events
        yield f"{name}: {verb.__name__}", rate(seconds), ""


async def crowd(name: str, store: oc.Store, events: list[oc.Event]) -> AsyncIterator[Row]:
    async def write(stream: str, count: int) -> None:
        for n in range(count):
            await store.append(stream, [events[n]], end=n == count - 1)

    for what, streams, count in (
        ("1,000 streams, each with a writer of single events and a follower", [*map(str, range(1000))], 10),
        ("1,000 followers of one stream, deliveries", ["popular"] * 1000, 200),
    ):
        followers = asyncio.gather(*[gathered(store.follow(stream)) for stream in streams])
        seconds, (seen, *_) = await timed(asyncio.gather(followers, *[write(s, count) for s in set(streams)]))
        assert seen == [events[:count]] * 1000
        yield f"{name}: {what}", rate(seconds, 1000 * count), ""


async def latency(url: str, store: oc.Store, count: int = 2000) -> str:
    async with started(sys.executable, "-c", FOLLOWER, url) as follower:
        await follower.stdout.readline()

        async def live():
            start = monotonic()
            for n in range(count):
                await asyncio.sleep(start + n / 1000 - monotonic())
                yield [oc.Title(oc.Scope(), None, str(monotonic_ns()))]

        await oc.drain(observe(live, waits=False), sinks.Log(store, "live", end=True))
        delays = [int(delay) / 1e6 for delay in (await ended(follower)).out.split()]
    assert len(delays) == count
    return f"median {median(delays):.1f} ms, p99 {quantiles(delays, n=100)[98]:.1f} ms"


async def long_log(name: str, url: str, size: int) -> AsyncIterator[Row]:
    async with stores.open(url) as store:
        batch = next(load(1000))
        await append_all(store, "short", [batch])
        await append_all(store, "long", [batch] * (size // 1000))
        costs = {"short": [], "long": []}
        for stream, last in [("short", 1000), ("long", size)] * 200:
            seconds, events = await timed(gathered(store.read(stream, last - 100)))
            assert len(events) == 100
            costs[stream].append(seconds * 1000)
    measured = f"{median(costs['short']):.2f} and {median(costs['long']):.2f} ms"
    yield f"{name}: the last 100 of 1,000 and of {size:,} events", measured, "the same"


async def plain(batches: list[list[oc.Event]], folder: Path, redis: RedisServer) -> AsyncIterator[Row]:
    """The libraries alone, given JSON that is ready, in the same batches."""
    lines = [[(oc.to_json(event),) for event in batch] for batch in batches]
    with closing(sqlite3.connect(folder / "plain.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE events (event)")
        start = perf_counter()
        for batch in lines:
            with db:
                db.executemany("INSERT INTO events VALUES (?)", batch)
        seconds = perf_counter() - start
        assert db.execute("SELECT count(*) FROM events").fetchone() == (SIZE,)
    yield "plain executemany of ready JSON, one column", rate(seconds), ""
    start = perf_counter()
    for batch in lines:
        pipeline = redis.client.pipeline(transaction=False)
        for (line,) in batch:
            pipeline.xadd("plain", {"event": line})
        await pipeline.execute()
    seconds = perf_counter() - start
    assert await redis.client.xlen("plain") == SIZE
    yield "plain pipelined XADD of ready JSON", rate(seconds), ""


async def measure(folder: Path, size: int) -> list[Row]:
    batches = list(load(SIZE))
    found = [row async for row in draining(batches, folder)]
    async with RedisServer(folder / "redis") as redis:
        found += [row async for row in plain(batches, folder, redis)]
        for name, url, target in (
            ("memory", "memory://", ""),
            ("SQLite", f"sqlite:///{folder}/store.db", "p99 50 ms"),
            ("Redis", redis.url, "p99 5 ms"),
        ):
            async with stores.open(url) as store:
                found += [row async for row in throughput(name, store, batches)]
                found += [row async for row in crowd(name, store, batches[0])]
                if store.shared:
                    what = f"{name}: to a follower in another process, at 1,000 events/s"
                    found.append((what, await latency(url, store), target))
        del batches
        found += [row async for row in long_log("SQLite", f"sqlite:///{folder}/long.db", size)]
        found += [row async for row in long_log("Redis", f"{redis.url}/1", size)]
    return found


def rows(size: int = LONG) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        yield from asyncio.run(measure(Path(scratch), size))
