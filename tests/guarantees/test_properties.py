"""What holds for every session, on either version, whatever the bytes go through."""

import json
from copy import deepcopy
from random import Random

import pytest
import reactivex as rx
import reactivex.operators
from attrs import evolve
from hypothesis import given, settings, strategies as st

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import Truth, assert_invariants, disturbed, recordings, stories
from tests.guarantees.support import events_of, warnings
from tests.recorded import ROOT, of

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.slow
@given(recordings())
def test_the_events_tell_the_truth_survive_json_and_raise_no_false_alarm(recording):
    events = events_of([recording.stream])
    assert_invariants(events, recording.truth)
    assert set(warnings(events)) <= {"unfinished_part"}  # 1.x, when the provider drops


def without_dialect(events, aborted):
    """2.x alone reports the title's spend, and that of a step which is aborted while its tools run."""
    accounts = Truth.of(events).sessions
    for account in accounts.values():
        account.tools = {id: used.output is None for id, used in account.tools.items()}
        account.spent = {purpose: usage for purpose, usage in account.spent.items() if purpose != "title"}
        account.spent = {} if aborted else account.spent
    results = [(result.status, result.todos and len(result.todos)) for result in of(events, oc.Result)]
    return accounts, results


@pytest.mark.slow
@given(stories())
def test_both_versions_give_the_same_account_of_one_story(story):
    one, two = (without_dialect(events_of([story.record(major).stream]), story.aborts) for major in (1, 2))
    assert one == two


@pytest.mark.slow
@given(recordings(), st.data())
def test_chunking_repeats_and_strangers_change_no_event(recording, data):
    chunks = data.draw(disturbed(recording))
    assert events_of(chunks, recording.session_id) == events_of([recording.stream])


@settings(max_examples=50)
@given(recordings(), st.data())
def test_a_file_that_stops_anywhere_closes_all_that_is_open_and_invents_no_success(recording, data):
    events = events_of([recording.stream[: data.draw(st.integers(0, len(recording.stream)))]])
    assert_invariants(events)
    true = recording.truth.sessions[recording.session_id].statuses
    for result, status in zip(of(events, oc.Result), true, strict=False):
        assert result.status == status or (result.status != "completed" and warnings(events))


@pytest.mark.slow
@settings(max_examples=50)
@given(recordings(), st.data())
def test_a_file_that_starts_anywhere_gives_only_true_text_and_invents_no_success(recording, data):
    events = events_of(recording.frames[data.draw(st.integers(0, len(recording.frames))) :])
    whole = {}
    for delta in of(events_of(recording.frames), oc.TextDelta | oc.Thinking):
        whole[delta.part_id] = whole.get(delta.part_id, "") + delta.text
    for delta in of(events, oc.TextDelta | oc.Thinking):
        assert whole[delta.part_id].startswith(delta.text, delta.offset)
    for result in of(events, oc.Result):
        assert (
            result.status != "completed"
            or "completed" in recording.truth.sessions[result.session_id].statuses
        )


def ends_well(chunks):
    """The events, if the stream completed and all of them can be written."""
    events = rx.from_iterable(chunks).pipe(oc.parse(), op.standard(), rx.operators.to_list()).run()
    assert [oc.from_json(oc.to_json(event)) for event in events] == events
    return events


@given(
    st.lists(st.binary() | st.sampled_from([b"data: ", b"\n\n", b"\r", b'{"type":', b'"session.idle"', b"}"]))
)
def test_arbitrary_bytes_give_warnings_at_most(chunks):
    assert {event.type for event in ends_well(chunks)} <= {"warning"}


def places(value):
    """Each container within `value`, with each of its keys."""
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@pytest.mark.slow
@given(recordings(), st.randoms(use_true_random=False), st.lists(JSON, min_size=1, max_size=20))
def test_arbitrary_json_in_known_types_raises_nothing(recording, random, values):
    frames = json.loads(json.dumps(recording.frames))
    ids = list(recording.truth.sessions)
    for value in [*values, *ids]:
        container, key = random.choice(places(random.choice(frames)))
        container[key] = deepcopy(value)
    ends_well([f"data: {json.dumps(frame)}\n\n".encode() for frame in frames])


@pytest.mark.slow
@settings(max_examples=50)
@given(recordings(), st.integers(0, 999))
def test_frames_in_any_order_raise_nothing_and_leave_no_call_open(recording, seed):
    frames = Random(seed).sample(recording.frames, len(recording.frames))
    events = ends_well([evolve(recording, frames=frames).stream])
    assert len(of(events, oc.ToolUse)) == len(of(events, oc.ToolResult))


@pytest.mark.parametrize("name", ["1.19.5/text", "2.2.5/text", "1.19.5/parallel-subagents", "2.2.5/question"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda raw: raw.replace(b"\n", b"\r\n"),
        lambda raw: b"\xef\xbb\xbf" + raw,
        lambda raw: raw.rstrip(b"\n"),
        lambda raw: b"\xef\xbb\xbf" + raw.replace(b"\n", b"\r\n").removesuffix(b"\r\n"),
    ],
    ids=["crlf", "bom", "no final blank line", "all three"],
)
def test_a_recording_gives_the_same_events_however_it_was_saved(name, saved, tmp_path):
    def read(path):
        return oc.from_file(path, origin="file").pipe(op.standard(), rx.operators.to_list()).run()

    original = ROOT / name / "stream.sse"
    (tmp_path / "saved").write_bytes(saved(original.read_bytes()))
    assert read(tmp_path / "saved") == read(original)
