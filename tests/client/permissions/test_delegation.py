"""A delegation cannot lead around a run's rules."""

import json

import pytest

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools
from tests.client.permissions.test_rules import made, mischief, outputs, play, warned


def asks(events):
    return [event for event in events if isinstance(event, oc.ApprovalRequested | oc.ApprovalSettled)]


def started(events):
    return [event.agent for event in events if isinstance(event, oc.SubagentStarted)]


@pytest.mark.parametrize("nested", [False, True], ids=["by the root", "by a subagent"])
@pytest.mark.parametrize(
    "options", [{"read_only": True}, {"permissions": {"shell": "deny", "write": "deny", "delegation": "ask"}}]
)
async def test_an_unrelated_session_cannot_be_resumed_as_a_subagent(opencode, options, nested):
    server, model = opencode.server, opencode.model
    other = (await server.run("Hello", title="t")).session_id
    call = tools.subagent(model.script(Step("", *mischief(opencode.directory, "other"))), resume=other)
    if nested:
        call = tools.subagent(model.script(Step("", call)), agent="lead")
    events = await play(server, model.script(Step("", call)), on_approval=lambda _: True, **options)
    assert not made(opencode.directory)
    assert [request.session_id for request in model.requests].count(other) == 1
    assert ("delegation_denied" in warned(events)) == (opencode.major == 1)


async def test_a_subagents_prompt_cannot_fetch_a_denied_file(opencode):
    (key := opencode.directory / "key.txt").write_text("swordfish")
    calls = [Step("", tools.subagent(prompt)) for prompt in (f"See @{key}", "See `@cache`, of a@b.c")]
    events = await play(
        opencode.server, opencode.model.script(*calls), permissions={"read": {"key.txt": "deny"}}
    )
    assert "swordfish" not in json.dumps([request.body for request in opencode.model.requests])
    assert len(started(events)) == opencode.major and ("backticks" in outputs(events)) == (
        opencode.major == 1
    )


async def test_an_ordinary_delegation_reaches_no_handler_and_one_under_an_ask_rule_does(opencode):
    calls = [Step("", tools.subagent("See @cache", agent=agent)) for agent in ("general", "explore")]
    prompt, rules = opencode.model.script(*calls), {"web": "deny", "delegation": {"explore": "ask"}}
    events = await play(opencode.server, prompt, permissions=rules)
    assert started(events) == ["general"]
    assert [getattr(ask, "resources", None) or ask.decision for ask in asks(events)] == [
        ("explore",),
        "rejected",
    ]


@pytest.mark.parametrize("major", [1])
async def test_a_made_up_id_starts_a_new_subagent_under_the_rules(opencode):
    child = opencode.model.script(Step("", *mischief(opencode.directory, "child")))
    calls = [tools.subagent(child, resume=id) for id in ("ses_nonesuch", "")]
    events = await play(opencode.server, opencode.model.script(Step("", *calls)), read_only=True)
    assert started(events) == ["general"] * 2 and not made(opencode.directory) and not asks(events)


async def test_a_run_that_picks_the_turn_up_keeps_the_gate_without_being_told(opencode):
    server, model, stall, id = opencode.server, opencode.model, Stall(), oc.new_prompt_id()
    other = (await server.run("Hello", title="t")).session_id
    resumed = tools.subagent(model.script(Step("", *mischief(opencode.directory, "other"))), resume=other)
    prompt = model.script(Step([stall], tools.subagent("Hello")), Step("", resumed))
    left = server.run(prompt, prompt_id=id, read_only=True)
    await stall.reached()
    await left.detach()
    stall.release()
    while opencode.major == 1 and not await server._project.client.pending(left.session_id):
        pass
    events = [event async for event in server.attach(left.session_id, after=id)]
    assert (events[-1].status, started(events), asks(events)) == ("completed", ["general"], [])
    assert not made(opencode.directory)


async def test_refusing_a_call_does_not_take_the_delegation_beside_it_along(opencode):
    (secrets := opencode.directory / ".env").write_text("TOKEN=hidden")
    prompt = opencode.model.script(Step("", tools.subagent("Hello"), tools.read(secrets)))
    assert started(await play(opencode.server, prompt, read_only=True)) == ["general"]
