"""Each limit stops the real server's work, and the result says which."""

import asyncio

import psutil
import pytest

import opencode_rx as oc
from opencode_rx.client.options import Options
from opencode_rx.client.run.limits import SpendLimits, TimeLimits
from opencode_rx.testing import Stall, Step, tools
from tests.programs import until

BUSY = Step("", tools.shell("true"))  # 1,050 tokens and $0.00375
SCOPE = oc.Scope("ses", "ses")


@pytest.fixture
async def warm(opencode):
    """So that no time limit falls on the server's slow first prompt."""
    await opencode.server.run(opencode.model.script(Step("", tools.shell("true"))), title="t")
    opencode.model.reset()
    return opencode


async def stopped_by(opencode, run):
    result = await run
    assert result.status == "aborted", result
    while run.session_id in await opencode.server.busy():
        await asyncio.sleep(0.05)
    return result.error.kind


def delegated(model, *steps):
    return model.script(Step("", tools.subagent(model.script(*steps))), Step(["The root goes on", Stall()]))


async def test_timeout_stops_a_turn_that_keeps_talking(warm):
    prompt = warm.model.script(Step("word " * 10_000, delay=0.05))
    assert await stopped_by(warm, warm.server.run(prompt, timeout=2, idle_timeout=30)) == "timeout"


async def test_a_timeout_before_the_prompt_sends_none(opencode):
    assert await stopped_by(opencode, opencode.server.run("Hello", timeout=1e-6)) == "timeout"
    assert not opencode.model.requests


async def test_idle_timeout_stops_a_silent_subagent(warm):
    prompt = delegated(warm.model, Step(["Wait", Stall()]))
    assert (
        await stopped_by(warm, warm.server.run(prompt, idle_timeout=1.5, tool_timeout=1.4)) == "idle_timeout"
    )


async def test_tool_timeout_ends_a_subagents_command(warm):
    prompt = delegated(warm.model, Step("", tools.shell("echo $$ > pid; exec sleep 170")))
    assert await stopped_by(warm, warm.server.run(prompt, tool_timeout=3)) == "tool_timeout"
    await until(lambda: not psutil.pid_exists(int((warm.directory / "pid").read_text())))


async def test_waiting_for_a_person_is_neither_idle_nor_a_tools_time(warm):
    clocks = {"idle_timeout": 2, "tool_timeout": 2}

    async def approve_once_a_run_that_began_later_has_timed_out(_):
        silent = await warm.server.run(warm.model.script(Step([Stall()])), title="t", **clocks)
        return silent.error.kind == "idle_timeout"

    run = warm.server.run(
        warm.model.script(Step("", tools.shell("touch made"))),
        permissions={"shell": "ask"},
        on_approval=approve_once_a_run_that_began_later_has_timed_out,
        **clocks,
    )
    assert (await run).status == "completed" and (warm.directory / "made").exists()


@pytest.mark.parametrize(
    ("kind", "limit"), [("max_steps", 3), ("max_tokens", 2000), ("max_cost_usd", 0.0075)]
)
async def test_a_budget_counts_the_whole_tree(opencode, kind, limit):
    late = Step("a word or two " * 5, tools.shell("touch late"), delay=0.1)
    prompt = delegated(opencode.model, BUSY, BUSY, late)
    assert await stopped_by(opencode, opencode.server.run(prompt, title="t", **{kind: limit})) == kind
    assert 3 <= len(opencode.model.requests) <= 4 and not (opencode.directory / "late").exists()


async def test_a_final_answer_at_the_limit_is_kept(opencode):
    result = await opencode.server.run(
        opencode.model.script(BUSY, "Done."), title="t", max_steps=2, max_tokens=2000
    )
    assert (result.status, result.output) == ("completed", "Done.")


async def test_a_dollar_limit_counts_estimates(opencode):
    prompt = opencode.model.script(BUSY, Step(["Wait", Stall()]))
    price = oc.Prices({"unpriced": oc.Rate(1000, 0)})
    run = opencode.server.run(prompt, model="unpriced", price=price, max_cost_usd=0.5)
    assert await stopped_by(opencode, run) == "max_cost_usd"


@pytest.mark.parametrize("kind", ["max_tokens", "max_cost_usd"])
async def test_a_budget_that_cannot_be_counted_stops_the_run(opencode, kind):
    prompt = opencode.model.script(Step("", *BUSY.tools, usage=None), Step(["Wait", Stall()]))
    assert await stopped_by(opencode, opencode.server.run(prompt, **{kind: 10**6})) == kind


async def test_the_session_goes_on_after_a_limit(opencode):
    run = opencode.server.run(opencode.model.script(BUSY, Step(["Wait", Stall()])), max_steps=1)
    assert await stopped_by(opencode, run) == "max_steps"
    result = await opencode.server.run(opencode.model.script("Again."), session=run.session_id, max_steps=1)
    assert (result.status, result.output) == ("completed", "Again.")


def due(limits):
    deadline = limits.deadline()
    return deadline and (deadline[0], deadline[1].kind)


def test_a_working_tool_is_not_idle_and_its_clock_starts_again_after_an_ask():
    limits = TimeLimits(Options(idle_timeout=5, tool_timeout=20), now=0)
    seen = []
    for now, event in [
        (0, oc.TurnStarted(SCOPE, None)),
        (1, oc.ToolUse(SCOPE, None, "a", "shell", {})),
        (2, oc.ApprovalRequested(SCOPE, None, "ask", "shell", (), tool_use_id="a")),
        (50, oc.ApprovalSettled(SCOPE, None, "ask", "approved")),
        (60, oc.ToolResult(SCOPE, None, "a", "shell", "", False)),
    ]:
        limits.see(event, now)
        seen.append(due(limits))
    assert seen == [
        (5, "idle_timeout"),
        (21, "tool_timeout"),
        None,
        (70, "tool_timeout"),
        (65, "idle_timeout"),
    ]


def test_an_ask_holds_the_clock_of_its_own_call_alone():
    limits = TimeLimits(Options(tool_timeout=20), now=0)
    limits.see(oc.ToolUse(SCOPE, None, "a", "shell", {}), 1)
    limits.see(oc.ApprovalRequested(SCOPE, None, "ask", "shell", (), tool_use_id="b"), 2)
    assert due(limits) == (21, "tool_timeout")


def test_a_retried_step_counts_once():
    limits = SpendLimits(Options(max_steps=1))
    failures = [limits.see(oc.StepStarted(SCOPE, None, id, None, None)) for id in "aab"]
    assert [failure and failure.kind for failure in failures] == [None, None, "max_steps"]


def test_a_subagents_model_with_no_price_ends_a_run_with_a_dollar_limit():
    limits = SpendLimits(Options(max_cost_usd=1))
    for model, cost in (("free/child", None), ("paid/root", 0.01)):
        limits.see(oc.UsageEvent(SCOPE, None, model, "step", model, oc.Usage(10, 10, cost_usd=cost)))
    going_on = oc.AssistantMessage(SCOPE, None, "m", None, (oc.ToolUseBlock("a", "shell", {}),))
    assert "free/child has no price" in limits.see(going_on).message
