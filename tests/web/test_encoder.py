"""Both operators, judged by the real clients: every recorded turn, and generated ones."""

import json
from functools import cache, partial
from io import BytesIO

import pytest
import reactivex as rx
from hypothesis import given, settings
from reactivex import operators as ops
from reactivex.subject import Subject

import opencode_rx as oc
from opencode_rx import operators as op, testing
from opencode_rx.events.types import Ask
from opencode_rx.web import to_ag_ui, to_ai_sdk, to_sse
from tests.programs import CHECKOUT
from tests.web.service import drive

ENCODERS = {"ai_sdk": partial(to_ai_sdk, "run"), "ag_ui": partial(to_ag_ui, "chat", "run")}
SCOPE = oc.Scope("ses", "ses", None, "http://inside:4096")
ASK = oc.ApprovalRequested(SCOPE, 1, "per_1", "shell", ("ls",))
HELLO = oc.TextDelta(SCOPE, 1, "Hello", "prt", 0)

each_encoder = pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)


def through(events, *operators):
    return rx.from_iterable(events).pipe(*operators, ops.to_list()).run()


def turns_of(file):
    open_turns = {}
    for event in oc.from_file(file).pipe(op.standard(), ops.to_list()).run():
        open_turns.setdefault(event.root_session_id, []).append(event)
        if isinstance(event, oc.Result):
            yield open_turns.pop(event.root_session_id)


@cache
def turns():
    files = sorted(CHECKOUT.glob("tests/recordings/*/*/stream.sse*"))

    @settings(max_examples=60)
    @given(testing.recordings())
    def generate(recording):
        files.append(BytesIO(recording.stream))

    generate()
    return [turn for file in files for turn in turns_of(file)]


def responses(encoder, events, pause):
    """The turn as a client gets it: one response, or with `pause` one more for each ask."""
    bodies, paused = [], [None]
    while len(bodies) < len(paused):
        operator = encoder(pause=lambda ask: pause and not paused.append(ask.request_id), after=paused[-1])
        bodies.append(b"".join(through(events, operator, to_sse())).decode())
    return bodies


async def played(client, pause):
    cases = [{"prompts": ["Go"], "responses": responses(ENCODERS[client], turn, pause)} for turn in turns()]
    outcomes = await drive(client, *cases)
    assert len(outcomes) > 100
    assert sum(len(outcome["asked"]) for outcome in outcomes) > 30 or not pause
    for turn, case, outcome in zip(turns(), cases, outcomes, strict=True):
        assert (outcome["requests"], outcome["warnings"]) == (len(case["responses"]), [])
        yield turn, outcome


def text(turn, kind, task=None):
    return "".join(event.text for event in turn if type(event) is kind and event.subagent_task_id == task)


def of(turn, kind):
    return [event for event in turn if isinstance(event, kind)]


@pytest.mark.registry
@pytest.mark.parametrize("pause", [False, True])
async def test_the_ai_sdk_ends_with_each_turns_text_calls_and_usage(pause):
    async for turn, outcome in played("ai_sdk", pause):
        [_, message], result = outcome["messages"], turn[-1]
        parts = message["parts"]
        assert outcome["error"] == (result.error.message if result.status == "failed" else None)
        assert "".join(p["text"] for p in parts if p["type"] == "text") == text(turn, oc.TextDelta)
        assert "".join(p["text"] for p in parts if p["type"] == "reasoning") == text(turn, oc.Thinking)
        assert {p.get("state") for p in parts} <= {
            None,
            "done",
            "output-available",
            "output-error",
            "output-denied",
        }
        calls = {p["toolCallId"]: p for p in parts if p["type"] == "dynamic-tool"}
        assert len(calls) == sum(p["type"] == "dynamic-tool" for p in parts)
        assert all(calls[use.tool_use_id]["input"] == use.input for use in of(turn, oc.ToolUse))
        for done in of(turn, oc.ToolResult):
            call = calls[done.tool_use_id]
            assert (
                call["state"] == "output-denied"
                or done.output == call["errorText" if done.is_error else "output"]
            )
        subagents = {p["id"]: p["data"]["status"] for p in parts if p["type"] == "data-subagent"}
        assert (
            subagents.items() >= {end.task_id: end.status for end in of(turn, oc.SubagentCompleted)}.items()
        )
        assert message["metadata"]["status"] == result.status
        assert (message["metadata"].get("usage", {}).get("input_tokens") or 0) == (
            result.usage.input_tokens or 0
        )


