"""A budget that several runs share, on the real servers."""

import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools

BUSY = Step("", tools.shell("true"))  # 1,050 tokens and $0.00375


def ending(result):
    return result.status, result.error and result.error.kind


@pytest.mark.parametrize("limit", [{"tokens": 2100}, {"cost_usd": 0.0075}], ids=["tokens", "dollars"])
async def test_once_it_is_spent_running_runs_stop_and_new_ones_do_not_start(opencode, limit):
    server, model, budget, stall = opencode.server, opencode.model, oc.Budget(**limit), Stall()
    waiting = server.run(model.script(BUSY, Step([stall])), budget=budget, title="t")
    await stall.reached()
    assert not budget.exhausted
    spender = server.run(model.script(BUSY, Step([Stall()])), budget=budget, title="t")
    assert [ending(result) for result in await asyncio.gather(waiting, spender)] == [
        ("aborted", "budget")
    ] * 2
    assert budget.exhausted and budget.spent.tokens == 2100 and not await server.busy()

    calls = len(model.requests)
    for session in (None, waiting.session_id):
        late = await server.run("Hello", budget=budget, session=session)
        assert (ending(late), late.session_id) == (("aborted", "budget"), session)
    assert len(model.requests) == calls


async def test_the_answer_that_uses_it_up_is_kept_and_counts_once(opencode):
    budget, id = oc.Budget(tokens=1000), oc.new_prompt_id()
    result = await opencode.server.run(opencode.model.script("Done."), budget=budget, title="t", prompt_id=id)
    assert (result.status, result.output, budget.exhausted) == ("completed", "Done.", True)
    await opencode.server.attach(result.session_id, after=id, budget=budget)
    assert budget.spent.tokens == 1050


async def test_dollars_need_a_price(opencode):
    result = await opencode.server.run("Hello", model="unpriced", budget=oc.Budget(cost_usd=1))
    assert "needs a price" in result.error.message and not opencode.model.requests


@pytest.mark.parametrize("given", [{}, {"cost_usd": 0}, {"cost_usd": "5"}, {"tokens": 1.5}, {"tokens": True}])
def test_a_budget_needs_a_positive_limit(given):
    with pytest.raises(oc.OptionError):
        oc.Budget(**given)
