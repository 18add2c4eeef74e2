"""The other ways to consume a stream, and one frame a read, as a live model gives."""

import asyncio
import os
import time
from collections.abc import Iterator

import opencode_rx as oc
from benchmarks.headline import ours, subscribe
from benchmarks.load import UNTUNED, load
from benchmarks.sizes import part
from benchmarks.wire import STAMP, serving
from opencode_rx import operators as op, sinks


async def iterating(events, check) -> None:
    async for event in oc.iterate(events):
        check(event)


async def writing(events, check) -> None:
    await oc.drain(events, check, sinks.JsonLines(os.devnull))


def one_by_one() -> list:
    return [
        op.unify(),
        op.attribute_subagents(),
        op.snapshot_todos(),
        op.account_usage(),
        op.summarize_turns(),
    ]


WAYS = {
    "subscribe": (subscribe, None),
    "the five operators piped one by one": (subscribe, one_by_one()),
    "`async for`": (iterating, None),
    "`drain` into a function": (oc.drain, None),
    "`drain` into a function and JSON Lines": (writing, None),
}


async def live(url: str) -> tuple[float, list[int]]:
    delays = []
    deltas = oc.from_sse(url).pipe(op.standard(), op.of_type(oc.TextDelta))
    before = time.process_time()
    await subscribe(deltas, lambda delta: delays.append(time.monotonic_ns() - int(delta.text)))
    return time.process_time() - before, sorted(delays)


def rows() -> Iterator[tuple[str, str, str]]:
    small, large = load(2, 1, UNTUNED), load(2, 150_000, UNTUNED)
    with serving(small.frames) as few, serving(large.frames) as many:
        for name, way in WAYS.items():
            quick = min(ours(few, small, *way) for _ in range(5))
            rate = len(large.frames) / min(ours(many, large, *way) for _ in range(3))
            yield (
                f"2.x, {name}",
                f"{rate:,.0f} frames/s; {quick * 1000:.1f} ms for {len(small.frames)} frames",
                "",
            )
    count = 5000
    with serving(part([STAMP.decode()] * count, ends=False), pause=0.001) as url:
        seconds, delays = asyncio.run(live(url))
    assert len(delays) == count
    measured = f"{seconds / count * 1e6:.0f} µs a frame; p99 {delays[count * 99 // 100] / 1e6:.2f} ms"
    yield "One frame a read, socket to subscriber", measured, "p99 under 1 ms"
