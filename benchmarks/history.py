"""OpenCode's own database: `usage` beside ccusage, which `make bench` fetches, and an import into a store."""

import json
import math
import os
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.database import generate

COMMAND = str(Path(sys.executable).with_name("opencode-rx"))
PEERS = Path(__file__).parent.parent / ".tools/peers"
TABLES = {1: ("message", "part"), 2: ("session_message",)}
Row = tuple[str, str, str]


class Finished(NamedTuple):
    seconds: float  # from start to exit
    megabytes: float  # of memory, at its peak
    output: bytes


def execute(home: Path, *command: str | Path) -> Finished:
    """Runs a command as a user whose OpenCode keeps its data in `home`."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_DATA_HOME": str(home)}
    env |= {"OPENCODE_DATA_DIR": str(home / "opencode"), "PYTHONPYCACHEPREFIX": str(home.parent / "bytecode")}
    began = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    assert status == 0, command
    return Finished(time.perf_counter() - began, used.ru_maxrss / 1024, output)


def check_usage(output: bytes, truth: Counter[str]) -> None:
    days = [json.loads(line) for line in output.splitlines()]
    assert sum(day["calls"] for day in days) == truth["calls"] + truth["titles"]
    assert sum(day["input_tokens"] for day in days) == truth["tokens_input"] + truth["tokens_cache_read"]
    assert math.isclose(sum(day["cost_usd"] for day in days), truth["cost"], rel_tol=1e-6)


def reports(scratch: Path, major: int) -> Iterator[Row]:
    home = scratch / f"heavy-{major}"
    truth = generate(home / "opencode/opencode.db", major, seed=7)
    # Its native program itself, so that its time does not include the start of Node.
    ccusage = next(PEERS.glob("node_modules/@ccusage/*/bin/ccusage"))
    ccusage.chmod(0o755)
    pairs = [
        (
            execute(home, COMMAND, "usage", "--json"),
            execute(home, ccusage, "opencode", "daily", "--json", "--offline"),
        )
        for _ in range(4)
    ]
    ours, theirs = (min(side) for side in zip(*pairs, strict=True))
    check_usage(ours.output, truth)
    assert json.loads(theirs.output)["totals"]["cacheReadTokens"] == truth["tokens_cache_read"]
    measured = f"{ours.seconds:.2f} s, {ours.seconds / theirs.seconds:.2f} x ccusage's {theirs.seconds:.2f} s"
    yield f"usage, {truth['calls']:,} calls of {major}.x", measured, "0.5 x; at most 1 x"
    listed = min(execute(home, COMMAND, "sessions", "--json") for _ in range(2))
    assert listed.output.count(b'"completed"') == truth["roots"]
    yield f"sessions, {truth['roots']:,} of {major}.x", f"{listed.seconds:.2f} s", "under 1 s"


def bare_read(path: Path, major: int) -> float:
    """Returns the seconds that it takes to read each row and parse its JSON."""
    began = time.perf_counter()
    with closing(sqlite3.connect(path)) as sql:
        for table in TABLES[major]:
            for *_, data in sql.execute(f"SELECT * FROM {table}"):
                json.loads(data)
    return time.perf_counter() - began


def imported(scratch: Path, major: int, calls: int, output: int) -> tuple[Finished, Finished, float]:
    """Imports a history twice. Returns both runs, and the time of a bare read."""
    home = scratch / f"import-{major}-{calls}-{output}"
    truth = generate(home / "opencode/opencode.db", major, calls, output, seed=7)
    store = "--store", f"sqlite:///{home}/store.db"
    first, second = (
        execute(home, COMMAND, "watch", "--since", "all", "--once", "--quiet", *store) for _ in range(2)
    )
    check_usage(execute(home, COMMAND, "usage", "--json", *store).output, truth)
    return first, second, bare_read(home / "opencode/opencode.db", major)


def imports(scratch: Path) -> Iterator[Row]:
    peaks = {}
    for major, calls, output in ((1, 5000, 600), (2, 5000, 600), (1, 1000, 27_000), (1, 4000, 27_000)):
        first, second, bare = imported(scratch, major, calls, output)
        peaks[calls] = first.megabytes
        what = f"import of {calls:,} calls of {major}.x into SQLite, {output:,} bytes a tool"
        yield what, f"{first.seconds / bare:.1f} x a bare read; again {second.seconds:.2f} s", "at most 3 x"
    yield "its memory, on 1,000 and 4,000 calls", f"{peaks[1000]:.0f} and {peaks[4000]:.0f} MB", "flat"


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        for major in TABLES:
            yield from reports(Path(scratch), major)
        yield from imports(Path(scratch))
