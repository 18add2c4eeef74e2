"""Real `watch` processes on a real OpenCode and a real store, killed with SIGKILL at random."""

import asyncio
import os
from asyncio.subprocess import DEVNULL
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

import pytest
from reactivex.operators import to_list

import opencode_rx as oc
from opencode_rx import operators as op, sinks, testing
from opencode_rx.testing import Stall, Step, Truth, assert_invariants, tools
from tests.collector.support import collecting
from tests.programs import COMMAND, execute, started
from tests.recorded import of, text
from tests.stores.events import logged

ROUNDS = int(os.environ.get("KILL_ROUNDS", "1"))
SHARED_STORES = pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)


@pytest.fixture
def password(shared, monkeypatch):
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", shared[0].password)


@asynccontextmanager
async def watching(*arguments, **how):
    """A collector that has said that it is watching. Leaving sends it SIGKILL."""
    async with started(COMMAND, "watch", *arguments, stdout=DEVNULL, **how) as process:
        assert b"Watching" in await process.stderr.readline()
        yield process


async def catch_up(*arguments, **how):
    done = await execute(COMMAND, "watch", *arguments, "--once", "--quiet", **how)
    assert done.status == 0, done.err


async def ended(store, session, turns):
    """The session's events, once its log has that many results."""
    events = []
    async with asyncio.timeout(90):
        async for entry in store.follow(session):
            events.append(entry.event)
            if len(of(events, oc.Result)) == turns:
                break
    return events


def words(name):
    return "".join(f"{name}{n}é " for n in range(12))


@SHARED_STORES
@pytest.mark.parametrize("seed", range(ROUNDS))
async def test_two_collectors_under_sigkill_leave_what_an_undisturbed_one_sees(
    opencode, password, store, store_url, seed
):
    server, model, random = opencode.server, opencode.model, Random(seed)
    arguments = server.url, "--store", store_url, "--stream", "team"
    await catch_up(*arguments)
    undisturbed, kills = [], []

    async def live_and_die():
        while True:
            async with watching(*arguments):
                await asyncio.sleep(random.uniform(0, 1))
            kills.append(1)
            await asyncio.sleep(random.uniform(0, 2))

    async def converse(name):
        session = None
        while len(kills) < 5:
            child = model.script(Step(words("child"), tools.read("missing"), delay=0.03), "Read.")
            work = tools.shell("echo hi"), tools.subagent(child), tools.todos({f"{len(kills)}": "pending"})
            prompt = model.script(Step(words(name), *work, delay=0.03), Step(words("end"), delay=0.03))
            session = (await server.run(prompt, session=session)).session_id

    with server.frames.pipe(op.standard()).subscribe(undisturbed.append):
        collectors = [asyncio.create_task(live_and_die()) for _ in range(2)]
        try:
            await asyncio.gather(converse("a"), converse("b"))
        finally:
            for collector in collectors:
                collector.cancel()
            await asyncio.wait(collectors)
        await server.run(model.script("While no collector runs"), title="Missed")
        await catch_up(*arguments)

    stored = await logged(store, "team")
    assert_invariants(stored, Truth.of(undisturbed))
    for kind in (oc.UserMessage, oc.Result, oc.Title):
        assert sorted(e.identity for e in of(stored, kind)) == sorted(
            e.identity for e in of(undisturbed, kind)
        )
    spent = sum(call.usage.output_tokens or 0 for call in await store.usage())
    assert spent == sum(call.usage.output_tokens or 0 for call in of(undisturbed, oc.UsageEvent))


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_a_run_beside_a_collector_of_all_projects_and_the_history_store_each_fact_once(
    opencode, password, store, store_url, tmp_path
):
    server, model, stall = opencode.server.within(tmp_path), opencode.model, Stall()
    run = server.run(model.script(Step("One ", tools.shell("echo hi")), Step(["two ", stall, "three"])))
    storing = asyncio.create_task(oc.drain(run.events, sinks.Log(store, "run")))
    await stall.reached()
    async with (
        watching(server.url, "--store", store_url),
        watching(server.url, "--store", store_url, "--stream", "run"),
    ):
        await asyncio.sleep(5)  # long enough to take a turn that the wrong directory calls idle for dead
        stall.release()
        await storing
        alone = await ended(store, run.session_id, turns=1)
    history = await server.session(run.session_id).history.pipe(op.standard(), to_list())
    await sinks.Log(store, "run").write(history)
    for events in (alone, await logged(store, "run")):
        assert_invariants(events, Truth.of(history))
        assert (text(events), of(events, oc.TurnStarted)[0].directory) == ("One two three", str(tmp_path))


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_a_turn_that_a_killed_server_lost_is_not_merged_with_the_next(binary, store, store_url):
    async with testing.scripted_server(binary) as opencode, AsyncExitStack() as stack:
        server, model, process, stall = opencode.server, opencode.model, opencode.process, Stall()
        env = {**os.environ, "OPENCODE_SERVER_PASSWORD": process.password}
        await stack.enter_async_context(watching(server.url, "--store", store_url, env=env))
        child = model.script(Step(["Half ", stall]))
        run = server.run(model.script(Step("Go ", tools.subagent(child))), title="Killed")
        await stall.reached()
        await process.kill()
        await process.start()
        await run
        await server.run(model.script("Again"), session=run.session_id)
        live = await ended(store, run.session_id, turns=2)
        await catch_up(server.url, "--store", store_url, "--stream", "later", "--since", "all", env=env)
    for events in (live, await logged(store, "later")):
        assert_invariants(events)
        assert [result.status for result in of(events, oc.Result)] == ["failed", "completed"]


@pytest.mark.parametrize("source", ["server", "database"])
async def test_a_title_that_came_back_while_no_collector_ran_is_stored(
    opencode, password, source, monkeypatch
):
    server = opencode.server
    monkeypatch.setenv("XDG_DATA_HOME", str(opencode.directory.parent / "home/.local/share"))
    urls = [server.url] if source == "server" else []
    async with oc.stores.Memory() as store:
        await oc.collect(store, *urls, once=True)
        run = server.run(opencode.model.script("Hello"), title="A")
        await run
        async with collecting(store, server.url, session=run.session_id, since=0):
            await server.session(run.session_id).rename("B")
            async for entry in store.follow(run.session_id):
                if isinstance(entry.event, oc.Title) and entry.event.title == "B":
                    break
        await server.session(run.session_id).rename("A")
        for _ in range(2):
            await oc.collect(store, *urls, once=True)
        assert (await store.session(run.session_id)).title == "A"
        assert [event.title for event in of(await logged(store, run.session_id), oc.Title)][-2:] == ["B", "A"]
