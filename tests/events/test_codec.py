import pytest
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


def test_a_field_from_a_later_release_is_ignored():
    assert oc.from_dict({**oc.to_dict(DELTA), "seq": 7}) == DELTA


@pytest.mark.parametrize("change", [{"text": None}, {"offset": "0"}, {"time": "now"}, {"type": "novel"}])
def test_a_wrong_value_is_refused_and_not_coerced(change):
    with pytest.raises(oc.FormatError, match="Not an opencode-rx event"):
        oc.from_dict({**oc.to_dict(DELTA), **change})


@pytest.mark.parametrize("line", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000])
def test_other_json_is_refused(line):
    with pytest.raises(oc.FormatError):
        oc.from_json(line)
