import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from tests import recorded
from tests.recorded import of, text, through

pytestmark = pytest.mark.parametrize("version", ["1.19.5", "2.2.5"])


def test_it_keeps_all_descendants_and_no_stranger_of_frames_or_events(version):
    truth = recorded.truth(f"{version}/nested-subagent")
    frames = recorded.frames(f"{version}/two-sessions") + recorded.frames(f"{version}/nested-subagent")
    tree = op.for_session(truth["session"])
    events = through(frames, tree, op.standard())
    assert {event.session_id for event in events} == set(truth["sessions"])
    assert through(frames, op.standard(), tree) == events


def test_a_child_chosen_by_itself_is_a_root(version):
    truth = recorded.truth(f"{version}/nested-subagent")
    (child,) = (id for id, session in truth["sessions"].items() if session["parent"] == truth["session"])
    events = through(recorded.frames(f"{version}/nested-subagent"), op.for_session(child), op.standard())
    assert {event.root_session_id for event in events} == {child}
    assert text(events, subagent_task_id=None) == truth["sessions"][child]["text"]
    assert (len(of(events, oc.SubagentCompleted)), events[-1].status) == (1, "completed")


def test_news_of_the_stream_itself_passes(version):
    stream = recorded.stream(f"{version}/text") + b"data: {\n\n"
    assert [event.kind for event in through([stream], oc.parse(), op.for_session("x"), op.unify())] == [
        "malformed"
    ]
