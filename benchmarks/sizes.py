"""Large frames, long parts and long turns: ten times the size should cost ten times as much, or less."""

import tracemalloc
from collections.abc import Iterator

from benchmarks.headline import ours
from benchmarks.load import Load, frame
from benchmarks.wire import serving


def event(type: str, session: str = "ses_1", message: str = "msg_1", **data) -> bytes:
    body = {"sessionID": session, "assistantMessageID": message, **data}
    return frame({"id": f"evt_{type}", "created": 1798909397070, "type": f"session.{type}", "data": body})


def part(deltas: list[str], ends: bool = True, **ids: str) -> list[bytes]:
    """A 2.x step with one text."""
    frames = [event("step.started", **ids), event("text.started", **ids)]
    frames += [event("text.delta", delta=delta, **ids) for delta in deltas]
    closing = (
        event("text.ended", text="".join(deltas), **ids),
        event("step.ended", tokens={"input": 9}, **ids),
    )
    return [*frames, *closing] if ends else frames


def turn(frames: list[bytes], characters: int) -> Load:
    return Load(
        [event("inbox.delivered", inboxID="msg_0"), *frames, event("execution.succeeded")], 1, characters
    )


def large_frame(megabytes: int) -> Load:
    output = [{"type": "text", "text": "a line of output\n" * (megabytes * 10**6 // 18)}]
    return turn([event("tool.success", id="call_1", content=output), *part(["Done"])], 4)


def long_part(deltas: int) -> Load:
    return turn(part(["word "] * deltas), 5 * deltas)


def long_turn(steps: int) -> Load:
    return turn(
        [each for n in range(steps) for each in part(["word "] * 20, message=f"msg_s{n}")], 100 * steps
    )


def cost(work: Load) -> str:
    with serving(work.frames) as url:
        seconds = min(ours(url, work) for _ in range(3))
        tracemalloc.start()
        ours(url, work)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return f"{seconds * 1000:.0f} ms, {peak / 1e6:.1f} MB"


def rows() -> Iterator[tuple[str, str, str]]:
    for what, make, sizes in (
        ("A frame of {} MB, of {} MB", large_frame, (1, 30)),
        ("A part of {:,} deltas, of {:,}", long_part, (10_000, 100_000)),
        ("A turn of {:,} steps, of {:,}", long_turn, (1000, 10_000)),
    ):
        yield what.format(*sizes), "; ".join(cost(make(size)) for size in sizes), "linear"
