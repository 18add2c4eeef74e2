import msgspec
import pytest
from attrs import evolve
from attrs.exceptions import FrozenInstanceError

import opencode_rx as oc
from tests import recorded

DELTA = recorded.of(recorded.events("2.2.5/text"), oc.TextDelta)[0]


def test_the_json_is_flat():
    assert oc.to_dict(DELTA).keys() == {
        *("type", "session_id", "root_session_id", "subagent_task_id", "origin", "time"),
        *("text", "part_id", "offset"),
    }


def test_a_mapped_delta_is_an_ordinary_frozen_event():
    assert type(DELTA) is oc.TextDelta
    assert len({DELTA, oc.TextDelta(DELTA.scope, DELTA.time, DELTA.text, DELTA.part_id, 0)}) == 1
    with pytest.raises(FrozenInstanceError):
        DELTA.text = "other"


@pytest.mark.parametrize("kind", [oc.TextDelta, oc.Thinking])
@pytest.mark.parametrize("scope", [oc.Scope(), oc.Scope("s", "r", None, "é"), oc.Scope("s", "r", "task")])
def test_a_delta_is_checked_in_both_directions(kind, scope):
    delta = kind(scope, 1, '"é\n', "part", 2)
    assert oc.to_json(delta) == msgspec.json.encode(oc.to_dict(delta))
    assert oc.from_json(oc.to_json(delta)) == delta
    for name in ("time", "text", "part_id", "offset"):
        with pytest.raises(oc.FormatError):
            oc.to_json(evolve(delta, **{name: 1.5}))
        with pytest.raises(oc.FormatError):
            oc.from_json(msgspec.json.encode({**oc.to_dict(delta), name: 1.5}))


def test_a_field_from_a_later_release_is_ignored():
    assert oc.from_dict({**oc.to_dict(DELTA), "seq": 7}) == DELTA


@pytest.mark.parametrize("change", [{"text": None}, {"offset": "0"}, {"time": "now"}, {"type": 7}])
def test_a_wrong_value_is_refused_and_not_coerced(change):
    with pytest.raises(oc.FormatError, match="Not an opencode-rx event"):
        oc.from_dict({**oc.to_dict(DELTA), **change})


@pytest.mark.parametrize("line", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000])
def test_other_json_is_refused(line):
    with pytest.raises(oc.FormatError):
        oc.from_json(line)


def test_a_type_from_a_later_release_is_handed_on_as_it_came():
    later = {**oc.to_dict(DELTA), "type": "novel"}
    event = oc.from_dict(later)
    own = {"text": DELTA.text, "part_id": DELTA.part_id, "offset": 0}
    assert event == oc.UnknownEvent(DELTA.scope, DELTA.time, "novel", own)
    assert oc.to_dict(event) == later


@pytest.mark.parametrize("data", [None, 3, "text", [1, {"a": None}], {"type": "inner"}])
def test_a_custom_event_carries_any_json(data):
    event = oc.Custom(DELTA.scope, 1, "mine", data)
    assert oc.from_json(oc.to_json(event)) == event


class Mine(oc.BaseEvent):
    type = "mine"


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (oc.Title(oc.Scope(), 1.5, "float"), "`int . null`, got `float` - at `..time`"),
        (oc.Title(oc.Scope(), 2**60, "far off"), "time"),
        (oc.Title(oc.Scope(1), 1, "scope"), "session_id"),
        (oc.Title(oc.Scope(), True, "bool"), "got `bool`"),
        (oc.Title(oc.Scope(), 1, None), "Expected `str`, got `null` - at `..title`"),
        (oc.Title(oc.Scope(), 1, "\ud83d"), "surrogate"),
        (oc.Title(None, 1, "no scope"), "session_id"),
        (oc.Result(oc.Scope(), 1, "done"), "'done' - at `..status`"),
        (oc.Result(oc.Scope(), 1, "failed", usage=oc.Usage(1.5)), "usage.input_tokens"),
        (oc.Result(oc.Scope(), 1, "failed", usage=object()), "input_tokens"),
        (oc.Result(oc.Scope(), 1, "failed", error="oops"), "got `str` - at `..error`"),
        (oc.Result(oc.Scope(), 1, "failed", changes=(oc.FileChange("a", "gone"),)), "'gone'"),
        (oc.ToolUse(oc.Scope(), 1, "id", "read", ["a"]), "got `array` - at `..input`"),
        (oc.AssistantMessage(oc.Scope(), 1, "id", None, ("text",)), "blocks"),
        (oc.Custom(oc.Scope(), 1, "mine", object()), "object"),
        (oc.UserInputSettled(oc.Scope(), 1, "id", "answered", {"age": float("nan")}), "answers"),
        (Mine(oc.Scope(), 1), "oc.Custom"),
    ],
)
def test_an_event_that_could_not_be_read_back_is_not_written(event, cause):
    with pytest.raises(oc.FormatError, match=cause):
        oc.to_json(event)


def test_a_key_that_is_a_number_is_written_as_text():
    event = oc.Ui(DELTA.scope, 1, "id", "chart", {2027: 1})
    assert oc.from_json(oc.to_json(event)).props == {"2027": 1}
