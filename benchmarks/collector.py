"""The collector: socket to store with each fact once, and a restart."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import msgspec

import opencode_rx as oc
from benchmarks.load import UNTUNED, load
from benchmarks.wire import serving
from opencode_rx import operators as op, sinks, stores
from opencode_rx.events.deltas import merged
from opencode_rx.testing import FakeServer, Story
from tests.stores.servers import RedisServer

Row = tuple[str, str, str]

FRAMES = 100_000
MISSED = 20  # turns


class Plain:
    """A log that appends whatever it is given, as the measure of what storing each fact once costs."""

    def __init__(self, store: oc.Store, stream: str) -> None:
        self._store, self._stream = store, stream

    async def write(self, events: list[oc.Event]) -> None:
        events = [event for event in merged(events) if type(event) is not oc.ToolOutput]
        for start in range(0, len(events), 1000):
            await self._store.append(self._stream, events[start : start + 1000])

    async def close(self) -> None:
        pass


async def timed(work: Awaitable[object]) -> float:
    start = perf_counter()
    await work
    return perf_counter() - start


async def socket_to_store(name: str, urls: Iterator[str], major: int) -> Row:
    given = load(major, FRAMES, UNTUNED)
    rates = []
    with serving(given.frames) as address:
        events = oc.from_sse(address).pipe(op.standard())
        async with stores.open(next(urls)) as plain, stores.open(next(urls)) as once:
            for store, sink in ((plain, Plain), (once, sinks.Log), (once, sinks.Log)):
                rates.append(len(given.frames) / await timed(oc.drain(events, sink(store, "s"))))
                stored = [entry.event async for entry in store.read("s")]
                assert sum(isinstance(event, oc.Result) for event in stored) == given.results
                assert (
                    sum(len(event.text) for event in stored if isinstance(event, oc.Delta))
                    == given.characters
                )
    measured = "{1:,.0f} frames/s; {0:,.0f} with plain appends; {2:,.0f} when all is a repeat".format(*rates)
    return f"{name}, {major}.x: socket to store", measured, "no slower"


async def restart(url: str, major: int, size: int) -> float:
    """The seconds that a collector takes to catch up on a few turns, beside `size` stored sessions."""
    story = Story([["A few words of an answer."]]).record(major)
    template = msgspec.json.encode(story.frames)

    def publish(numbers: range) -> None:
        for number in numbers:
            shifted = template.replace(b"18000000", b"%d" % (17_000_000 + number))  # 100 s after the last
            for prefix in (b"ses_", b"msg_", b"prt_", b"evt_"):
                shifted = shifted.replace(prefix, b"%s%d" % (prefix, number))
            fake.publish(*msgspec.json.decode(shifted))

    async with FakeServer(major) as fake, stores.open(url) as store:
        publish(range(size))
        await oc.collect(store, fake.url, since=0, once=True)
        publish(range(size, size + MISSED))
        seconds = await timed(oc.collect(store, fake.url, once=True))
        assert len(await store.streams()) == size + MISSED
    return seconds


async def measure(folder: Path) -> AsyncIterator[Row]:
    files = (f"sqlite:///{folder}/{number}.db" for number in range(100))
    async with RedisServer(folder / "redis") as redis:
        prefixes = (f"{redis.url}?prefix={number}" for number in range(100))
        for major in (1, 2):
            yield await socket_to_store("SQLite", files, major)
            yield await socket_to_store("Redis", prefixes, major)
    for major in (1, 2):
        small, large = [await restart(next(files), major, size) for size in (100, 1000)]
        measured = f"{small:.2f} and {large:.2f} s"
        yield (
            f"{major}.x: a restart that missed {MISSED} turns, of 100 and 1,000 sessions",
            measured,
            "the same",
        )


def rows() -> Iterator[Row]:
    async def gather(folder: Path) -> list[Row]:
        return [row async for row in measure(folder)]

    with TemporaryDirectory() as scratch:
        yield from asyncio.run(gather(Path(scratch)))
