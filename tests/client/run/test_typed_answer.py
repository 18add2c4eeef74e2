import dataclasses

import pytest

import opencode_rx as oc
from opencode_rx.client.api.ids import new_prompt_id
from opencode_rx.client.run.typed_answer import TypedAnswer
from opencode_rx.testing import Stall, Step, assert_invariants, tools


@dataclasses.dataclass
class Verdict:
    fixed: bool
    files: list[str] = dataclasses.field(default_factory=list)


WRONG = Step(output={"fixed": "yes"})


async def events_of(run):
    events = [event async for event in run]
    assert_invariants(events)
    return events


async def test_a_read_only_run_gives_its_value_and_later_runs_choose_their_own_type(opencode):
    model, server = opencode.model, opencode.server
    prompt = model.script(Step("Looking.", tools.read(".")), Step("It is.", output={"fixed": True}))
    run = server.run(prompt, output_type=Verdict, read_only=True, system="Be brief.", title="t")

    assert await run.value() == Verdict(True)
    assert (await run).value == {"fixed": True, "files": []}
    assert "Be brief." in model.requests[0].system and '"fixed"' in model.requests[0].system
    assert (await server.run("And now?", session=run.session_id)).value is None
    model.script(Step(output=[1, 2]), name="numbers")
    assert await server.run("[[numbers]]", session=run.session_id, output_type=list[int]).value() == [1, 2]
    assert '"integer"' in str(model.requests[-1].body["messages"])


async def test_a_wrong_answer_goes_back_with_the_reason_within_one_run(opencode):
    model, server, prompt_id = opencode.model, opencode.server, new_prompt_id()
    prompt = model.script("I fixed it.", WRONG, Step(output=Verdict(True, ["a.py"])))
    run = server.run(prompt, output_type=Verdict, title="t", prompt_id=prompt_id)
    events = await events_of(run)

    assert await run.value() == Verdict(True, ["a.py"])
    assert "Expected `bool`" in model.requests[-1].last and '"fixed"' in model.requests[-1].system
    assert [each.synthetic for each in events if isinstance(each, oc.UserMessage)] == [False, True, True]
    assert events[-1].usage.tokens == model.spent().tokens == 3150

    again = server.run(prompt, session=run.session_id, prompt_id=prompt_id, output_type=Verdict)
    assert await again.value() == Verdict(True, ["a.py"]) and len(model.requests) == 3


@pytest.mark.parametrize(("limits", "calls"), [({}, 3), ({"max_steps": 2}, 2)])
async def test_a_run_fails_when_its_tries_or_its_limits_run_out(opencode, limits, calls):
    schema = {"type": "object", "properties": {"fixed": {"type": "boolean"}}}
    run = opencode.server.run(opencode.model.script(*[WRONG] * 5), output_type=schema, title="t", **limits)
    with pytest.raises(oc.OutputError, match="not of type 'boolean'") as raised:
        await run.value()

    result = (await events_of(run))[-1]
    assert raised.value.result == result and len(opencode.model.requests) == calls
    assert (result.status, result.error.kind, result.value) == ("failed", "invalid_output", None)


async def test_a_run_can_be_aborted_during_a_correction(opencode):
    prompt = opencode.model.script(WRONG, Step(["Hm ", stall := Stall()]))
    run = opencode.server.run(prompt, output_type=Verdict, title="t")
    await stall.reached()
    await run.abort()

    result = (await events_of(run))[-1]
    assert (result.status, result.usage.tokens) == ("aborted", 1050)
    assert not await opencode.server.session(run.session_id).busy()


async def test_a_run_without_an_output_type_has_no_value(server):
    run = server.run("Hello")
    with pytest.raises(oc.OptionError, match="output_type"):
        await run.value()
    await run


def test_the_changes_of_a_correction_join_those_before_it():
    def result(*changes):
        return oc.Result(oc.Scope(), 0, "completed", changes=tuple(oc.FileChange(*each) for each in changes))

    typed = TypedAnswer(None)
    typed.earlier = result(("a", "added", 1, 0, "+a\n"), ("b", "added"), ("c", "modified", 1, 1))
    joined = typed.with_earlier(result(("a", "modified", 1, 1, "+b\n"), ("b", "deleted")))
    assert set(joined.changes) == set(
        result(("a", "added", None, None, "+a\n+b\n"), ("c", "modified", 1, 1)).changes
    )