@pytest.mark.registry
@pytest.mark.parametrize("pause", [False, True])
async def test_an_ag_ui_client_ends_with_each_agents_text_calls_and_usage(pause):
    async for turn, outcome in played("ag_ui", pause):
        messages, result = outcome["messages"], turn[-1]
        assert outcome["error"] is None
        for task in {event.subagent_task_id for event in turn}:
            for role, kind in ("assistant", oc.TextDelta), ("reasoning", oc.Thinking):
                own = [m for m in messages if m["role"] == role and m.get("subagentRunId") == task]
                assert "".join(m.get("content", "") for m in own) == text(turn, kind, task)
        calls = {call["id"]: call["function"] for m in messages for call in m.get("toolCalls", ())}
        assert all(
            json.loads(calls[use.tool_use_id]["arguments"]) == use.input for use in of(turn, oc.ToolUse)
        )
        outputs = {m["toolCallId"]: m["content"] for m in messages if m["role"] == "tool"}
        assert outputs == {done.tool_use_id: done.output for done in of(turn, oc.ToolResult)}
        tokens = sum(
            row.get("totalTokens", 0) for event in outcome["events"] for row in event.get("usage", ())
        )
        assert tokens == sum(event.usage.tokens for event in of(turn, oc.UsageEvent))
        assert outcome["events"][-1]["type"] == ("RUN_ERROR" if result.status == "failed" else "RUN_FINISHED")
        assert {asked["id"] for asked in outcome["asked"]} <= {ask.request_id for ask in of(turn, Ask)}


@each_encoder
def test_a_source_that_ends_before_the_result_is_an_error_to_the_client(encoder):
    assert through([HELLO], encoder())[-1]["type"] in ("error", "RUN_ERROR")


@each_encoder
def test_each_subscription_starts_afresh(encoder):
    chunks = rx.of(HELLO, ASK).pipe(encoder(), ops.to_list())
    assert chunks.run() == chunks.run()


@each_encoder
def test_the_failure_of_the_source_or_of_pause_reaches_the_subscriber(encoder):
    with pytest.raises(KeyError):
        rx.throw(KeyError()).pipe(encoder()).run()
    with pytest.raises(ZeroDivisionError):
        through([ASK], encoder(pause=lambda ask: 1 / 0))


@each_encoder
def test_a_pause_and_a_disposal_let_go_of_the_source(encoder):
    source = Subject()
    source.pipe(encoder()).subscribe().dispose()
    source.pipe(encoder(pause=lambda ask: True)).subscribe()
    assert len(source.observers) == 1
    source.on_next(ASK)
    assert source.observers == []


@each_encoder
def test_a_call_that_the_model_never_finished_does_not_hold_back_an_ask(encoder):
    events = [oc.ToolInputStarted(SCOPE, 1, "lost", "write"), oc.Retry(SCOPE, 1, 1, "Dropped"), ASK]
    assert "per_1" in json.dumps(through(events, encoder(pause=lambda ask: True))[-1])


@each_encoder
def test_the_servers_address_and_configuration_stay_on_the_server(encoder):
    events = [oc.RunStarted(SCOPE, 1, "2", None, {"system": "inside"}), ASK, oc.Result(SCOPE, 1, "completed")]
    assert "inside" not in json.dumps(through(events, encoder()))


def test_a_form_is_described_to_an_ag_ui_client_as_json_schema():
    colours = (oc.Choice("red", "Red"), oc.Choice("blue", "Blue"))
    questions = (
        oc.Question("n", "How many?", "integer", required=True, minimum=1),
        oc.Question("c", "Which?", "choices", options=colours, custom=False),
    )
    ask = oc.UserInputRequest(SCOPE, 1, "que", questions, expires_at=1_800_000_000_000)
    [interrupt] = through([ask], to_ag_ui("t", "r", pause=bool))[-1]["outcome"]["interrupts"]
    assert interrupt["expiresAt"] == "2027-01-15T08:00:00+00:00"
    assert interrupt["responseSchema"] == {
        "type": "object",
        "required": ["n"],
        "properties": {
            "n": {"type": "integer", "description": "How many?", "minimum": 1},
            "c": {
                "type": "array",
                "description": "Which?",
                "items": {"type": "string", "enum": ["red", "blue"]},
            },
        },
    }


