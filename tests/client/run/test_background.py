"""Shell commands that the model puts in the background on 2.x, and the turns that they wake."""

import pytest

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools
from tests.programs import running_in, until

pytestmark = pytest.mark.parametrize("major", [2])

# It runs until the test makes the file `go`.
BACKGROUND = Step("", tools.call("shell", command="until [ -e go ]; do sleep 0.05; done", background=True))
LATE = Step("", tools.shell("touch late"))


def waiting_shells(opencode):
    return [each for each in running_in(opencode.directory) if "until [" in " ".join(each.cmdline())]


async def assert_at_rest(opencode, calls):
    """Nothing is left to wake the session, no model call was spent on stopping it, and it can go on."""
    assert not waiting_shells(opencode) and not await opencode.server.busy()
    assert len(opencode.model.requests) == calls and not (opencode.directory / "late").exists()


@pytest.mark.parametrize("nested", [False, True], ids=["of the root", "of a subagent"])
async def test_abort_ends_it_without_another_model_call(opencode, nested):
    model, stall = opencode.model, Stall()
    prompt = model.script(BACKGROUND, Step([stall]), LATE)
    if nested:
        prompt = model.script(Step("", tools.subagent(prompt)), LATE)
    run = opencode.server.run(prompt, title="t")
    await stall.reached()
    await run.abort()
    assert ((await run).status, (await run).background) == ("aborted", ())
    await assert_at_rest(opencode, 2 + nested)
    after = await opencode.server.run(model.script(LATE, "Next."), session=run.session_id)
    assert after.output == "Next." and (opencode.directory / "late").exists()


async def test_the_turn_that_it_wakes_can_be_followed_with_its_asks_and_spend(opencode):
    server, id = opencode.server, oc.new_prompt_id()
    prompt = opencode.model.script(BACKGROUND, "Started.", LATE, "Heard.")
    first = await server.run(prompt, title="t", prompt_id=id, permissions={"shell": {"touch *": "ask"}})
    assert len(first.background) == 1
    wake = server.attach(first.session_id, after=id, skip=1, on_approval=lambda _: True)
    (opencode.directory / "go").touch()
    result = await wake
    assert (result.output, result.usage.input_tokens, result.background) == ("Heard.", 2000, ())
    assert (opencode.directory / "late").exists()


async def test_aborting_the_wait_for_that_turn_ends_it(opencode):
    id = oc.new_prompt_id()
    first = await opencode.server.run(
        opencode.model.script(BACKGROUND, "Started.", LATE), title="t", prompt_id=id
    )
    await opencode.server.attach(first.session_id, after=id, skip=1).abort()
    await assert_at_rest(opencode, 2)


async def test_a_run_that_has_used_up_a_limit_leaves_none_behind(opencode):
    result = await opencode.server.run(
        opencode.model.script(BACKGROUND, "Started.", LATE), title="t", max_steps=2
    )
    assert (result.status, result.output) == ("completed", "Started.")
    await assert_at_rest(opencode, 2)


async def test_the_turn_that_it_wakes_keeps_to_the_runs_budget(opencode):
    budget, stall = oc.Budget(tokens=3000), Stall()
    prompt = opencode.model.script(BACKGROUND, "Started.", Step("", tools.shell("true")), Step([stall]), LATE)
    result = await opencode.server.run(prompt, title="t", budget=budget)
    (opencode.directory / "go").touch()
    await until(lambda: not opencode.server._project.projects.overseers)
    assert budget.spent.tokens == 3150 and result.session_id not in await opencode.server.busy()
    assert not (opencode.directory / "late").exists()


async def test_the_next_run_of_the_session_is_not_held_to_an_earlier_runs_limit(opencode):
    server, model = opencode.server, opencode.model
    first = await server.run(model.script(BACKGROUND, "Started."), title="t", max_steps=3)
    steps = [Step("", tools.shell(line)) for line in ("touch go", "true", "true")]
    second = await server.run(model.script(*steps, "Done."), session=first.session_id)
    assert second.status == "completed"


async def test_one_that_a_finished_subagent_left_is_ended_with_the_run(opencode):
    child = opencode.model.script(BACKGROUND, "Started.", LATE)
    result = await opencode.server.run(
        opencode.model.script(Step("", tools.subagent(child)), "Done."), title="t"
    )
    assert result.status == "completed"
    await assert_at_rest(opencode, 4)
