"""The cost of a frame with one session, and with a thousand that each have their own consumer."""

import asyncio
import sys
import time
from asyncio.subprocess import PIPE
from collections.abc import Iterator

import opencode_rx as oc
from benchmarks.sizes import part
from opencode_rx import operators as op

DELTAS, STEPS = 400_000, 1000


async def fake() -> None:
    """Each turn stalls. For a line of session ids, the same number of steps is dealt out among them.

    A session that is quiet for seconds is read again over REST, which is not the cost of a frame. So each
    gets a step that is not timed once the load is built, and the load follows at the next line of input.
    """
    from opencode_rx.testing import FakeServer, Stall, Step

    async with FakeServer(2) as server:
        server.answer(Step(["Ready", Stall()]))
        print(server.url, flush=True)
        ids = (await asyncio.to_thread(input)).split()
        words = ["word "] * (DELTAS // STEPS)
        steps = [part(words, session=ids[n % len(ids)], message=f"msg_s{n}") for n in range(STEPS)]
        order = zip(*steps, strict=True) if len(ids) > 1 else steps
        stream = b"".join(frame for frames in order for frame in frames)
        server.inject(b"".join(frame for id in ids for frame in part(["Ready"], session=id)))
        await asyncio.to_thread(input)
        print("sending", flush=True)
        server.inject(stream)
        await asyncio.Future()


async def consume(events, steps: int, joined: asyncio.Event, ready: asyncio.Event) -> None:
    characters = 0
    async for event in events:
        if type(event) is oc.TextDelta:
            characters += len(event.text) * (event.text != "Ready")
        elif type(event) is oc.StepStarted:
            joined.set()
        elif type(event) is oc.AssistantMessage and not ready.is_set():
            ready.set()
        elif type(event) is oc.AssistantMessage and not (steps := steps - 1):
            break
    assert (steps, characters % (5 * DELTAS // STEPS)) == (0, 0) and characters


async def cost(count: int, as_runs: bool) -> float:
    """CPU microseconds a frame."""
    code = "import asyncio, benchmarks.sessions as s; asyncio.run(s.fake())"
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdin=PIPE, stdout=PIPE)
    try:
        async with oc.connect((await process.stdout.readline()).decode().strip()) as server:
            runs = [server.run("Go", title="Timed") for _ in range(count)]
            for run in runs:
                await anext(event async for event in run if isinstance(event, oc.TextDelta))
            if not as_runs:
                await asyncio.gather(*(run.detach() for run in runs))
            sources = [
                run if as_runs else oc.iterate(server.session(run.session_id).frames.pipe(op.standard()))
                for run in runs
            ]
            joined, ready = [asyncio.Event() for _ in runs], [asyncio.Event() for _ in runs]
            consumers = asyncio.gather(*map(consume, sources, [STEPS // count] * count, joined, ready))
            await asyncio.gather(*(each.wait() for each in joined))
            process.stdin.write(" ".join(run.session_id for run in runs).encode() + b"\n")
            await asyncio.gather(*(each.wait() for each in ready))
            process.stdin.write(b"\n")
            await process.stdout.readline()
            before = time.process_time()
            await consumers
            return (time.process_time() - before) / DELTAS * 1e6
    finally:
        process.kill()
        await process.wait()


def rows() -> Iterator[tuple[str, str, str]]:
    for name, as_runs in (("`server.run`", True), ("`server.session(id)`", False)):
        one, many = (min(asyncio.run(cost(count, as_runs)) for _ in range(2)) for count in (1, 1000))
        measured = f"{one:.1f} and {many:.1f} µs a frame, {many / one:.2f} x"
        yield f"1 and 1,000 sessions, each with its {name}", measured, "at most 1.5 x"
