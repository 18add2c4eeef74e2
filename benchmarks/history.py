"""OpenCode's own database: `usage` beside ccusage, which `make bench` fetches, and an import into a store."""

import json
import math
import os
import shutil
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
# Version, calls, and bytes of a tool's output. The last is the heavy user's 4 GB, and needs 9 GB of disk.
IMPORTS = (1, 20_000, 600), (2, 20_000, 600), (2, 15_000, 27_000), (1, 15_000, 27_000), (1, 60_000, 27_000)
Row = tuple[str, str, str]


class Finished(NamedTuple):
    seconds: float  # from start to exit
    megabytes: float  # of memory, at the peak of its largest process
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
    yield f"usage, the same calls of {major}.x with no cost", f"{estimated(home, major):.2f} s", ""


def estimated(home: Path, major: int) -> float:
    """Returns the seconds that `usage` takes once every cost is zero, as under a subscription."""
    with closing(sqlite3.connect(home / "opencode/opencode.db")) as sql, sql:
        sql.execute(f"UPDATE {TABLES[major][0]} SET data = json_replace(data, '$.cost', 0)")
    best = min(execute(home, COMMAND, "usage", "--json", "--by", "model") for _ in range(3))
    assert all(row["complete"] for row in map(json.loads, best.output.splitlines()) if row["model"])
    return best.seconds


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
    os.sync()  # or the import would wait for the disk to take the history that was just written
    bare = min(bare_read(home / "opencode/opencode.db", major) for _ in range(2))
    store = "--store", f"sqlite:///{home}/store.db"
    first, second = (
        execute(home, COMMAND, "watch", "--since", "all", "--once", "--quiet", *store) for _ in range(2)
    )
    check_usage(execute(home, COMMAND, "usage", "--json", *store).output, truth)
    with closing(sqlite3.connect(home / "store.db")) as sql:
        assert sql.execute("SELECT count(*) FROM events WHERE type = 'tool_result'").fetchone() == (
            truth["tools"],
        )
    shutil.rmtree(home)
    return first, second, bare


def imports(scratch: Path) -> Iterator[Row]:
    for major, calls, output in IMPORTS:
        first, second, bare = imported(scratch, major, calls, output)
        what = f"import of {calls:,} calls of {major}.x into SQLite, {output:,} bytes a tool"
        measured = (
            f"{first.seconds:.1f} s, {first.seconds / bare:.1f} x a bare read; {first.megabytes:.0f} MB"
        )
        yield what, f"{measured}; again {second.seconds:.2f} s", "at most 3 x; flat memory"


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        for major in TABLES:
            yield from reports(Path(scratch), major)
        yield from imports(Path(scratch))
