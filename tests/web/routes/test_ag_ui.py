"""`@ag-ui/client` on our route."""

import json

import pytest

from opencode_rx.testing import Refusal, Step, tools
from tests.web.service import chat


def said(outcome, role):
    return [m["content"] for m in outcome["messages"] if m["role"] == role and m.get("content")]


def resumption(stream, request, **entry):
    return {
        "threadId": stream.thread,
        "runId": "r",
        "messages": [],
        "resume": [{"interruptId": request, **entry}],
    }


@pytest.mark.registry
async def test_an_approval_goes_round_as_an_interrupt(real, opencode):
    first = Step("Writing.", tools.todos({"Write": "in_progress"}), reasoning="Think.")
    prompt = opencode.model.script(first, Step("", tools.shell("echo hi | tee made.txt")), "Done <b>✓</b>")
    outcome = await chat("ag_ui", real.ada, "Hello", prompt)
    assert said(outcome, "assistant") == ["This is a scripted reply.", "Writing.", "Done <b>✓</b>"]
    assert (said(outcome, "reasoning"), said(outcome, "tool")[-1].strip()) == (["Think."], "hi")
    assert (opencode.directory / "made.txt").read_text() == "hi\n"
    [interrupt], [_, call] = (
        outcome["asked"],
        [c for m in outcome["messages"] for c in m.get("toolCalls", ())],
    )
    assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", call["id"])
    assert outcome["state"]["theirs"] and outcome["state"]["todos"][0]["content"] == "Write"
    rows = [row for event in outcome["events"] for row in event.get("usage", ())]
    assert sum(row["totalTokens"] for row in rows) == opencode.model.spent().tokens


@pytest.mark.registry
async def test_a_refusal_reaches_the_model_and_the_command_never_runs(real, opencode):
    prompt = opencode.model.script(Step("", tools.shell("touch made.txt")), "Very well.")
    outcome = await chat("ag_ui", real.ada, prompt, approve=False, reason="Not on Fridays")
    assert said(outcome, "assistant") == ["Very well."]
    assert "Not on Fridays" in opencode.model.requests[-1].last
    assert not (opencode.directory / "made.txt").exists()


@pytest.mark.registry
@pytest.mark.parametrize("major", [2])  # on 1.x, only a server launched with the rules may delegate
async def test_a_subagent_is_suspended_for_its_approval_and_goes_on(real, opencode):
    child = opencode.model.script(Step("", tools.shell("touch c")), "Child done.")
    outcome = await chat(
        "ag_ui", real.ada, opencode.model.script(Step("", tools.subagent(child)), "All done.")
    )
    task = outcome["asked"][0]["subagentRunId"]
    ends = [event.get("outcome") for event in outcome["events"] if event["type"] == "SUBAGENT_FINISHED"]
    assert ends == [{"type": "suspended", "interruptIds": [outcome["asked"][0]["id"]]}, None]
    assert [m.get("subagentRunId") for m in outcome["messages"] if m.get("content") == "Child done."][
        -1
    ] == task
    assert said(outcome, "assistant")[-1] == "All done."


@pytest.mark.registry
async def test_a_question_is_answered_and_a_file_reaches_the_model(real, opencode):
    prompt = opencode.model.script(Step("", tools.question("Colour?", "Red", "Blue")), "Noted.")
    file = {"type": "document", "source": {"type": "data", "value": "a2l3aQ==", "mimeType": "text/plain"}}
    outcome = await chat("ag_ui", real.ada, [{"type": "text", "text": prompt}, file], answers={"q0": "Blue"})
    assert (outcome["asked"][0]["message"], said(outcome, "assistant")) == ("Colour?", ["Noted."])
    assert "Blue" in opencode.model.requests[-1].last
    assert "kiwi" in json.dumps(opencode.model.requests[-1].body)


@pytest.mark.registry
async def test_a_cancelled_interrupt_skips_the_question(service, fake):
    outcome = await chat(
        "ag_ui", service.ada, fake.script(Step("", tools.question("?", "Red")), "."), answers=None
    )
    [settled] = [event for event in outcome["events"] if event.get("name") == "user_input_settled"]
    assert settled["value"]["decision"] == "skipped"


@pytest.mark.registry
async def test_a_failed_turn_is_a_run_error(service, fake):
    outcome = await chat("ag_ui", service.ada, fake.script(Step(fail=Refusal(400, "No such model"))))
    assert (
        outcome["events"][-1]["type"] == "RUN_ERROR" and "No such model" in outcome["events"][-1]["message"]
    )


@pytest.mark.parametrize("payload", [None, True, {}, {"approved": "false"}])
async def test_nothing_but_approved_true_approves(service, fake, payload):
    stream = await service.ada.send(fake.script(Step("", tools.shell("ls"))))
    ask = await stream.until("approval_requested")
    body = resumption(stream, ask["request_id"], status="resolved", payload=payload)
    assert await service.ada.refusal("POST", "/ag-ui", body) == (400, "invalid")
    assert len(await service.ada.ok("GET", "/asks")) == 1


async def test_a_late_answer_gets_the_rest_of_its_own_run(service, fake):
    stream = await service.ada.send(fake.script(Step("Before.", tools.shell("ls")), "After."))
    ask = await stream.until("approval_requested")
    await service.ada.decide("approve", stream, ask)
    await (await service.ada.send(fake.script("Later."), thread_id=stream.thread)).result()
    late = await service.ada.open("POST", "/ag-ui", resumption(stream, ask["request_id"], status="cancelled"))
    body = await late.response.text()
    assert ("Before." in body, "After." in body, "Later." in body) == (False, True, False)
    assert await service.ada.refusal("POST", "/ag-ui", resumption(stream, "x", status="cancelled")) == (
        404,
        "not_found",
    )


async def test_a_late_answer_to_a_question_gets_the_rest_of_its_run_too(service, fake):
    stream = await service.ada.send(fake.script(Step("", tools.question("Colour?", "Red")), "After."))
    ask = await stream.until("user_input_request")
    await service.ada.decide("answer", stream, ask, answers={"q0": "Red"})
    body = resumption(stream, ask["request_id"], status="resolved", payload={"q0": "Blue"})
    late = await (await service.ada.open("POST", "/ag-ui", body)).response.text()
    assert ("Red" in late, "Blue" in late, "After." in late) == (True, False, True)
