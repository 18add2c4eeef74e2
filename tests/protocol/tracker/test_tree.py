"""A bare stream can begin anywhere, so a session's place in its tree may show late, or never."""

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import assert_invariants
from tests.recorded import frames, of, through


@pytest.mark.parametrize(
    "name",
    [
        "1.3.2/subagent",
        "1.19.5/abort-subagent",
        "1.19.5/nested-subagent",
        "2.2.5/background-subagent",
        "2.2.5/nested-subagent",
    ],
)
def test_a_stream_may_begin_at_any_frame_of_a_turn_with_subagents(name):
    whole = frames(name)
    for start in range(len(whole)):
        assert_invariants(through(whole[start:], op.standard()))


def test_a_child_that_was_taken_for_a_root_ends_its_turn_as_one_and_its_spend_counts_once():
    whole = frames("1.19.5/subagent")
    child = next(frame.session_id for frame in whole if frame.parent_id)
    start = next(n for n, f in enumerate(whole) if f.session_id == child and f.type == "message.part.delta")
    events = through(whole[start:], op.standard())
    results = of(events, oc.Result)
    assert [(result.session_id == child, result.status) for result in results] == [
        (True, "completed"),
        (False, "completed"),
    ]
    assert sum(r.usage.tokens for r in results) == sum(c.usage.tokens for c in of(events, oc.UsageEvent))


def test_a_child_is_linked_to_a_call_whose_start_was_missed():
    whole = frames("2.2.5/subagent")
    start = next(n for n, frame in enumerate(whole) if frame.parent_id)
    events = through(whole[start:], op.standard())
    [started], [completed] = of(events, oc.SubagentStarted), of(events, oc.SubagentCompleted)
    [call] = [use for use in of(events, oc.ToolUse) if use.kind == "delegation"]
    assert (started.task_id, started.child_session_id) == (call.tool_use_id, whole[start].session_id)
    assert (completed.status, completed.usage.tokens > 0) == ("completed", True)


@pytest.mark.parametrize("name", ["1.1.34/provider-error", "1.3.2/provider-error", "1.19.5/provider-error"])
def test_a_stream_that_begins_inside_a_step_that_the_provider_refuses_has_one_turn(name):
    whole = frames(name)
    [expected] = of(through(whole, op.standard()), oc.Result)
    error = next(n for n, frame in enumerate(whole) if frame.type == "session.error")
    for start in range(error + 1):
        events = through(whole[start:], op.standard())
        assert_invariants(events)
        [result] = of(events, oc.Result)
        assert (result.turn_id, result.status, result.error) == (expected.turn_id, "failed", expected.error)
