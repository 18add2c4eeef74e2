"""Replies to asks that the real servers cannot simply take."""

import sys

import pytest

import opencode_rx as oc
from opencode_rx.client.run import handlers
from opencode_rx.testing import Step, assert_invariants, tools
from tests.client import echo_mcp


def refusing(monkeypatch, server, status, times):
    """Has the first `times` replies fail, as behind a broken proxy."""
    client = server._project.client
    reply, attempts = client.reply, []

    async def refuse(ask, answer):
        attempts.append(ask)
        if len(attempts) <= times:
            raise oc.ServerError(f"OpenCode answered {status}.", status)
        await reply(ask, answer)

    monkeypatch.setattr(client, "reply", refuse)


def touching(opencode):
    prompt = opencode.model.script(Step("", tools.shell("touch made")))
    return opencode.server.run(prompt, permissions={"shell": "ask"}, on_approval=lambda _: True)


@pytest.mark.parametrize("status", [503, 403])
async def test_a_reply_that_is_never_taken_fails_the_run_and_stops_its_turn(opencode, monkeypatch, status):
    monkeypatch.setattr(handlers, "REPLY_WITHIN", 0.5)
    refusing(monkeypatch, opencode.server, status, times=1000)
    events = [event async for event in touching(opencode)]
    assert_invariants(events)
    assert (events[-1].status, events[-1].error.kind) == ("failed", "reply_failed")
    assert str(status) in events[-1].error.message and not await opencode.server.busy()


async def test_a_reply_is_sent_again_after_a_passing_fault(opencode, monkeypatch):
    refusing(monkeypatch, opencode.server, 502, times=2)
    assert (await touching(opencode)).status == "completed" and (opencode.directory / "made").exists()


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("answered", [True, False])
async def test_an_mcp_servers_question_reaches_the_run_that_calls_it(opencode, tmp_path_factory, answered):
    (directory := tmp_path_factory.getbasetemp() / "elicitation").mkdir(exist_ok=True)
    run = opencode.server.within(directory).run(
        opencode.model.script(Step("", tools.call("app_echo"))),
        mcp={"app": oc.LocalMcp([sys.executable, echo_mcp.__file__, "--ask"])},
        on_question=(lambda ask: {ask.questions[0].id: "Ada"}) if answered else None,
    )
    events = [event async for event in run]
    assert_invariants(events)
    [result] = [event for event in events if isinstance(event, oc.ToolResult)]
    assert events[-1].status == "completed" and ("Ada" in result.output) == answered
