import asyncio
import sys

import pytest

import opencode_rx as oc
from tests.programs import started
from tests.stores.events import titles

pytestmark = pytest.mark.parametrize("store_url", ["redis", "cluster"], indirect=True)

STUCK = """
import asyncio, sys
from opencode_rx import stores

async def main():
    async for entry in stores.open(sys.argv[1]).group("s", "g").consume("stuck", prefetch=2):
        print(entry.seq, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def work(group, worker, **options):
    done = []
    async with asyncio.timeout(60):
        async for entry in group.consume(worker, **options):
            await group.ack(entry)
            done.append(entry.seq)
    return done


async def test_the_workers_of_a_group_share_a_stream_and_each_group_gets_all_of_it(store):
    one, two = store.group("s", "one"), store.group("s", "two")
    workers = asyncio.gather(work(one, "a"), work(one, "b"), work(two, "a", prefetch=7))
    await store.append("s", titles(*range(100)))
    await store.append("s", titles(*range(100)), end=True)
    a, b, alone = await workers
    assert a and b and sorted(a + b) == alone == list(range(1, 201))
    assert await work(one, "late") == []


async def test_what_a_dead_worker_held_goes_to_another(store_url, store):
    await store.append("s", titles(*range(5)), end=True)
    async with started(sys.executable, "-c", STUCK, store_url) as stuck:
        assert await stuck.stdout.readline() == b"1\n"
    assert sorted(await work(store.group("s", "g"), "alive", reclaim=1)) == [1, 2, 3, 4, 5]


async def test_what_a_worker_holds_is_left_to_it_until_its_time_is_up(store):
    await store.append("s", titles("a", "b"))
    group = store.group("s", "g")
    assert [(await anext(group.consume(worker))).seq for worker in "ab"] == [1, 2]


@pytest.mark.parametrize("acknowledged", [True, False])
async def test_work_that_retention_took_is_an_error_until_it_is_skipped(store, acknowledged):
    group = store.group("s", "g")
    await store.append("s", titles(1, 2) if acknowledged else titles(1))
    entry = await anext(group.consume("a"))
    if acknowledged:
        await group.ack(entry)
    last = await store.append("s", titles("kept"), keep=1, end=True)
    for _ in range(2):
        with pytest.raises(oc.CursorError, match="skip_lost"):
            await work(group, "a")
    assert await work(group, "a", skip_lost=True) == [last]
