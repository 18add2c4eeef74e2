"""Socket to `result` through `op.standard()`, beside clients that only decode. `make bench` fetches them."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import opencode_rx as oc
from benchmarks.load import UNTUNED, Load, load
from benchmarks.wire import serving
from opencode_rx import Delta, operators as op

SCRIPTS = Path(__file__).parent / "peers"
ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".tools/peers"
COMPILED = ROOT / "build/compiled"
TYPESCRIPT = {1: "@opencode-ai/sdk", 2: "@opencode/client"}
PYTHON = {1: ("opencode-ai", "opencode-client-python"), 2: ("opencode-python-sdk",)}
FRAMES, ROUNDS = 300_000, 5


class Check:
    """A subscriber that adds up what it is given."""

    def __init__(self) -> None:
        self.characters = self.results = 0

    def add(self, event: oc.Event) -> None:
        if isinstance(event, Delta):
            self.characters += len(event.text)
        elif isinstance(event, oc.Result):
            self.results += event.status == "completed"
        else:
            assert not isinstance(event, oc.WarningEvent), event

    def against(self, load: Load) -> None:
        assert (self.characters, self.results) == (load.characters, load.results), (
            vars(self),
            load.characters,
        )


async def subscribe(events, check) -> None:
    done = asyncio.get_running_loop().create_future()
    with events.subscribe(check, done.set_exception, lambda: done.set_result(None)):
        await done


def ours(url: str, load: Load, consume=subscribe, operators=None) -> float:
    """CPU seconds."""

    async def timed() -> float:
        check, before = Check(), time.process_time()
        await consume(oc.from_sse(f"{url}/event").pipe(*(operators or [op.standard()])), check.add)
        seconds = time.process_time() - before
        check.against(load)
        return seconds

    return asyncio.run(timed())


def peer(name: str, url: str, frames: int) -> float:
    script = (
        ["node", SCRIPTS / "decode.mjs"]
        if name[0] == "@"
        else [PEERS / "py/bin/python", SCRIPTS / "decode.py"]
    )
    return float(subprocess.check_output([*script, name, url, str(frames)], cwd=PEERS))


def ours_alone(url: str, load: Load, *, compiled: bool) -> float:
    """The same as `ours`, but as the peer runs: in a process without the load, and after a first pass."""
    code = f"""
import sys
from benchmarks.headline import Load, ours
load = Load([], {load.results}, {load.characters})
print([ours({url!r}, load) for _ in range(2)][1])
assert sys.modules["opencode_rx.operators.unify"].__file__.endswith(".py") != {compiled}, "Run `make wheel`."
"""
    environment = {**os.environ, "PYTHONPATH": str(COMPILED) if compiled else ""}
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment))


def compared(
    name: str, major: int, work: Load, rounds: int, pause: float = 0
) -> Iterator[tuple[str, str, str]]:
    """Our rate, plain and compiled, beside the TypeScript client's, as medians of alternating rounds."""
    rival, count = TYPESCRIPT[major], len(work.frames)
    with serving(work.frames, pause) as url:
        times = [
            (
                ours_alone(url, work, compiled=False),
                ours_alone(url, work, compiled=True),
                peer(rival, url, count),
            )
            for _ in range(rounds)
        ]
    *mine, theirs = (count / median(side) for side in zip(*times, strict=True))
    for what, rate in zip((name, f"{name}, compiled"), mine, strict=True):
        yield what, f"{rate:,.0f} frames/s, {rate / theirs:.2f} x {rival} at {theirs:,.0f}", "2 x"


def rows() -> Iterator[tuple[str, str, str]]:
    for major in TYPESCRIPT:
        name = f"{major}.x, socket to result"
        work = load(major, FRAMES)
        yield from compared(name, major, work, ROUNDS)
        yield from compared(f"{name}, other turns", major, load(major, FRAMES, UNTUNED), 3)
        with serving(work.frames) as url:
            for client in PYTHON[major]:
                yield (
                    f"{major}.x, {client} decoding",
                    f"{30_000 / peer(client, url, 30_000):,.0f} frames/s",
                    "",
                )
