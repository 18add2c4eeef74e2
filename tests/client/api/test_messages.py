"""On 1.x, a session stays readable after another client has asked it for structured output."""

import pytest
from reactivex import operators as rx

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.client.api.v1 import messages
from opencode_rx.testing import Step, tools

pytestmark = pytest.mark.parametrize("major", [1])


async def structured_turn(opencode, session):
    text = opencode.model.script(Step("", tools.call("StructuredOutput", ok=True)))
    body = {
        "parts": [{"type": "text", "text": text}],
        "format": {"type": "json_schema", "schema": {"type": "object"}},
    }
    await opencode.server.request("POST", f"/session/{session}/message", body)
    return text


async def prompts_of(server, session):
    stored = await messages.newest(server._project.client.http, session)
    return ["".join(part.text for part in each.parts) for each in stored if each.info.role == "user"]


async def test_a_structured_prompt_in_the_middle_is_read_with_the_rest(opencode):
    server = opencode.server
    session = (await server.run("First", title="t")).session_id
    text = await structured_turn(opencode, session)
    with pytest.raises(oc.ServerError, match="400"):
        await server.request("GET", f"/session/{session}/message")
    assert await prompts_of(server, session) == ["First", text]


@pytest.mark.parametrize("crowded", [False, True])
async def test_a_session_that_begins_with_one_has_a_history_and_takes_a_run(opencode, monkeypatch, crowded):
    server = opencode.server
    monkeypatch.setattr(messages, "_MOST_SKIPPED", 0 if crowded else 500)
    session = (await server.request("POST", "/session", {"title": "t"}))["id"]
    text = await structured_turn(opencode, session)
    assert (await server.run("Next", session=session)).status == "completed"
    assert await prompts_of(server, session) == ["" if crowded else text, "Next"]
    history = server.session(session).history
    assert len(await history.pipe(op.standard(), op.of_type(oc.UsageEvent), rx.to_list())) == 2
