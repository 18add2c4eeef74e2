from opencode_rx.client.live.cursors import Position
from opencode_rx.collector.bookmarks import common


def test_what_shares_have_in_common_owes_all_that_any_of_them_does():
    one, other = Position(50, began=10, open={"a": 30, "b": 20}), Position(40, began=0, open={"a": 35})
    assert common([one, other]) == Position(40, began=10, open={"a": 30, "b": 20})
