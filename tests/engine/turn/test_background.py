import asyncio

import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.client.run import requests
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import (
    ADA,
    assert_exact_ledger,
    decisions,
    eventually,
    log,
    nth,
    of,
    turn,
)


@pytest.mark.parametrize("major", [2])
async def test_a_background_subagents_wake_up_is_a_run_with_its_approvals_and_rows(opencode, real):
    model = opencode.model
    child = model.script(Step(["Wait ", stall := Stall()], tools.shell("echo bg > bg.txt")), "Child done.")
    first = await turn(
        real, model.script(Step("", tools.subagent(child, background=True)), "Started.", "Woken.")
    )
    wake = await real.run(ADA, (await real.thread(ADA, first.thread_id)).active_run_id)
    queued = await real.send(ADA, model.script("Next."), thread_id=first.thread_id)
    stall.release()
    await real.approve(ADA, wake.id, (await nth(real, wake, oc.ApprovalRequested)).request_id)
    events = await log(real, wake)
    await real.result(ADA, queued.id)

    assert (opencode.directory / "bg.txt").exists() and decisions(events) == [("approved", "ada")]
    history = await real.history(ADA, first.thread_id)
    assert [run.reply for run in history] == ["Started.", "Woken.", "Next."] and history[1].message is None
    rows = [row for row in await real.ledger(ADA) if row.run_id == wake.id]
    assert len(rows) == len(of(events, oc.UsageEvent)) == 3
    assert sum(run.usage.tokens for run in history) == model.spent().tokens
    await assert_exact_ledger(real, model)
    assert_invariants([*await log(real, first), *events])


@pytest.mark.parametrize("major", [2])
async def test_a_background_subagents_open_ask_moves_to_the_wake_up(opencode, real):
    model, stall = opencode.model, Stall()
    child = tools.subagent(model.script(Step("Hm.", tools.shell("touch bg")), "Child done."), background=True)
    first = await real.send(ADA, model.script(Step("", child), Step([stall, "Started."]), "Woken."))
    await nth(real, first, oc.ApprovalRequested)
    stall.release()
    await real.result(ADA, first.id)
    wake = await real.run(ADA, (await real.thread(ADA, first.thread_id)).active_run_id)
    await real.approve(ADA, wake.id, (await nth(real, wake, oc.ApprovalRequested)).request_id)

    events = [*await log(real, first), *await log(real, wake)]
    assert decisions(events) == [("cancelled", None), ("approved", "ada")]
    assert_invariants(e for e in events if not isinstance(e, oc.ApprovalRequested | oc.ApprovalSettled))
    assert events[-1].output == "Woken." and (opencode.directory / "bg").exists()
    await assert_exact_ledger(real, model)


@pytest.mark.parametrize("major", [2])
async def test_an_interrupt_stops_a_background_subagent(opencode, real):
    model = opencode.model
    child = model.script(Step(["Wait ", stall := Stall()]))
    first = await turn(real, model.script(Step("", tools.subagent(child, background=True)), "Started."))
    await stall.reached()
    now = await turn(real, model.script("Now."), thread_id=first.thread_id, mode="interrupt")

    assert not (await real.run(ADA, f"{first.id}~1")).usage.complete
    assert now.reply == "Now." and await real.live_runs() == []
    assert [run.status for run in await real.history(ADA, first.thread_id)] == [
        "completed",
        "aborted",
        "completed",
    ]


def in_background(command):
    return Step("", tools.call("shell", command=command, background=True))


async def start_shell(opencode, engine, *then):
    """Returns a run that has left a shell waiting for the file `gate`, and the run that it will wake."""
    wait = in_background("while [ ! -e gate ]; do sleep 0.1; done; touch exited")
    first = await engine.send(ADA, opencode.model.script(wait, "Started.", *then))
    await engine.approve(ADA, first.id, (await nth(engine, first, oc.ApprovalRequested)).request_id)
    assert (await engine.result(ADA, first.id)).background
    return first, await engine.run(ADA, (await engine.thread(ADA, first.thread_id)).active_run_id)


