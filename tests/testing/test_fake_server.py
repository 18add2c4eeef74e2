import asyncio
import sys

import pytest

import opencode_rx as oc
from opencode_rx.testing import FakeServer, Refusal, Stall, Step, Truth, assert_invariants, tools
from tests.guarantees.support import faked
from tests.recorded import of, text

QUESTION = tools.question("Go on?", "Yes", "No")
SCRIPTS = {
    "tools": lambda _: [
        Step(
            "Look",
            tools.shell("echo hi"),
            tools.read("missing"),
            tools.todos({"a": "pending"}),
            reasoning="Hm",
        ),
        "Done",
    ],
    "subagents": lambda script: [
        Step("", tools.subagent(script("Fine")), tools.subagent(script(Step(fail=Refusal())))),
        "Done",
    ],
    "retry": lambda _: [Step("At last", fail=Refusal(503, times=1))],
    "failure": lambda _: [Step(fail=Refusal())],
    "declined": lambda _: [Step("Ask", QUESTION)],
    "aborted in a call": lambda script: [
        Step("Ask", tools.question("Abort?", "Yes"), tools.subagent(script(Step(["Wait", Stall()]))))
    ],
}


async def played(server, script, name):
    """What happened, without the ids."""

    async def on_question(ask):
        if ask.questions[0].text == "Abort?":
            while "Wait" not in text(events):
                await asyncio.sleep(0.01)
            aborting.append(asyncio.create_task(run.abort()))
            await asyncio.Future()
        return oc.Reject()

    events, aborting = [], []
    run = server.run(script(*SCRIPTS[name](script)), on_question=on_question)
    async for event in run:
        events.append(event)
    assert_invariants(events)
    accounts = [
        (
            a.text,
            a.thinking,
            a.todos,
            a.statuses,
            list(a.asks.values()),
            sorted((u.name, u.output is None) for u in a.tools.values()),
        )
        for a in Truth.of(events).sessions.values()
    ]
    return sorted(accounts, key=repr), len(of(events, oc.Retry)), events[-1].output


@pytest.mark.parametrize("name", SCRIPTS)
async def test_a_script_plays_on_it_as_on_the_real_server(opencode, name):
    async with faked(opencode.major) as (fake, server):
        assert await played(server, fake.script, name) == await played(
            opencode.server, opencode.model.script, name
        )


@pytest.mark.slow
async def test_it_carries_a_thousand_turns_at_once_and_a_cut_loses_none(major):
    async with faked(major) as (fake, server):
        stall = Stall()
        fake.answer(Step(["One ", stall, "two"]))
        runs = [server.run("Go") for _ in range(1000)]
        while len(await server.busy()) < 1000:
            await asyncio.sleep(0.1)
        fake.cut()
        stall.release()
        assert {(result.status, result.output) for result in await asyncio.gather(*runs)} == {
            ("completed", "One two")
        }


async def test_it_needs_no_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None; from opencode_rx.testing import FakeServer, Story"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", code)).wait() == 0


def test_an_unknown_version_is_refused():
    with pytest.raises(oc.OptionError, match="1 or 2"):
        FakeServer(3)
