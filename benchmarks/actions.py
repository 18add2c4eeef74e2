"""What it takes to list, fork and undo sessions on the real servers, and to use a worktree."""

import asyncio
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import opencode_rx as oc
from benchmarks.options import BINARIES, MODULES
from opencode_rx import testing
from opencode_rx.protocol.patches import Diff, changes_of
from tests.client.actions import repos

ROUNDS, SESSIONS, LINES = 5, 300, 100_000


class Stopwatch:
    """Collects the times of named actions."""

    def __init__(self) -> None:
        self.times = defaultdict[str, list[float]](list)

    @asynccontextmanager
    async def timing(self, name: str) -> AsyncIterator[None]:
        start = time.perf_counter()
        yield
        self.times[name].append((time.perf_counter() - start) * 1000)


async def one_round(opencode: testing.ScriptedServer, watch: Stopwatch) -> None:
    server, model = opencode.server, opencode.model
    async with watch.timing("a turn with a shell command that changes nothing"):
        unchanged = await server.run(repos.shell(model, "true"), title="t")
    async with watch.timing("the same turn with an edit, and its patch"):
        run = server.run(repos.shell(model, "echo two >> a.txt"), title="t")
        edited = await run
    assert unchanged.changes == () and edited.changes[0].patch.endswith("+two\n")

    async with watch.timing("fork"):
        copy = await server.session(edited.session_id).fork()
    assert await copy.exists()
    async with watch.timing("revert, with its checks"):
        await run.revert()
    assert repos.files(opencode.directory) == repos.FILES

    async with watch.timing("enter a worktree, run that turn, save and leave"), server.worktree() as tree:
        await tree.run(repos.shell(model, "echo two >> a.txt"), title="t")
    assert repos.git(opencode.directory, "show", f"{tree.branch}:a.txt") == "one\ntwo\n"


async def listing(server: oc.Server, major: int, watch: Stopwatch) -> None:
    for _ in range(SESSIONS - len(await server.sessions())):
        await server.request("POST", "/session" if major == 1 else "/api/session", {})
    for _ in range(ROUNDS):
        async with watch.timing(f"list {SESSIONS} sessions"):
            rows = await server.sessions()
        assert len(rows) == SESSIONS


async def acting(version: str, directory: Path) -> list[tuple[str, str, str]]:
    watch = Stopwatch()
    async with testing.scripted_server(next(MODULES.glob(BINARIES[version])), directory) as opencode:
        for _ in range(ROUNDS):
            await one_round(opencode, watch)
        await listing(opencode.server, opencode.major, watch)
    return [(f"{name}, {version}", f"{statistics.median(ms):.0f} ms", "") for name, ms in watch.times.items()]


def trimming() -> str:
    context = "".join(f" line {number}\n" for number in range(LINES))
    diff = Diff("file", f"@@ -1,{LINES} +1,{LINES + 1} @@\n{context}+more\n", status="modified")
    start = time.perf_counter()
    [change] = changes_of([[diff]])
    seconds = time.perf_counter() - start
    assert change.additions == 1 and len(change.patch) < 200
    return f"{seconds * 1000:.0f} ms"


def rows() -> Iterator[tuple[str, str, str]]:
    for version in BINARIES:
        with tempfile.TemporaryDirectory() as folder:
            yield from asyncio.run(acting(version, repos.make(Path(folder))))
    yield f"cut the patch of a file of {LINES:,} lines down to its change", trimming(), ""
