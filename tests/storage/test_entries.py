import json

import pytest

import opencode_rx as oc
from opencode_rx.storage.entries import stored_event


@pytest.mark.parametrize(
    ("stored", "scope", "time"),
    [
        ({"time": 1.5}, oc.Scope(), 1),
        ({"session_id": 7, "root_session_id": 7}, oc.Scope("7", "7"), None),
        ({"origin": 2}, oc.Scope(origin="2"), None),
        ({"origin": None}, oc.Scope(), None),
    ],
)
def test_an_event_with_a_loose_type_that_format_1_let_in_is_read(stored, scope, time):
    line = json.dumps({**oc.to_dict(oc.Title(oc.Scope(), None, "Hi")), **stored})
    assert stored_event(line) == oc.Title(scope, time, "Hi")
