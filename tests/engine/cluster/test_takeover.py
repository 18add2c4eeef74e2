import asyncio
import json
import os
import signal
import sqlite3
import sys
from asyncio.subprocess import PIPE
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Engine, Host, Quota
from opencode_rx.engine.state import records
from opencode_rx.engine.turn import job
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.cluster.victim import LEASE
from tests.engine.support import ADA, assert_exact_ledger, decisions, eventually, log, nth, text
from tests.programs import CHECKOUT, started, until
from tests.stores.servers import RedisServer

HOOKS = [
    "prepare",
    "instructions",
    "before_settle",
    "on_settled",
]  # the prompt's id is stored after the first
ASKING = ["waiting", "decided", "delivered"]


shared_stores = pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)


async def tell(victim, line):
    victim.stdin.write(line.encode() + b"\n")
    await victim.stdin.drain()


async def pause(victim, url):
    """Outside a write, in which it would keep SQLite's lock from everyone."""
    path = url.removeprefix("sqlite:///") if url.startswith("sqlite") else ":memory:"
    with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as database:
        await asyncio.to_thread(database.execute, "begin immediate")
        victim.send_signal(signal.SIGSTOP)
        await until(lambda: psutil.Process(victim.pid).status() == psutil.STATUS_STOPPED)


@shared_stores
@pytest.mark.parametrize("fate", ["killed", "paused"])
async def test_each_stage_of_a_run_ends_exactly_in_another_process(opencode, store_url, fate):
    model, folder, stall = opencode.model, opencode.directory, Stall()
    prompts = {hook: model.script("One two three.") for hook in HOOKS}
    prompts["text"] = model.script(Step(["One ", stall, "two ", "three."]))
    for stage in ASKING:
        command = f"echo once >> {stage}; while [ ! -e gate ]; do sleep 0.1; done"
        prompts[stage] = model.script(Step("One ", tools.shell(command)), "two three.")
    runs = {stage: SimpleNamespace(id=stage) for stage in prompts}
    settled = set()

    class Heir(Host):
        async def on_settled(self, turn, result):
            settled.add((turn.run_id, turn.context))

    command = sys.executable, "-m", "tests.engine.cluster.victim", store_url, opencode.server.url, folder
    env = {**os.environ, "OPENCODE_SERVER_PASSWORD": opencode.process.password}
    async with (
        started(*command, stdin=PIPE, stderr=None, env=env, cwd=CHECKOUT) as victim,
        stores.open(store_url) as store,
        Engine(store, Heir(opencode.server, quotas=[Quota("day", tokens=10**9)]), lease=LEASE) as engine,
    ):
        for stage, prompt in prompts.items():
            await tell(victim, json.dumps({"message": prompt, "run_id": stage, "context": "kept"}))
        said = [(await victim.stdout.readline()).decode().strip() for _ in [*prompts, *HOOKS]]
        assert set(said) == {"sent", *HOOKS}
        await nth(engine, runs["text"], oc.TextDelta)
        asks = {stage: (await nth(engine, runs[stage], oc.ApprovalRequested)).request_id for stage in ASKING}
        await engine.approve(ADA, "delivered", asks["delivered"])
        await until((folder / "delivered").exists)
        queued = await engine.send(
            ADA, model.script("Next."), thread_id=(await engine.run(ADA, "text")).thread_id
        )

        victim.kill() if fate == "killed" else await pause(victim, store_url)
        await engine.approve(ADA, "decided", asks["decided"])
        await until((folder / "decided").exists)
        if fate == "paused":  # it wakes while the turns are under way, and believes that they are its own
            await until(lambda: len(settled) == len(HOOKS))
            victim.send_signal(signal.SIGCONT)
            await tell(victim, "go")
        await engine.approve(ADA, "waiting", asks["waiting"])
        stall.release()
        (folder / "gate").touch()

        logs = {stage: await log(engine, run) for stage, run in runs.items()}
        assert (await engine.result(ADA, queued.id)).output == "Next."

        async def all_let_go():
            return not await store.records("engine/claim/")

        await eventually(all_let_go)
        for stage, events in logs.items():
            assert_invariants(events)
            assert (stage, events[-1].status, text(events)) == (stage, "completed", "One two three.")
            assert decisions(events) == [("approved", "ada")] * (stage in ASKING)
            asked = [
                "".join(r.texts("user")) for r in model.requests if prompts[stage] in "".join(r.texts("user"))
            ]
            assert {each.count(prompts[stage]) for each in asked} == {1}
        assert len(model.requests) == len(prompts) + len(ASKING) + 1
        assert [(folder / stage).read_text() for stage in ASKING] == ["once\n"] * 3
        assert settled >= {(stage, "kept") for stage in prompts}
        await assert_exact_ledger(engine, model)
        assert (await engine.quota(ADA))[0].tokens == model.spent().tokens


