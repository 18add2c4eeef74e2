import pytest
from attrs import evolve

import opencode_rx as oc
from opencode_rx.testing import Step, assert_invariants, tools
from tests.guarantees.support import events_of, record
from tests.recorded import of

RECORDING = record(
    2,
    Step("One two ", tools.subagent("[[a]]"), tools.shell("echo hi")),
    "three",
    children={"[[a]]": ["Child"]},
)


def changed(kind, change):
    """The events, with the first of that kind replaced by those that `change` gives."""
    events = events_of(RECORDING.frames)
    at = next(n for n, event in enumerate(events) if isinstance(event, kind))
    return [*events[:at], *change(events[at]), *events[at + 1 :]]


@pytest.mark.parametrize(
    ("kind", "change", "says"),
    [
        (oc.TextDelta, lambda event: [], "does not continue"),
        (oc.TextDelta, lambda event: [evolve(event, text="Uno ")], "join to"),
        (oc.ToolResult, lambda event: [], "one tool_result"),
        (oc.ApprovalRequested, lambda event: [event, event], "one approval_requested"),
        (oc.SubagentStarted, lambda event: [], "outside its subagent_started"),
        (oc.AssistantMessage, lambda event: [event, event], "2 assistant_message"),
        (oc.UsageEvent, lambda event: [], "sum to"),
        (oc.Result, lambda event: [], "no result"),
        (oc.Result, lambda event: [event, event], "outside any turn"),
        (oc.UserMessage, lambda event: [event, event], "2 user_message"),
        (
            oc.UserMessage,
            lambda event: [oc.StepStarted(event.scope, 1, "m", None, None), event],
            "comes after",
        ),
        (oc.ToolResult, lambda event: [evolve(event, duration_ms=-1)], "negative"),
        (oc.UsageEvent, lambda event: [evolve(event, duration_ms=1, first_token_ms=2)], "first token"),
        (oc.ToolUse, lambda event: [evolve(event, input={"pair": (1, 2)})], "JSON changes"),
    ],
)
def test_a_broken_rule_is_named(kind, change, says):
    with pytest.raises(AssertionError, match=says):
        assert_invariants(changed(kind, change))


def test_a_consistent_lie_takes_the_truth_to_catch():
    events = changed(oc.ToolResult, lambda event: [evolve(event, output="Made up")])
    assert_invariants(events)
    with pytest.raises(AssertionError, match="Made up"):
        assert_invariants(events, RECORDING.truth)


def test_a_generated_turn_takes_as_long_as_a_real_one(major):
    events = events_of(record(major, Step("One two ", tools.shell("echo hi")), "three").frames)
    assert 1000 < events[-1].duration_ms < 60_000
    assert all(call.first_token_ms >= 300 for call in of(events, oc.UsageEvent) if call.purpose == "step")
