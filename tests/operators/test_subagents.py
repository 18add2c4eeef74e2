import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.operators import subagents
from tests.recorded import of, through

ROOT, CHILD = oc.Scope("root", "root"), oc.Scope("child", "root")
LINK = oc.SubagentLinked(ROOT, None, "call", "child")
END = oc.TurnEnded(ROOT, None, "completed")


def says(scope, text="hi"):
    return oc.TextDelta(scope, None, text, "part", 0)


def attributed(*events):
    return [(event.type, event.subagent_task_id) for event in through(events, op.attribute_subagents())]


def test_events_that_come_before_their_link_wait_for_it():
    assert attributed(says(CHILD), oc.TurnEnded(CHILD, None, "completed"), says(ROOT), LINK) == [
        ("text_delta", None),
        ("subagent_started", None),
        ("text_delta", "call"),
        ("subagent_completed", None),
    ]


def test_a_grandchild_waits_with_its_parent():
    inner, grandchild = oc.SubagentLinked(CHILD, None, "inner", "grand"), oc.Scope("grand", "root", "inner")
    assert attributed(inner, says(grandchild), LINK)[:3] == [
        ("subagent_started", None),
        ("subagent_started", "call"),
        ("text_delta", "inner"),
    ]


def test_an_ask_never_waits():
    ask = oc.ApprovalRequested(CHILD, None, "ask", "shell", ())
    assert attributed(says(CHILD), ask, LINK)[0] == ("approval_requested", None)


def test_a_child_that_no_call_claims_is_let_go_before_the_turn_ends():
    assert [type for type, _ in attributed(says(CHILD), END)] == ["warning", "text_delta", "turn_ended"]


def test_what_is_held_has_a_bound(monkeypatch):
    monkeypatch.setattr(subagents, "HOLD_LIMIT", 3)
    events = through([*[says(CHILD)] * 5, says(ROOT, "last")], op.attribute_subagents())
    assert [delta.text for delta in of(events, oc.TextDelta)] == ["hi"] * 5 + ["last"]


def test_a_child_that_never_spoke_ends_as_its_call_did():
    for failed, status in ((True, "failed"), (False, "completed")):
        events = through(
            [LINK, oc.ToolResult(ROOT, None, "call", "task", "", failed), END], op.attribute_subagents()
        )
        assert (events[-2].type, events[-2].status) == ("subagent_completed", status)


def test_a_background_child_outlives_the_turn():
    end, own = oc.TurnEnded(ROOT, None, "completed", background=("call",)), oc.Scope("child", "root", "call")
    types = [type for type, _ in attributed(LINK, end, says(own), oc.TurnEnded(own, None, "completed"))]
    assert types == ["subagent_started", "turn_ended", "text_delta", "subagent_completed"]
