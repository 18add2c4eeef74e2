"""The headline on loads with no long runs of deltas: sessions that interleave, and one frame a read."""

from collections.abc import Iterator

from benchmarks.headline import FRAMES, TYPESCRIPT, compared
from benchmarks.load import UNTUNED, load


def rows() -> Iterator[tuple[str, str, str]]:
    for major in TYPESCRIPT:
        interleaved, few = load(major, FRAMES, UNTUNED, at_once=20), load(major, 3000, UNTUNED)
        yield from compared(f"{major}.x, 20 copies of each turn interleaved", major, interleaved, 3)
        yield from compared(f"{major}.x, one frame a read", major, few, 3, pause=0.0005)
