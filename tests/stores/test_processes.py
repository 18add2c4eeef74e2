"""Several processes on one store, some of which die."""

import asyncio
import sys
from contextlib import AsyncExitStack

import pytest

from opencode_rx import stores
from tests.programs import COMMAND, execute, started
from tests.stores.events import collect, logged, titles

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "redis", "cluster"], indirect=True)

WRITER = """
import asyncio, sys
import opencode_rx as oc

async def main(url, name, start, stop):
    async with oc.stores.open(url) as store:
        for n in range(int(start), int(stop)):
            events = [oc.Title(oc.Scope("ses_1", "ses_1"), 1, f"{name}{n}{part}") for part in "abc"]
            await store.append("s", events, batch=(name, n))
            print(n, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


def writer(url, name, start, stop):
    return sys.executable, "-c", WRITER, url, name, str(start), str(stop)


def batches(name, count):
    return titles(*[f"{name}{n}{part}" for n in range(count) for part in "abc"])


async def lines_until_killed(process, count):
    lines = [await process.stdout.readline() for _ in range(count)]
    process.kill()
    return [line for line in lines + (await process.stdout.read()).splitlines(True) if line.endswith(b"\n")]


async def test_a_killed_writer_loses_nothing_acknowledged_and_resumes_without_a_repeat(store_url, store):
    acknowledged = 0
    for _ in range(3):
        async with started(*writer(store_url, "w", acknowledged, 10**6)) as process:
            acknowledged = int((await lines_until_killed(process, 20))[-1]) + 1
        assert await logged(store, "s") in (batches("w", acknowledged), batches("w", acknowledged + 1))
    await execute(*writer(store_url, "w", acknowledged, acknowledged + 5))
    assert await logged(store, "s") == batches("w", acknowledged + 5)


SPENDER = """
import asyncio, itertools, sys
import opencode_rx as oc

async def main(url, name):
    async with oc.stores.open(url) as store:
        for n in itertools.count():
            scope = oc.Scope(f"ses_{n % 3}", f"ses_{n % 3}")
            call = oc.UsageEvent(scope, n, f"{name}{n}", "step", "p/m", oc.Usage(cost_usd=1.0))
            await store.append(scope.session_id, [call], keep=1)
            print(n, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_sessions_and_spend_agree_with_the_logs_after_a_writer_is_killed(store_url, store):
    for name, count in (("a", 5), ("b", 150)):
        async with started(sys.executable, "-c", SPENDER, store_url, name) as process:
            await lines_until_killed(process, count)
    appended = {name: head.last for name, head in (await store.streams()).items()}
    assert sum(appended.values()) >= 155
    assert {row.group["session"]: row.calls for row in await store.spend("session")} == appended
    assert {row.id: row.usage.cost_usd for row in (await store.sessions()).rows} == appended


async def test_a_killed_follower_resumes_from_its_cursor(store_url, store):
    tail = COMMAND, "tail", "s", "--store", store_url, "--follow", "--json"
    async with started(*tail) as follower:
        await store.append("s", titles(*range(5000)))  # more than a pipe holds
        before = await lines_until_killed(follower, 10)
    await store.append("s", titles(*range(5000, 5100)), end=True)
    rest = await execute(*tail, "--after", str(len(before)))
    assert [line.split(b",")[0] for line in before] == [b'{"seq":%d' % n for n in range(1, len(before) + 1)]
    assert [(e["seq"], e["title"]) for e in rest.events] == [
        (n + 1, str(n)) for n in range(len(before), 5100)
    ]


async def test_writers_that_start_together_on_a_new_store_leave_one_gapless_log(store_url):
    async with AsyncExitStack() as stack:
        writers = [await stack.enter_async_context(started(*writer(store_url, n, 0, 60))) for n in "xyz"]
        assert [await each.wait() for each in writers] == [0, 0, 0]
    async with stores.open(store_url) as store:
        entries = await collect(store.read("s"))
    assert [entry.seq for entry in entries] == list(range(1, 541))
    for name in "xyz":
        assert [event for _, event in entries if event.title[0] == name] == batches(name, 60)


async def test_a_thousand_streams_are_followed_at_once(store_url, store):
    async with stores.open(store_url) as other:
        followers = asyncio.gather(*[collect(other.follow(str(n))) for n in range(1000)])
        await asyncio.gather(*[store.append(str(n), titles(n), end=True) for n in range(1000)])
        assert await followers == [[(1, *titles(n))] for n in range(1000)]
