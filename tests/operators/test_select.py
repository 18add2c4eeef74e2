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
