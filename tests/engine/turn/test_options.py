import dataclasses

import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Engine, Host, Invalid
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import ADA, assert_exact_ledger, log, nth, of, turn


@dataclasses.dataclass
class Verdict:
    fixed: bool


async def test_a_typed_answer_is_corrected_once_even_if_another_engine_takes_over(opencode, sqlite_url):
    model, stall = opencode.model, Stall()
    prompt = model.script(Step(output={"fixed": 1}), Step(["Sorry. ", stall], output=Verdict(True)))
    async with stores.open(sqlite_url) as store:
        async with Engine(store, Host(opencode.server)) as engine:
            run = await engine.send(ADA, prompt, output_type=Verdict)
            await nth(engine, run, oc.StepStarted, 2)
        async with Engine(store, Host(opencode.server)) as engine:
            stall.release()
            assert_invariants(events := await log(engine, run))

            assert events[-1].value == (await engine.run(ADA, run.id)).value == {"fixed": True}
            assert len(model.requests) == 2 and len(of(events, oc.UserMessage)) == 1
            await assert_exact_ledger(engine, model)


async def test_an_output_type_that_json_cannot_express_is_invalid(engine):
    with pytest.raises(Invalid):
        await engine.send(ADA, "Hello", output_type={"type": "objekt"})


async def test_a_message_can_run_a_command_and_choose_its_effort(opencode, tmp_path, start):
    (folder := tmp_path / ".opencode/commands").mkdir(parents=True)
    (folder / "audit.md").write_text("Audit $ARGUMENTS with care.")
    engine = await start(Host(opencode.server.within(tmp_path)))
    run = await turn(engine, "the parser", command="audit")

    assert (run.status, run.message) == ("completed", "/audit the parser")
    assert "Audit the parser with care." in opencode.model.requests[-1].last
    assert [each.text for each in of(await log(engine, run), oc.UserMessage)] == [run.message]
    await turn(engine, "Think", thread_id=run.thread_id, effort="high")
    await turn(engine, "And now", thread_id=run.thread_id)
    assert [each.body.get("reasoning_effort") for each in opencode.model.requests] == [None, "high", None]
    assert "no effort 'utmost'" in (await turn(engine, "Hello", effort="utmost")).error.message


@pytest.mark.parametrize("major", [2])
async def test_a_hosts_functions_and_budget_serve_all_its_runs(opencode, start):
    def answer() -> int:
        return 42

    host = Host(
        opencode.server, functions=[answer], permissions={"answer": "allow"}, budget=oc.Budget(tokens=2000)
    )
    engine = await start(host)
    first = await turn(engine, opencode.model.script(Step("", tools.function("answer")), lambda r: r.last))
    second = await turn(engine, "More")
    assert (first.reply, second.status, second.error.kind) == ("42", "aborted", "budget")