@pytest.mark.parametrize("major", [2])
async def test_a_background_shells_wake_up_is_a_run_with_its_approvals_and_rows(opencode, sqlite_url):
    async with stores.open(sqlite_url) as store:
        async with Engine(store, Host(opencode.server)) as engine:
            first, wake = await start_shell(opencode, engine, Step("", tools.shell("touch woken")), "Woken.")
        async with Engine(store, Host(opencode.server)) as engine:
            (opencode.directory / "gate").touch()
            ask = await nth(engine, wake, oc.ApprovalRequested)
            queued = await engine.send(ADA, opencode.model.script("Next."), thread_id=first.thread_id)
            await engine.approve(ADA, wake.id, ask.request_id)
            await engine.result(ADA, queued.id)

            assert_invariants([*await log(engine, first), *await log(engine, wake)])
            replies = [run.reply for run in await engine.history(ADA, first.thread_id)]
            assert replies == ["Started.", "Woken.", "Next."] and (opencode.directory / "woken").exists()
            await assert_exact_ledger(engine, opencode.model)


@pytest.mark.parametrize("major", [2])
async def test_an_interrupt_ends_a_background_shell(opencode, real):
    first, wake = await start_shell(opencode, real)
    now = await turn(real, opencode.model.script("Now."), thread_id=first.thread_id, mode="interrupt")

    assert (now.reply, (await real.run(ADA, wake.id)).status) == ("Now.", "aborted")
    assert (await opencode.server.request("GET", "/api/shell"))["data"] == []
    assert await real.live_runs() == []


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("limit", [2, 4])
async def test_wake_ups_count_towards_the_limits_of_their_message(opencode, start, limit):
    engine = await start(Host(opencode.server, max_steps=limit, permissions={"shell": "allow"}))
    look = Step("", tools.shell("true"))
    wait = in_background("while [ ! -e gate ]; do sleep 0.1; done")
    one_too_many = Step([Stall()])  # an instant answer could be quicker than the abort
    first = await turn(engine, opencode.model.script(wait, "Started.", *[look] * (limit - 2), one_too_many))
    (opencode.directory / "gate").touch()

    assert (await engine.result(ADA, f"{first.id}~1")).status == "aborted"
    assert len([row for row in await engine.ledger(ADA) if row.usage.tokens]) == limit
    assert await engine.live_runs() == []


async def running_shells(opencode):
    return (await opencode.server.request("GET", "/api/shell"))["data"]


async def end_shell(opencode):
    async def has_exited():
        return not await running_shells(opencode)

    (opencode.directory / "gate").touch()
    await eventually(has_exited)


async def active_run(engine, thread_id):
    return await engine.run(ADA, (await engine.thread(ADA, thread_id)).active_run_id)


async def replies(engine, thread_id):
    return [run.reply for run in await engine.history(ADA, thread_id)]


@pytest.mark.parametrize("major", [2])
async def test_messages_go_ahead_of_a_shell_that_runs_on_and_its_wake_up_comes_later(opencode, real):
    model = opencode.model
    first, _ = await start_shell(opencode, real)
    await turn(real, model.script("Second."), thread_id=first.thread_id)
    last = model.script("Third.", Step("", tools.shell("touch woken")), "Woken.")
    await turn(real, last, thread_id=first.thread_id, mode="refuse")
    assert len(await running_shells(opencode)) == 1

    wake = await active_run(real, first.thread_id)
    await end_shell(opencode)
    await real.approve(ADA, wake.id, (await nth(real, wake, oc.ApprovalRequested)).request_id)
    await real.result(ADA, wake.id)
    assert await replies(real, first.thread_id) == ["Started.", "Second.", "Third.", "Woken."]
    assert await real.live_runs() == []
    await assert_exact_ledger(real, model)


