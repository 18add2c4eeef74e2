import pytest

import opencode_rx as oc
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