CHANGE = oc.FileChange("a.py", "modified", 1, 1, "@@ -1 +1 @@\n-a\n+b\n")
DETAILED = [
    oc.TurnStarted(SCOPE, 1, directory="/inside"),
    oc.UserMessage(SCOPE, 1, "msg_0", "Go", ("a.txt",)),
    oc.StepStarted(SCOPE, 1, "msg_1", None, None),
    oc.ToolUse(SCOPE, 1, "call", "bash", {"command": "cd a && make"}, "shell", "cd a && make"),
    oc.ApprovalRequested(
        SCOPE, 1, "per", "shell", ("make",), {"command": "cd a && make"}, "call", changes=(CHANGE,)
    ),
    oc.ApprovalSettled(SCOPE, 1, "per", "approved"),
    oc.ToolOutput(SCOPE, 1, "call", "bash", "one"),
    oc.ToolOutput(SCOPE, 1, "call", "bash", "one two"),
    oc.Custom(SCOPE, 1, "audit", "inside"),
    oc.UnknownEvent(SCOPE, 1, "later", {"secret": "inside"}),
    oc.ToolResult(SCOPE, 1, "call", "bash", "one two three", False, 0, duration_ms=7),
    oc.Result(SCOPE, 1, "completed", duration_ms=9, changes=(CHANGE,), value={"ok": None}),
]


async def detailed(client):
    bodies = responses(ENCODERS[client], DETAILED, pause=True)
    [outcome] = await drive(client, {"prompts": ["Go"], "responses": bodies})
    assert (outcome["error"], outcome["warnings"]) == (None, []) and "inside" not in str(bodies)
    return outcome


@pytest.mark.registry
async def test_the_ai_sdk_gets_the_prompt_live_output_changes_and_the_typed_answer():
    chunks = through(DETAILED, to_ai_sdk())
    assert [chunk["output"] for chunk in chunks if chunk.get("preliminary")] == ["one", "one two"]
    [_, message] = (await detailed("ai_sdk"))["messages"]
    parts = {part["type"]: part for part in message["parts"]}
    call = parts["dynamic-tool"]
    assert (call["output"], call.get("preliminary")) == ("one two three", None)
    assert call["toolMetadata"] == {"kind": "shell", "target": "cd a && make", "exitCode": 0, "durationMs": 7}
    assert parts["data-user_message"]["data"]["files"] == ["a.txt"]
    assert parts["data-changes"]["data"]["changes"][0]["patch"] == CHANGE.patch
    assert (message["metadata"]["durationMs"], message["metadata"]["value"]) == (9, {"ok": None})


@pytest.mark.registry
async def test_an_ag_ui_client_gets_the_prompt_live_output_changes_and_the_typed_answer():
    outcome = await detailed("ag_ui")
    [interrupt], result = outcome["asked"], outcome["events"][-1]["result"]
    assert interrupt["message"] == "Allow shell: cd a && make?"
    assert interrupt["metadata"]["changes"] == result["changes"] and result["changes"][0]["path"] == "a.py"
    assert (result["duration_ms"], result["value"]) == (9, {"ok": None})
    events = {event.get("name", event["type"]): event for event in outcome["events"]}
    assert events["user_message"]["value"]["text"] == "Go"
    assert events["TOOL_CALL_END"]["metadata"]["kind"] == "shell"
    assert events["TOOL_CALL_RESULT"]["metadata"] == {"exitCode": 0, "durationMs": 7}
    assert [m["content"]["output"] for m in outcome["messages"] if m["role"] == "activity"] == ["one two"]
    assert [m["content"] for m in outcome["messages"] if m["role"] == "user"] == ["Go"]
