import pytest

from opencode_rx.protocol.tracker.call_ids import CallIds


@pytest.mark.parametrize(
    ("id", "position"),
    [("call_0", 0), ("call_3", 2), ("0", 0), ("call0", 0), ("functions.s3_get:17", 0), ("call", 4), ("", 0)],
)
def test_an_id_that_will_repeat_is_the_same_for_a_reader_that_missed_its_first_use(id, position):
    early, late = CallIds(), CallIds()
    first = early.assign(id, "msg_a", position, in_first_turn=True)
    second = early.assign(id, "msg_b", position, in_first_turn=False)
    assert first == id != second == late.assign(id, "msg_b", position, in_first_turn=False)


@pytest.mark.parametrize("id", ["call_9f3ab0", "toolu_01A09q90qw90lq917835lq9", "abcDEfghi", "call_76"])
def test_any_other_id_is_kept_until_it_does_repeat(id):
    ids = CallIds()
    given = [ids.assign(id, message, 0, in_first_turn=False) for message in ("msg_a", "msg_a", "msg_b")]
    assert given == [id, id, f"{id}_msg_b"]
