"""What each real server's frames become, for a live reader and for one that reads the past."""

import subprocess
import sys
from pathlib import Path

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import Drop, Refusal, Step, assert_invariants, tools
from tests import recorded
from tests.recorded import NAMES, of, through

# The servers do not store these.
LIVE_ONLY = (oc.RunStarted, oc.ApprovalRequested, oc.ApprovalSettled, oc.ToolOutput, oc.Retry, oc.Title)


async def events_of(run):
    return [event async for event in run]


async def assert_history_agrees(server, live):
    history = server.session(live[-1].session_id).history.pipe(op.standard())
    stored = [event async for event in oc.iterate(history)]
    assert_invariants(live)

    def facts(events):
        return {event.identity for event in events if not isinstance(event, LIVE_ONLY)}

    def endings(events):
        return [(end.status, end.output, end.truncated, end.duration_ms) for end in of(events, oc.Result)]

    assert facts(stored) == facts(live)
    assert endings(stored) == endings(live)


async def test_a_turn_says_what_was_asked_done_and_changed(opencode, tmp_path):
    project = tmp_path.resolve()
    (project / "f.txt").write_text("a\nb\na\n")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm start"
    subprocess.run(commit, shell=True, cwd=project, check=True)
    path = {1: "filePath", 2: "path"}[opencode.major]
    edit = tools.call("edit", **{path: "f.txt"}, oldString="a", newString="z", replaceAll=True)
    prompt = opencode.model.script(
        Step("", edit), Step("", tools.shell("sleep 0.3; touch new")), Step("All done.", delay=0.1)
    )
    process = opencode.process
    async with oc.connect(process.url, password=process.password, directory=project) as server:
        run = server.run(prompt, title="t", permissions={"write": "ask"}, on_approval=lambda ask: True)
        events = await events_of(run)
        await assert_history_agrees(server, events)

    (started,), (asked,), (ask,) = (
        of(events, kind) for kind in (oc.TurnStarted, oc.UserMessage, oc.ApprovalRequested)
    )
    assert (started.directory, started.turn_id, asked.text) == (str(project), asked.message_id, prompt)
    assert [(use.kind, use.target) for use in of(events, oc.ToolUse)] == [
        ("write", "f.txt"),
        ("shell", "sleep 0.3; touch new"),
    ]
    patch = "diff --git a/f.txt b/f.txt\n--- a/f.txt\n+++ b/f.txt\n@@ -1,3 +1,3 @@\n-a\n+z\n b\n-a\n+z\n"
    assert ask.changes == (oc.FileChange("f.txt", "modified", 2, 2, patch),)
    assert [change.path for change in events[-1].changes] == ["f.txt", "new"]
    calls = of(events, oc.UsageEvent)
    assert [call.finish for call in calls] == ["tool-calls", "tool-calls", "stop"]
    assert 0 <= calls[-1].first_token_ms <= calls[-1].duration_ms >= 200
    assert events[-1].duration_ms > of(events, oc.ToolResult)[-1].duration_ms >= 300


async def test_an_answer_that_the_output_limit_cuts_says_so(opencode):
    pieces = [Step(text, finish="length") for text in ("One ", "two ", "three")]
    events = await events_of(opencode.server.run(opencode.model.script(*pieces), title="t"))
    result = events[-1]
    assert (result.status, result.error.kind, result.truncated) == ("failed", "output-limit", True)
    assert result.output == {1: "One ", 2: "One two three"}[opencode.major]
    assert result.changes is None  # outside git
    await assert_history_agrees(opencode.server, events)


@pytest.mark.parametrize("major", [2])
async def test_an_answer_that_goes_on_in_new_messages_is_whole(opencode):
    prompt = opencode.model.script(Step("One ", finish="length"), Step(["two ", Drop(), "three."]))
    events = await events_of(opencode.server.run(prompt, title="t"))
    result = events[-1]
    assert (result.status, result.output, result.truncated) == ("completed", "One two two three.", False)
    assert [message.synthetic for message in of(events, oc.UserMessage)] == [False, True, True]
    await assert_history_agrees(opencode.server, events)


async def test_a_stop_during_a_retry_is_an_abort(opencode):
    run = opencode.server.run(opencode.model.script(Step(fail=Refusal(429))), title="t")
    async for event in run:
        if isinstance(event, oc.Retry):
            await run.abort()
    assert (await run).status == "aborted"


@pytest.mark.parametrize("major", [1])
async def test_another_clients_structured_answer_completes_its_turn(opencode):
    server = opencode.server
    text = opencode.model.script(Step("", tools.call("StructuredOutput", ok=True)))
    format = {"type": "json_schema", "schema": {"type": "object"}}
    session = (await server.request("POST", "/session", json={"title": "t"}))["id"]
    frames = []
    with server.session(session).frames.subscribe(frames.append):
        prompt = {"parts": [{"type": "text", "text": text}], "format": format}
        results = oc.iterate(server.session(session).frames.pipe(op.standard(), op.of_type(oc.Result)))
        await server.request("POST", f"/session/{session}/prompt_async", json=prompt)
        assert (await anext(results)).status == "completed"
        await results.aclose()


async def test_calls_that_a_provider_numbers_have_ids_that_differ_and_that_every_reader_shares(opencode):
    model, server = opencode.model, opencode.server

    def numbered(call):
        return Step("", call, call_ids=["call_0"])

    def delegation():
        return numbered(tools.subagent(model.script(numbered(tools.shell("true")), "Done.")))

    first = await events_of(server.run(model.script(delegation(), delegation(), "One."), title="t"))
    second = await events_of(server.run(model.script(delegation(), "Two."), session=first[-1].session_id))
    events = first + second
    assert len({use.tool_use_id for use in of(events, oc.ToolUse)}) == 6
    briefs = [message for message in of(events, oc.UserMessage) if message.subagent_task_id]
    assert [(brief.text, brief.subagent_task_id) for brief in briefs] == [
        (use.input["prompt"], use.tool_use_id) for use in of(events, oc.ToolUse) if use.kind == "delegation"
    ]
    await assert_history_agrees(server, events)


@pytest.mark.parametrize("major", [2])
async def test_an_mcp_servers_question_belongs_to_the_call_that_waits_for_it(opencode):
    art = oc.LocalMcp([sys.executable, str(Path(__file__).with_name("eliciting_mcp.py"))])
    prompt = opencode.model.script(Step("", tools.call("art_paint")), "Done.")
    run = opencode.server.run(prompt, title="t", mcp={"art": art}, on_question=lambda ask: {"colour": "red"})
    events = await events_of(run)
    (use,), (ask,), (settled,) = (
        of(events, kind) for kind in (oc.ToolUse, oc.UserInputRequest, oc.UserInputSettled)
    )
    assert (ask.session_id, ask.tool_use_id, use.kind) == (run.session_id, use.tool_use_id, "mcp")
    assert ask.questions[0].text.startswith("Which colour?")
    assert settled.answers == {"colour": "red"}
    assert "red" in of(events, oc.ToolResult)[0].output


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("/tools")])
def test_a_stream_that_begins_in_mid_turn_keeps_the_invariants(name):
    whole = [frame for frame in recorded.frames(name) if frame.session_id]
    for start in range(12):
        assert_invariants(through(whole[start:], op.standard()))
