"""Each recording of a real server, against what the scripted model really said and was paid."""

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import assert_invariants
from tests import recorded
from tests.recorded import of, text, through

FIGURES = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_tokens",
    "reasoning": "reasoning_tokens",
    "cost": "cost_usd",
}


@pytest.fixture(params=recorded.NAMES)
def name(request):
    return request.param


@pytest.fixture
def truth(name):
    return recorded.truth(name)


@pytest.fixture
def events(name, truth):
    return through(recorded.frames(name), op.for_session(truth["session"]), op.standard())


def test_each_session_has_its_text_and_calls(events, truth):
    assert {event.session_id for event in events} == set(truth["sessions"])
    failed = {result.tool_use_id for result in of(events, oc.ToolResult) if result.is_error}
    for id, session in truth["sessions"].items():
        own = [event for event in events if event.session_id == id]
        assert (text(own), text(own, oc.Thinking)) == (session["text"], session["reasoning"])
        calls = {use.tool_use_id: (use.tool_name, use.input) for use in of(own, oc.ToolUse)}
        assert calls == {call["id"]: (call["name"], call["input"]) for call in session["tools"]}
        assert failed & calls.keys() == {call["id"] for call in session["tools"] if not call["ok"]}
        assert {delta.subagent_task_id for delta in of(own, oc.Delta)} <= {session["task_call"]}


def test_turns_asks_and_todos_end_as_they_did(events, truth):
    assert_invariants(events)
    results = of(events, oc.Result)
    assert [result.status for result in results] == truth.get("results", truth["turns"])
    assert len(of(events, oc.UserInputSettled)) == truth["questions"]
    assert len(of(events, oc.ApprovalSettled)) == truth["permissions"]
    todos = results[-1].todos
    assert todos is truth["todos"] is None or [[todo.content, todo.status] for todo in todos] == [
        [todo["content"], todo["status"]] for todo in truth["todos"]
    ]


def test_all_spend_that_the_server_reports_is_counted_once(events, truth):
    purposes = ["steps", "compaction", *["title"] * truth["opencode"].startswith("2.")]
    total = oc.Usage.total(result.usage for result in of(events, oc.Result))
    for key, figure in FIGURES.items():
        paid = sum(truth["usage"][purpose][key] for purpose in purposes)
        assert (getattr(total, figure) or 0) == pytest.approx(paid - truth.get("unreported", {}).get(key, 0))


def test_standard_is_the_five_operators_in_a_row(name):
    five = op.unify(), op.attribute_subagents(), op.snapshot_todos(), op.account_usage(), op.summarize_turns()
    assert through(recorded.frames(name), *five) == recorded.events(name)


def test_events_survive_json(events):
    assert [oc.from_json(oc.to_json(event)) for event in events] == events
