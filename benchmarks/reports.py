"""Spend and pages of sessions and streams, on a small store and on one ten times its size.

An argument sets the number of model calls in the large one.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import opencode_rx as oc
from benchmarks.stores import Row, timed
from opencode_rx import stores
from tests.programs import COMMAND, execute
from tests.stores.servers import RedisServer

CALLS = 308_000
EACH = 100  # calls in a session
DAY = 86_400_000
END = int(datetime(2026, 6, 1, tzinfo=UTC).timestamp()) * 1000


def session(number: int) -> list[oc.Event]:
    """Ten sessions start on each day, going back from `END`, so a larger store has a longer past."""
    random, name = Random(number), f"ses_{number}"
    scope = oc.Scope(name, name, None, f"machine-{random.randrange(5)}")
    start = END - (number // 10 + 1) * DAY + random.randrange(DAY * 3 // 4)
    times = sorted(start + random.randrange(DAY // 8) for _ in range(EACH))
    usage = oc.Usage(9000, 300, 8000, 0, 50, 0.0125, complete=True)
    calls = [
        oc.UsageEvent(scope, time, f"msg_{number}_{n}", "step", f"p/model-{random.randrange(3)}", usage)
        for n, time in enumerate(times)
    ]
    opening = oc.TurnStarted(scope, start, f"/project/{random.randrange(20)}"), oc.Title(scope, start, name)
    return [*opening, *calls, oc.Result(scope, times[-1], "failed" if number % 9 == 0 else "completed")]


async def typical(ask: Callable[[], Awaitable[int]], expected: int) -> float:
    """Returns the median time in milliseconds. `ask` returns how many rows or calls it found."""
    runs = [await timed(ask()) for _ in range(3)]
    assert [found for _, found in runs] == [expected] * 3
    return median(seconds for seconds, _ in runs) * 1000


async def times(url: str, store: oc.Store, calls: int) -> dict[str, float]:
    async def command(*options: str) -> int:
        outcome = await execute(COMMAND, "usage", "--store", url, "--json", *options)
        return sum(row["calls"] for row in outcome.events)

    async def spend(by: str, **options) -> int:
        return sum(row.calls for row in await store.spend(by, **options))

    async def sessions(**query) -> int:
        return len((await store.sessions(limit=20, **query)).rows)

    async def length(listing: Awaitable) -> int:
        return len(await listing)

    asks = {
        "`usage`, start to exit": (command, calls),
        "`usage` for one day, start to exit": (lambda: command("--since", "2026-05-31"), 10 * EACH),
        "spend by day": (lambda: spend("day", zone=UTC), calls),
        "spend by day in India": (lambda: spend("day", zone=ZoneInfo("Asia/Kolkata")), calls),
        "spend by project": (lambda: spend("project"), calls),
        "spend of one day": (lambda: spend("model", since=END - DAY), 10 * EACH),
        "a page of sessions": (sessions, 20),
        "a page of sessions by cost": (lambda: sessions(sort="cost"), 20),
        "a page of failed sessions": (lambda: sessions(status="failed"), 20),
        "a search that finds nothing": (lambda: sessions(search="no such words"), 0),
        "a page of states": (lambda: length(oc.Sessions(store).states(after="ses_1", limit=20)), 20),
        "a page of streams": (lambda: length(store.streams(after="ses_1", limit=20)), 20),
    }
    return {what: await typical(ask, expected) for what, (ask, expected) in asks.items()}


async def compare(name: str, url: str, calls: int) -> AsyncIterator[Row]:
    found, filled = [], 0
    async with stores.open(url) as store:
        for sessions in (calls // EACH // 10, calls // EACH):
            for start in range(filled, sessions, 50):
                numbers = range(start, min(start + 50, sessions))
                await asyncio.gather(*[store.append(f"ses_{n}", session(n)) for n in numbers])
            filled = sessions
            await store.sessions()
            found.append(await times(url, store, sessions * EACH))
    for what, small in found[0].items():
        target = "under 500 ms" if what.startswith("`usage`,") else ""
        if "one day" in what or "page" in what:
            target = "the same"
        sizes = f"{calls // 10:,} and {calls:,} calls"
        yield f"{name}: {what}, {sizes}", f"{small:.1f} and {found[1][what]:.1f} ms", target


async def measure(folder: Path, calls: int) -> list[Row]:
    found = [row async for row in compare("SQLite", f"sqlite:///{folder}/store.db", calls)]
    async with RedisServer(folder / "redis") as redis:
        return found + [row async for row in compare("Redis", redis.url, calls)]


def rows(calls: int = CALLS) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        yield from asyncio.run(measure(Path(scratch), calls))