@pytest.mark.parametrize("major", [2])
async def test_a_shell_that_exits_during_a_later_turn_leaves_no_wake_up_waiting(opencode, real):
    first, _ = await start_shell(opencode, real)
    prompt = opencode.model.script(Step([stall := Stall(), "Second."]), "Noted.")
    await real.send(ADA, prompt, thread_id=first.thread_id)
    await stall.reached()
    await end_shell(opencode)
    stall.release()

    async def is_idle():
        return (await real.thread(ADA, first.thread_id)).status == "idle"

    await eventually(is_idle)
    assert "\n\n".join(await replies(real, first.thread_id)) == "Started.\n\nSecond.\n\nNoted."
    await assert_exact_ledger(real, opencode.model)


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("asks", [False, True])
async def test_a_wake_up_that_begins_before_the_message_is_sent_goes_first(opencode, start, asks):
    model, server = opencode.model, opencode.server

    class Slow(Host):
        async def prompt(self, turn):
            async def has_woken():
                is_answered = len([reply for reply in model.ledger if reply.finished]) > 2
                return is_answered and (asks or not await server.session(turn.session_id).busy())

            if not turn.new_session:
                await end_shell(opencode)
                await eventually(has_woken)
            return await super().prompt(turn)

    engine = await start(Slow(server))
    first, _ = await start_shell(opencode, engine, *[Step("", tools.shell("touch woken"))] * asks, "Woken.")
    second = await engine.send(ADA, model.script("Second."), thread_id=first.thread_id)
    if asks:
        [ask] = await eventually(lambda: engine.asks(ADA))
        await engine.approve(ADA, ask.run_id, ask.request.request_id)

    assert_invariants(await log(engine, second))
    assert await replies(engine, first.thread_id) == ["Started.", "Woken.", "Second."]
    assert await engine.live_runs() == []
    await assert_exact_ledger(engine, model)


@pytest.mark.parametrize("major", [2])
async def test_a_shell_is_still_followed_after_a_failed_message_and_a_compaction(opencode, start):
    class Picky(Host):
        async def prompt(self, turn):
            assert turn.message != "Fail."
            return await super().prompt(turn)

    engine = await start(Picky(opencode.server))
    first, _ = await start_shell(opencode, engine)
    assert (await turn(engine, "Fail.", thread_id=first.thread_id)).status == "failed"
    summary = await engine.compact(ADA, first.thread_id)
    assert (await engine.result(ADA, summary.id)).status == "completed"
    last = await turn(engine, opencode.model.script("Last.", "Woken."), thread_id=first.thread_id)

    await end_shell(opencode)
    assert (await engine.result(ADA, f"{last.id}~1")).output == "Woken."
    assert await replies(engine, first.thread_id) == ["Started.", "", "", "Last.", "Woken."]
    await assert_exact_ledger(engine, opencode.model)


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("moves", [False, True])
async def test_a_thread_that_leaves_its_session_stops_the_shell_there(opencode, start, moves, tmp_path):
    class Forgetful(Host):
        async def directory(self, turn):
            return str(tmp_path) if moves and turn.session_id and turn.message else None

        async def reuse(self, turn):
            return moves

    engine = await start(Forgetful(opencode.server))
    first, _ = await start_shell(opencode, engine)
    assert (await turn(engine, opencode.model.script("Anew."), thread_id=first.thread_id)).reply == "Anew."
    assert await running_shells(opencode) == [] and await engine.live_runs() == []


@pytest.mark.parametrize("major", [2])
async def test_a_wake_up_waits_for_as_long_as_its_shell_runs(opencode, real, monkeypatch):
    _, wake = await start_shell(opencode, real, "Woken.")
    monkeypatch.setattr(requests, "START_WITHIN", 1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(real.result(ADA, wake.id), 3)
    monkeypatch.undo()
    await end_shell(opencode)
    assert (await real.result(ADA, wake.id)).output == "Woken."


@pytest.mark.parametrize("major", [2])
async def test_after_a_takeover_a_message_still_knows_the_shell_that_it_went_ahead_of(opencode, sqlite_url):
    model = opencode.model
    async with stores.open(sqlite_url) as store:
        async with Engine(store, Host(opencode.server)) as engine:
            first, _ = await start_shell(opencode, engine)
            prompt = model.script(Step([stall := Stall(), "Second."]))
            second = await engine.send(ADA, prompt, thread_id=first.thread_id)
            await stall.reached()
        async with Engine(store, Host(opencode.server)) as engine:
            stall.release()
            assert (await engine.result(ADA, second.id)).background

            third = await engine.send(ADA, model.script(Step([stall := Stall()])), thread_id=first.thread_id)
            await stall.reached()
            await engine.cancel(ADA, third.id)
            assert (await engine.result(ADA, third.id)).status == "aborted"
            assert await running_shells(opencode) == [] and await engine.live_runs() == []
