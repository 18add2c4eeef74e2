"""A send or an unqueue that is refused, abandoned or cut by a crash leaves nothing half done."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Actor, Ask, Attachment, Busy, Engine, Host, NotFound
from opencode_rx.testing import Stall, Step
from tests.engine.support import ADA, BOB, decisions, eventually, log, nth, policy, shell, turn

FILES = [Attachment("a.txt", b"heron")]


class Inlining(Host):
    async def prompt(self, turn):
        return turn.message + "".join(
            file.content.decode() for file in turn.files
        ), []  # the fake takes no files


@asynccontextmanager
async def dying(server, url, method, prefix):
    """Yields an engine, and a function that makes a call of which nothing is stored from that write on."""
    async with stores.open(url) as store, Engine(store, Inlining(server)) as engine:
        reached, write = asyncio.Event(), getattr(store, method)

        async def hang(key, *arguments, **more):
            if key.startswith(prefix):
                reached.set()
                await asyncio.Future()
            return await write(key, *arguments, **more)

        async def cut(call):
            setattr(store, method, hang)
            caller = asyncio.create_task(call)
            await reached.wait()
            caller.cancel()

        yield engine, cut


async def test_a_send_that_is_cut_short_is_undone_and_can_be_repeated(server, sqlite_url):
    async with dying(server, sqlite_url, "put", "engine/thread/") as (engine, cut):
        await cut(engine.send(ADA, "Hello", run_id="once", files=FILES))

    async with stores.open(sqlite_url) as store, Engine(store, Inlining(server)) as engine:

        async def only_the_worker():
            return len(await store.records("engine/")) == 1

        await eventually(only_the_worker)
        assert (await turn(engine, "Hello", run_id="once", files=FILES)).status == "completed"


async def test_a_repeat_that_comes_before_the_heir_is_not_undone(server, sqlite_url):
    async with stores.open(sqlite_url) as store, Engine(store, Inlining(server), lease=0.5) as heir:
        async with dying(server, sqlite_url, "put", "engine/thread/") as (engine, cut):
            await cut(engine.send(ADA, "Hello", run_id="once", files=FILES))
            run = await turn(heir, "Hello", run_id="once", files=FILES)

        async def tidy():
            return not await store.records("engine/claim/")

        await eventually(tidy)
        assert await heir.history(ADA, run.thread_id) == [run] and await store.get("engine/files/ada%2Fonce")


async def test_an_unqueue_that_is_cut_short_is_finished(fake, server, sqlite_url):
    async with dying(server, sqlite_url, "put", "engine/run/") as (engine, cut):
        first = await engine.send(ADA, fake.script(Step([Stall()])))
        queued = await engine.send(ADA, "Next", thread_id=first.thread_id)
        await cut(engine.unqueue(ADA, queued.id))

    async with stores.open(sqlite_url) as store, Engine(store, Inlining(server)) as engine:
        assert (await engine.result(ADA, queued.id)).status == "aborted"


async def test_a_send_whose_quota_hook_raises_leaves_no_run(server, start):
    class Broken(Host):
        async def quotas(self, actor):
            raise ConnectionError

    engine = await start(Broken(server))
    with pytest.raises(ConnectionError):
        await engine.send(ADA, "Hello", run_id="once")
    assert await engine.store.records("engine/run/") == []
    with pytest.raises(NotFound):
        await engine.result(ADA, "once")


@pytest.mark.parametrize("modes", [("refuse", "queue"), ("queue", "refuse")])
async def test_a_refusal_does_not_take_the_message_from_a_repeat_that_is_admitted(
    fake, server, store_url, modes
):
    async with stores.open(store_url) as store, Engine(store, Inlining(server)) as engine:
        first = await engine.send(ADA, fake.script(Step([stall := Stall(), "One."])))
        how = {"thread_id": first.thread_id, "run_id": "twice", "files": FILES}
        prompt = fake.script("Two.")
        sent = await asyncio.gather(
            *[engine.send(ADA, prompt, mode=m, **how) for m in modes], return_exceptions=True
        )
        stall.release()

        assert all(isinstance(each, Busy) or each.id == "twice" for each in sent)
        assert (await engine.result(ADA, "twice")).output == "Two." and await store.get(
            "engine/files/ada%2Ftwice"
        )


async def test_actors_can_choose_the_same_run_id_and_learn_nothing_of_each_other(fake, server, start):
    engine = await start(policy(server, lambda request: Ask("admin")))
    generated = await turn(engine, "Hello")
    assert (await turn(engine, "Mine too", BOB, run_id=generated.id)).message == "Mine too"
    assert await engine.run(ADA, generated.id) == generated

    runs = {actor: await engine.send(actor, shell(fake, actor.id), run_id="1") for actor in (ADA, BOB)}
    asks = {actor: await nth(engine, run, oc.ApprovalRequested, actor=actor) for actor, run in runs.items()}
    with pytest.raises(NotFound):
        await engine.approve(BOB, "1", asks[ADA].request_id)
    with pytest.raises(NotFound):
        await engine.run(BOB, "ada/1")
    admin = Actor("eve", ["admin"])
    assert {(ask.actor_id, ask.run_id) for ask in await engine.asks(admin)} == {("ada", "1"), ("bob", "1")}
    await engine.approve(admin, "1", asks[ADA].request_id)
    await engine.reject(admin, "1", asks[BOB].request_id)

    assert decisions(await log(engine, runs[ADA])) == [("approved", "eve")]
    assert decisions(await log(engine, runs[BOB], BOB)) == [("rejected", "eve")]
    await engine.delete(BOB, runs[BOB].thread_id)
    assert (await engine.result(ADA, "1")).status == "completed"


async def test_concurrent_sends_to_one_thread_share_writes_and_are_refused_one_by_one(
    fake, server, sqlite_url
):
    async with stores.open(sqlite_url) as store, Engine(store, Host(server)) as engine:
        first = await engine.send(ADA, fake.script(Step(["Half ", Stall()])))
        await nth(engine, first, oc.TextDelta)
        written, put = [], store.put
        store.put = lambda key, *arguments, **more: written.append(key) or put(key, *arguments, **more)
        modes = ["queue", "refuse"] * 20
        sends = [engine.send(ADA, mode, thread_id=first.thread_id, mode=mode) for mode in modes]
        sent = await asyncio.gather(*sends, return_exceptions=True)

        assert [isinstance(each, Busy) for each in sent] == [False, True] * 20
        assert {run.id for run in await engine.queue(ADA, first.thread_id)} == {run.id for run in sent[::2]}
        assert sum(key.startswith("engine/thread/") for key in written) <= 20
