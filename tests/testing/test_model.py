"""The scripted model, as the real servers experience it."""

import sys

import pytest

import opencode_rx as oc
from opencode_rx.testing import Drop, Refusal, ScriptedModel, Stall, Step, Tokens, offline, tools
from tests.programs import execute


async def turn(opencode, prompt, **options):
    return [event async for event in opencode.server.run(prompt, **options)]


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


async def test_a_prompt_with_no_marker_gets_the_stock_reply(opencode):
    assert (await opencode.server.run("Hello")).output == "This is a scripted reply."


async def test_the_title_call_takes_no_step_from_the_script(opencode):
    events = await turn(opencode, opencode.model.script(Step("One", reasoning="Hm"), "Two"))
    assert "".join(delta.text for delta in of(oc.Thinking, events)) == "Hm"
    assert events[-1].output == "One"


async def test_a_script_goes_on_in_the_next_turn_and_a_new_marker_starts_another(opencode):
    first = await opencode.server.run(opencode.model.script("One", "Two", "Three"))
    prompts = ["Go on", other := opencode.model.script("Other", "More"), other]
    outputs = [(await opencode.server.run(prompt, session=first.session_id)).output for prompt in prompts]
    assert [first.output, *outputs] == ["One", "Two", "Other", "Other"]


async def test_each_session_has_its_own_place_in_a_script(opencode):
    prompt = opencode.model.script(Step("", tools.shell("true")), "Done")
    runs = [opencode.server.run(prompt) for _ in range(3)]
    assert [(await run).output for run in runs] == ["Done"] * 3


async def test_the_tool_calls_are_valid_on_this_version(opencode):
    file = opencode.directory / "note.txt"
    calls = [tools.write(file, "old"), tools.edit(file, "old", "new"), tools.read(file)]
    calls += [tools.todos({"Plan": "pending"}), tools.shell("cat note.txt")]
    events = await turn(opencode, opencode.model.script(*(Step("", c) for c in calls), lambda r: r.last))
    assert [result.is_error for result in of(oc.ToolResult, events)] == [False] * 5
    assert (events[-1].output.strip(), events[-1].todos[0].content) == ("new", "Plan")


async def test_a_form_asks_several_questions_at_once(opencode):
    form = tools.form(tools.question("Colour?", "Red"), tools.question("Extras?", "Ham", multiple=True))
    [ask] = of(oc.UserInputRequest, await turn(opencode, opencode.model.script(Step("", form))))
    assert [(q.text, q.kind) for q in ask.questions] == [("Colour?", "choice"), ("Extras?", "choices")]


async def test_subagents_nest_and_the_ledger_agrees_with_the_result(opencode):
    model = opencode.model
    leaf = model.script(Step("Leaf", usage=Tokens(1200, 80, cache_read=800, reasoning=30)))
    lead = model.script(Step("", tools.subagent(leaf)), "Lead")
    events = await turn(
        opencode, model.script(Step("", tools.subagent(lead, agent="lead")), "Root"), title="T"
    )
    assert [end.status for end in of(oc.SubagentCompleted, events)] == ["completed"] * 2
    assert events[-1].usage.tokens == model.spent("step").tokens == 4 * 1050 + 1280
    assert events[-1].usage.cost_usd == pytest.approx(model.spent("step").cost_usd)


async def test_a_stall_holds_the_text_until_it_is_released(opencode):
    run = opencode.server.run(opencode.model.script(Step(["Before ", stall := Stall(), "after"])))
    await stall.reached()
    assert [reply.text for reply in opencode.model.ledger if not reply.finished][-1:] == ["Before "]
    stall.release()
    assert (await run).output == "Before after"


async def test_a_refusal_fails_the_turn_with_its_message(opencode):
    result = await opencode.server.run(opencode.model.script(Step(fail=Refusal(400, "Out of credit"))))
    assert result.status == "failed" and "Out of credit" in result.error.message


@pytest.mark.parametrize("step", [Step("Done", fail=Refusal(429, times=1)), Step(["Do", Drop(), "ne"])])
async def test_opencode_retries_a_passing_fault_and_gets_the_same_step(opencode, step):
    events = await turn(opencode, opencode.model.script(step, "Too far"))
    assert (len(of(oc.Retry, events)), events[-1].status) == (1, "completed")
    assert events[-1].output.endswith("Done")


async def test_a_script_keeps_its_place_through_a_compaction(opencode):
    full = Step("", tools.shell("seq 2000"), usage=Tokens(39_500, 50))
    events = await turn(opencode, opencode.model.script(full, "After"), model="scripted/small")
    assert (len(of(oc.Compaction, events)), events[-1].output) == (1, "After")


async def test_a_step_that_raises_fails_the_turn_at_once_and_says_why(opencode):
    result = await opencode.server.run(opencode.model.script(lambda request: 1 / 0))
    assert result.status == "failed" and "ZeroDivisionError" in result.error.message


async def test_a_name_that_no_marker_could_hold_is_refused():
    async with ScriptedModel() as model:
        with pytest.raises(oc.OptionError, match="two words"):
            model.script("Hello", name="two words")


def test_an_offline_server_inherits_no_key(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    assert offline(tmp_path)["ANTHROPIC_API_KEY"] is None


async def test_it_imports_without_hypothesis_or_pytest():
    absent = "import sys; sys.modules.update(hypothesis=None, pytest=None)"
    ended = await execute(sys.executable, "-c", f"{absent}; from opencode_rx.testing import scripted_server")
    assert (ended.status, ended.err) == (0, "")


async def test_a_strategy_without_hypothesis_says_what_to_install():
    absent = "import sys; sys.modules.update(hypothesis=None)"
    ended = await execute(sys.executable, "-c", f"{absent}; from opencode_rx.testing import recordings")
    assert "opencode-rx[testing]" in ended.err
