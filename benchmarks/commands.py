"""The command line: start-up, `replay --json`, and the console sink."""

import asyncio
import io
import re
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import opencode_rx as oc
from opencode_rx import operators as op, sinks

COMMAND = str(Path(sys.executable).with_name("opencode-rx"))
RECORDINGS = Path(__file__).parent.parent / "tests/recordings"
SCENARIOS = ("text", "tools", "todos", "parallel-subagents")
ID = re.compile(rb"\b((?:ses|msg|prt|call|evt)_\w+)")


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def cpu(*command: str) -> tuple[float, bytes]:
    """A command's CPU seconds, and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def start_up(what: str, command: list[str], needs: str, says: bytes = b"") -> tuple[str, str, str]:
    pairs = [(cpu(*command), cpu(sys.executable, "-c", f"import {needs}")) for _ in range(15)]
    assert all(says in output for (_, output), _ in pairs)
    ours, floor = (min(seconds for seconds, _ in side) for side in zip(*pairs, strict=True))
    return what, f"{ours * 1000:.0f} ms, {ours / floor:.2f} x importing {needs}", "at most 1.5 x"


def recording(path: Path, version: str, rounds: int) -> tuple[int, int]:
    """Writes real turns again and again under fresh ids. Returns the counts of frames and turns."""
    turns = b"".join((RECORDINGS / version / name / "stream.sse").read_bytes() for name in SCENARIOS)
    path.write_bytes(b"".join(ID.sub(rb"\1x%d" % round, turns) for round in range(rounds)))
    return rounds * len(re.findall(rb"^data:", turns, re.MULTILINE)), rounds * len(SCENARIOS)


def replay(path: Path, turns: int, *form: str) -> float:
    seconds, output = min(cpu(COMMAND, "replay", str(path), *form) for _ in range(3))
    assert output.count(b'{"type":"result"' if form else "\n✓ completed".encode()) == turns
    return seconds


def console(events: list[oc.Event], file: io.StringIO, expected: str, times: int) -> float:
    async def show() -> None:
        sink = sinks.Console(file)
        for start in range(0, len(events), 100):
            await sink.write(events[start : start + 100])
        await sink.close()

    began = time.process_time()
    asyncio.run(show())
    seconds = time.process_time() - began
    assert file.getvalue().count(expected) >= times  # the live view repeats what is unfinished
    return seconds


def console_rows(path: Path) -> Iterator[tuple[str, str, str]]:
    _, turns = recording(path, "1.19.5", 100)
    events: list[oc.Event] = []
    oc.from_file(path).pipe(op.standard()).subscribe(events.append)
    scope = oc.Scope("session", "session")
    for place, file in (("piped", io.StringIO), ("on a terminal", Terminal)):
        rate = len(events) / console(events, file(), "completed", turns)
        yield f"console sink {place}, real turns", f"{rate:,.0f} events a CPU second", ""
        costs = []
        for count in (10_000, 100_000):
            line: list[oc.Event] = [oc.TextDelta(scope, None, "word ", "part", 5 * n) for n in range(count)]
            costs.append(console(line, file(), "word", count) / count * 1e6)
        measured = f"{costs[0]:.1f} and {costs[1]:.1f} µs a delta"
        yield f"console sink {place}, one line of 10,000 and 100,000 deltas", measured, "linear"


def rows() -> Iterator[tuple[str, str, str]]:
    yield start_up("import opencode_rx", [sys.executable, "-c", "import opencode_rx"], "lazy_loader")
    yield start_up("opencode-rx --help", [COMMAND, "--help"], "click", b"replay")
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "stream.sse")
        small = [COMMAND, "replay", str(RECORDINGS / "2.2.5/tools/stream.sse"), "--json"]
        needs = "asyncio, attrs, click, msgspec, reactivex.operators"
        what, measured, _ = start_up("replay --json, one turn", small, needs, b'"result"')
        yield what, measured, ""
        for version in ("1.19.5", "2.2.5"):
            frames, turns = recording(path, version, 500)
            for form in (("--json",), ()):
                rate = frames / replay(path, turns, *form)
                what = f"{' '.join(['replay', *form])}, {frames:,} frames of {version}"
                yield what, f"{rate:,.0f} frames a CPU second", ""
        yield from console_rows(path)
