import asyncio

import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Busy, Engine, Host, TooLate, TooManyRuns
from opencode_rx.testing import Refusal, Stall, Step, tools
from tests.engine.support import (
    ADA,
    BOB,
    eventually,
    log,
    nth,
    text,
    turn,
)


async def hold(engine, scripts, *then, **how):
    """A run that is in mid-text until the stall is released."""
    run = await engine.send(ADA, scripts.script(Step(["Half ", stall := Stall(), "done."], *then)), **how)
    await nth(engine, run, oc.TextDelta)
    return run, stall


async def test_sends_to_a_busy_thread_run_in_order_and_can_be_listed_and_removed(opencode, real):
    model = opencode.model
    first, stall = await hold(real, model)
    a, b, c = [await real.send(ADA, model.script(word), thread_id=first.thread_id) for word in "ABC"]
    assert a.status == "queued" and await real.queue(ADA, first.thread_id) == [a, b, c]
    await real.unqueue(ADA, b.id)
    stall.release()

    assert [text(await log(real, run)) for run in (first, a, b, c)] == ["Half done.", "A", "", "C"]
    assert (await real.run(ADA, b.id)).status == "aborted"
    assert model.requests[-1].texts("assistant") == ["Half done.", "A"]
    with pytest.raises(TooLate):
        await real.unqueue(ADA, a.id)


async def test_an_interrupt_stops_the_turn_and_goes_first(opencode, real):
    model = opencode.model
    first, _ = await hold(real, model)
    later = await real.send(ADA, model.script("Later"), thread_id=first.thread_id)
    await real.send(ADA, model.script("Now"), thread_id=first.thread_id, mode="interrupt")
    await real.result(ADA, later.id)

    history = await real.history(ADA, first.thread_id)
    assert [(run.status, run.reply) for run in history] == [
        ("aborted", "Half "),
        ("completed", "Now"),
        ("completed", "Later"),
    ]


async def test_a_busy_thread_can_refuse_and_the_id_stays_free(fake, engine):
    first, stall = await hold(engine, fake)
    again = {"thread_id": first.thread_id, "mode": "refuse", "run_id": "second"}
    with pytest.raises(Busy):
        await engine.send(ADA, "Hello", **again)
    stall.release()
    await engine.result(ADA, first.id)

    assert (await turn(engine, "Other words", **again)).status == "completed"


@pytest.mark.parametrize("why", ["failed", "cancelled"])
async def test_the_queue_pauses_until_it_is_resumed(fake, engine, why):
    first = await engine.send(ADA, fake.script(Step("", tools.shell("ls")), Step(fail=Refusal())))
    queued = await engine.send(ADA, "Next", thread_id=first.thread_id)
    ask = await nth(engine, first, oc.ApprovalRequested)
    await (
        engine.cancel(ADA, first.id) if why == "cancelled" else engine.approve(ADA, first.id, ask.request_id)
    )
    await engine.result(ADA, first.id)

    thread = await engine.thread(ADA, first.thread_id)
    assert (thread.paused, thread.queue, thread.active_run_id) == (why, (queued.id,), None)
    assert (await turn(engine, "A fix", thread_id=thread.id)).status == "completed"
    assert (await engine.run(ADA, queued.id)).status == "queued"
    assert (await engine.resume(ADA, thread.id)).active_run_id == queued.id
    assert (await engine.result(ADA, queued.id)).status == "completed"


async def test_a_send_straight_after_a_failure_is_not_paused(fake, engine):
    failed = await turn(engine, fake.script(Step(fail=Refusal())))
    assert failed.status == "failed" and failed.error
    assert (await turn(engine, fake.script("Fine"), thread_id=failed.thread_id)).status == "completed"


async def test_cancelling_a_queued_run_removes_it_and_spares_the_active_one(fake, engine):
    first, stall = await hold(engine, fake)
    queued = await engine.send(ADA, "Next", thread_id=first.thread_id)
    await engine.cancel(ADA, queued.id)
    stall.release()

    assert [(await engine.result(ADA, run.id)).status for run in (first, queued)] == ["completed", "aborted"]


@pytest.fixture
async def pair(store_url, server):
    """Two engines on one store, each with its own connection where the store allows."""
    async with stores.open(store_url) as one, stores.open(store_url) as other:
        two = other if other.shared else one
        async with Engine(one, Host(server), max_runs=2) as a, Engine(two, Host(server), max_runs=2) as b:
            yield a, b


async def test_racing_engines_run_one_turn_of_a_thread_at_a_time(fake, pair):
    sends = [
        pair[n % 2].send(ADA, fake.script(f"Reply {n}"), thread_id="one", create=True) for n in range(20)
    ]
    runs = await asyncio.gather(*sends)
    logs = [await log(pair[0], run) for run in runs]

    assert [text(events) for events in logs] == [f"Reply {n}" for n in range(20)]
    assert len({events[-1].session_id for events in logs}) == 1

    async def tidy():
        return await pair[0].store.records("engine/claim/") == []

    await eventually(tidy)


async def test_the_cap_holds_across_racing_engines_and_frees_with_the_result(fake, pair):
    prompt = fake.script(Step(["Half ", stall := Stall()]))
    sent = await asyncio.gather(*[pair[n % 2].send(ADA, prompt) for n in range(8)], return_exceptions=True)
    runs = [run for run in sent if not isinstance(run, TooManyRuns)]

    assert len(runs) == len(await pair[0].threads(ADA)) == 2
    queued = await pair[1].send(ADA, fake.script("Next"), thread_id=runs[0].thread_id)
    assert (await turn(pair[0], "Hello", BOB)).status == "completed"
    stall.release()
    await asyncio.gather(*[pair[0].result(ADA, run.id) for run in (*runs, queued)])
    await asyncio.gather(*[engine.send(ADA, prompt) for engine in pair])