@shared_stores
async def test_an_engine_that_closes_hands_its_turns_on_and_a_cancel_reaches_the_new_owner(
    fake, server, store_url
):
    async with stores.open(store_url) as store:
        async with Engine(store, Host(server), lease=600) as engine:
            run = await engine.send(ADA, fake.script(Step(["Half ", Stall()])))
            await nth(engine, run, oc.TextDelta)
        assert (await engine.run(ADA, run.id)).status == "running"
        await engine.cancel(ADA, run.id)

        async with Engine(store, Host(server), lease=600) as engine:
            events = await log(engine, run)
        assert (events[-1].status, text(events)) == ("aborted", "Half ")


async def test_an_ask_answered_while_no_process_looked_on_is_settled(opencode, sqlite_url):
    async with stores.open(sqlite_url) as store:
        async with Engine(store, Host(opencode.server)) as engine:
            script = Step("", tools.shell("true")), Step([stall := Stall(), "Done."])
            run = await engine.send(ADA, opencode.model.script(*script))
            ask = await nth(engine, run, oc.ApprovalRequested)
        await opencode.server._project.client.reply(ask, True)
        await stall.reached()

        async with Engine(store, Host(opencode.server)) as engine:
            await nth(engine, run, oc.ApprovalSettled)
            stall.release()
            assert_invariants(events := await log(engine, run))
        assert decisions(events) == [("approved", "opencode")]


async def test_a_turn_that_was_out_of_reach_but_still_waits_does_not_block_what_follows(opencode, sqlite_url):
    class Flaky(Host):
        async def place(self, actor):
            del Flaky.place
            raise ConnectionError

    touch = Step("", tools.shell("echo once >> ran"))
    async with stores.open(sqlite_url) as store:
        async with Engine(store, Host(opencode.server)) as engine:
            run = await engine.send(ADA, opencode.model.script(touch, touch, "Done."))
            ask = await nth(engine, run, oc.ApprovalRequested)
        async with Engine(store, Flaky(opencode.server)) as engine:
            await engine.approve(ADA, run.id, ask.request_id)
            assert_invariants(events := await log(engine, run))

    assert events[-1].output == "Done." and (opencode.directory / "ran").read_text() == "once\n"


async def test_a_run_outlasts_a_restart_of_redis_that_ends_every_lease(fake, server, tmp_path):
    async with (
        RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as redis,
        stores.open(redis.url) as store,
        Engine(store, Host(server), lease=0.2) as one,
        Engine(store, Host(server), lease=0.2),
    ):
        run = await one.send(ADA, fake.script(Step(["One ", stall := Stall(), "two."])))
        await nth(one, run, oc.TextDelta)
        for lease in await store.records("engine/worker/"):  # as if they had run out while Redis was away
            await store.delete(lease.key)
        await redis.kill()
        stall.release()
        await redis.start()

        assert_invariants(events := await log(one, run))
        assert (text(events), len(await one.ledger(ADA))) == ("One two.", 1)


async def test_a_new_owner_skips_what_is_logged_however_the_deltas_are_cut_and_fences_the_old(store):
    scope = oc.Scope("s", "s")
    todos = oc.TodoListUpdated(scope, 1, (oc.Todo("Look", "pending"),))

    def delta(offset, text):
        return oc.TextDelta(scope, 1, text, "part", offset)

    old = await Journal.take(store, "run", 1, 0)
    await old.write([todos, delta(0, "a😀"), delta(2, "c")])
    new = await Journal.take(store, "run", 2, 0)

    assert new.fresh([todos, delta(0, "a"), delta(1, "😀cd"), todos]) == [delta(3, "d"), todos]
    with pytest.raises(oc.ConflictError):
        await old.write([delta(3, "d")])


async def test_a_runs_timeout_counts_from_its_prompt_whoever_owns_it(fake, server, sqlite_url, monkeypatch):
    host = Host(server, timeout=3600)
    async with stores.open(sqlite_url) as store:
        async with Engine(store, host) as engine:
            stalls = Stall(), (brief := Stall())
            late, done = [await engine.send(ADA, fake.script(Step(["Half ", stall]))) for stall in stalls]
            for run in late, done:
                await nth(engine, run, oc.TextDelta)
        brief.release()

        async def one_is_left():
            return len(await server.busy()) == 1

        await eventually(one_is_left)
        monkeypatch.setattr(job, "now", lambda: records.now() + 3_600_000)
        async with Engine(store, host) as engine:
            cut, whole = [await engine.result(ADA, run.id) for run in (late, done)]

    assert (cut.status, cut.error.kind, whole.status) == ("aborted", "timeout", "completed")
    assert not await server.busy()
