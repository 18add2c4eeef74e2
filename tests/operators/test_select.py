from reactivex import operators as rxop

import opencode_rx as oc
from opencode_rx import operators as op
from tests import recorded
from tests.recorded import of, through

EVENTS = recorded.events("2.2.5/parallel-subagents")


def test_of_type_takes_classes_and_names():
    assert through(EVENTS, op.of_type(oc.ToolUse, "result")) == of(EVENTS, (oc.ToolUse, oc.Result))


def test_until_result_ends_with_the_first():
    events = through(recorded.events("1.19.5/two-turns"), op.until_result())
    assert of(events, oc.Result) == [events[-1]]


def test_root_only_keeps_the_start_and_end_of_subagents():
    events = through(EVENTS, op.root_only())
    assert {event.subagent_task_id for event in events} == {None}
    assert of(events, oc.SubagentCompleted) == of(EVENTS, oc.SubagentCompleted)


def test_a_subagents_group_ends_when_it_does():
    collect = rxop.flat_map(lambda group: group.pipe(rxop.to_list()))
    *children, root = through(EVENTS, op.by_subagent(), collect)
    assert [group[-1] for group in children] == of(EVENTS, oc.SubagentCompleted)
    for *own, end in children:
        assert own == [event for event in EVENTS if event.subagent_task_id == end.task_id]
    assert root[-1] == EVENTS[-1]


def test_a_sessions_group_has_all_its_turns_and_subagents():
    turns = recorded.events("1.19.5/two-turns")
    mixed = [*turns[:5], *EVENTS, *turns[5:]]
    collect = rxop.flat_map(lambda group: group.pipe(rxop.to_list(), rxop.map(lambda all: (group.key, all))))
    groups = through(mixed, op.by_session(), collect)
    assert groups == [(turns[0].session_id, turns), (EVENTS[0].session_id, EVENTS)]


def test_past_the_limit_the_group_that_was_silent_longest_ends_and_no_event_is_lost(monkeypatch):
    monkeypatch.setattr("opencode_rx.operators.select.OPEN_GROUPS", 2)
    events = [oc.Title(oc.Scope(id, id), None, id) for id in "abacba"]
    collect = rxop.flat_map(lambda group: group.pipe(rxop.reduce(lambda text, event: text + event.title, "")))
    assert through(events, op.by_session(), collect) == ["b", "aa", "c", "b", "a"]
