import json
from io import BytesIO

import pytest
from hypothesis import given, strategies as st

from opencode_rx.web import body

TEXT = st.text('\\",[{a')
JSON = st.recursive(
    TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6
)


def marks(value):
    """How many commas and opening brackets the value's JSON has outside its strings."""
    if not isinstance(value, list | dict):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return max(1, len(items)) + sum(map(marks, items))


@given(JSON, st.integers(1, 9))
def test_values_are_counted_and_text_is_not_however_the_body_is_cut(value, size):
    data, counter = json.dumps(value).encode(), body._ValueCounter()
    for start in range(0, len(data), size):
        counter.feed(data[start : start + size])
    assert counter.count == marks(value)


async def test_a_route_that_takes_files_takes_a_large_body_up_to_its_limit(service):
    padded = b'\xef\xbb\xbf{"message": "Hi"}\r\n'.ljust(body.LIMIT_WITH_FILES)
    stream = await service.ada.open("POST", "/chat", data=BytesIO(padded))
    assert (await stream.result())["status"] == "completed"
    assert await service.ada.refusal("POST", "/chat", data=BytesIO(padded + b" ")) == (413, "too_large")


async def test_any_other_route_takes_a_small_one(service):
    padded = b'{"run_id": "r", "request_id": "q", "answers": {}}'.ljust(body.LIMIT)
    for data, status in (padded, 404), (padded + b" ", 413):
        assert (await service.ada.refusal("POST", "/tool-call/answer", data=BytesIO(data)))[0] == status


@pytest.mark.parametrize("path", ["/tool-call/answer", "/chat", "/ai-sdk", "/ag-ui"])
async def test_a_body_of_very_many_values_is_refused_before_it_is_decoded(service, path):
    data = b'{"messages": [' + b"[]," * body.MAX_VALUES + b"not JSON"
    status, answer = await service.ada.call("POST", path, data=data)
    assert status == 413 and "200,000 JSON values" in answer["message"]


async def test_a_message_has_a_limited_number_of_files(service):
    files = [{"name": "a.txt", "content": ""}] * (body.MAX_FILES + 1)
    assert await service.ada.refusal("POST", "/chat", {"message": "Hi", "files": files}) == (400, "invalid")
