import json

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from tests import recorded
from tests.recorded import of, text, through


def sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def events(stream):
    return through([stream], oc.parse(), op.standard())


@pytest.mark.parametrize(
    "event",
    [
        {"type": "novel.thing", "properties": {"sessionID": "ses_1", "x": 1}},
        {"type": "novel.thing", "data": {"sessionID": "ses_1", "x": 1}},
        {"directory": "/p", "payload": {"type": "novel.thing", "properties": {"sessionID": "ses_1", "x": 1}}},
    ],
)
def test_an_unknown_type_is_a_frame_and_no_event(event):
    (frame,) = through([sse(event)], oc.parse("here"))
    assert (frame.origin, frame.type, frame.session_id, frame.data["x"]) == (
        "here",
        "novel.thing",
        "ses_1",
        1,
    )
    assert json.loads(frame.raw) == event
    assert events(sse(event)) == []


@pytest.mark.parametrize("name", ["1.1.34/subagent", "1.14.48/subagent", "1.19.5/subagent", "2.2.5/subagent"])
def test_the_frame_that_announces_a_child_names_its_parent(name):
    root, child = [frame for frame in recorded.frames(name) if frame.type == "session.created"]
    assert (root.parent_id, child.parent_id) == (None, root.session_id)


@pytest.mark.parametrize("name", ["1.19.5/text", "2.2.5/text"])
@pytest.mark.parametrize(
    "bad", [b"{oops", b"[]", b"null", b'{"type":7}', b"\xff", b'{"type":"permission.asked","data":{"id":7}}']
)
def test_a_malformed_frame_is_a_warning_and_the_text_stays_whole(name, bad):
    before, delta, after = recorded.stream(name).rpartition(b'.delta"')
    seen = events(before + delta + after.replace(b"\n\n", b"\n\ndata: %b\n\n" % bad, 1))
    assert [warning.kind for warning in of(seen, oc.WarningEvent)] == ["malformed"]
    assert of(seen, oc.Result) == of(recorded.events(name), oc.Result)


def turn(*deltas, whole):
    ids = {"sessionID": "ses_1", "assistantMessageID": "msg_2", "ordinal": 0}
    return sse(
        {"type": "session.inbox.delivered", "data": {**ids, "inboxID": "msg_1"}},
        {"type": "session.text.started", "data": ids},
        *({"type": "session.text.delta", "data": {**ids, "delta": delta}} for delta in deltas),
        {"type": "session.text.ended", "data": {**ids, "text": whole}},
        {"type": "session.step.ended", "data": ids},
        {"type": "session.execution.succeeded", "data": ids},
    )


@pytest.mark.parametrize(
    ("deltas", "sent"),
    [
        (["a\ud83d", "\ude00b", "c"], ["a", "😀b", "c"]),
        (["a\ud83d", "b"], ["a", "\ufffdb"]),
        (["\ude00", "b\ud83d"], ["\ufffd", "b", "\ufffd"]),
        (["\\ud83d\ud83d", "\ude00"], ["\\ud83d", "😀"]),
    ],
)
def test_a_string_cut_inside_an_emoji_is_not_malformed(deltas, sent):
    seen = events(turn(*deltas, whole="".join(deltas)))
    assert [delta.text for delta in of(seen, oc.TextDelta)] == sent
    assert (seen[-1].output, of(seen, oc.WarningEvent)) == (text(seen), [])
    assert [oc.from_json(oc.to_json(event)) for event in seen] == seen
