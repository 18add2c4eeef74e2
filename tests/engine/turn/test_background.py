import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import (
    ADA,
    assert_exact_ledger,
    decisions,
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
            queued = await engine.send(ADA, opencode.model.script("Next."), thread_id=first.thread_id)
        async with Engine(store, Host(opencode.server)) as engine:
            (opencode.directory / "gate").touch()
            await engine.approve(ADA, wake.id, (await nth(engine, wake, oc.ApprovalRequested)).request_id)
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
    first = await turn(engine, opencode.model.script(wait, "Started.", *[look] * 6))
    (opencode.directory / "gate").touch()

    assert (await engine.result(ADA, f"{first.id}~1")).status == "aborted"
    assert len([row for row in await engine.ledger(ADA) if row.usage.tokens]) == limit
    assert await engine.live_runs() == []
