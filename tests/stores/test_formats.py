"""What each released format wrote must open in every later release. The samples never change."""

import json
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import opencode_rx as oc
from opencode_rx import stores
from tests.stores.events import call, logged, titles
from tests.stores.servers import RedisServer

SAMPLES = Path(__file__).parent / "formats/1"
LINES = (SAMPLES / "events.jsonl").read_bytes().splitlines()


@pytest.fixture(params=["store.db", "dump.rdb"])
async def sample(request, tmp_path):
    copy = shutil.copy(SAMPLES / request.param, tmp_path)
    async with AsyncExitStack() as stack:
        server = request.param == "dump.rdb" and await stack.enter_async_context(RedisServer(tmp_path))
        yield await stack.enter_async_context(stores.open(server.url if server else f"sqlite:///{copy}"))


async def test_format_1_gives_back_every_type_of_event(sample):
    for event, line in zip(await logged(sample, "all"), LINES, strict=True):
        assert oc.to_dict(event).items() >= json.loads(line).items()
    calls = {event["call_id"] for event in map(json.loads, LINES) if event["type"] == "usage"}
    assert {each.call_id for each in await sample.usage()} == calls


async def test_format_1_streams_go_on_where_they_were(sample):
    trimmed = "trimmed {é}"
    assert await sample.streams() == {"all": oc.Head(1, len(LINES), "ended"), trimmed: oc.Head(2, 3, "open")}
    assert await sample.append(trimmed, titles("repeat"), batch=("writer", 7)) == 3
    with pytest.raises(oc.ConflictError):
        await sample.append(trimmed, [], fence=4)
    assert [await sample.append(name, titles("new")) for name in (trimmed, "deleted", "expired")] == [4, 4, 4]


async def test_format_1_records_and_sums_go_on_where_they_were(sample):
    records = {record.key: record for record in await sample.records()}
    assert list(records) == ["binding/thread", "lasting", "leased", "state/root"]
    assert (records["lasting"].value, records["lasting"].ttl) == ({"a": [1, "é", None]}, None)
    assert await sample.put("leased", 2, version=records["leased"].version) > records["state/root"].version
    assert await sample.add("account", "entry", {"tokens": 1}) == {"tokens": 12}


async def test_format_1_sessions_are_read(sample):
    sessions = oc.Sessions(sample)
    assert await sessions.get("thread") == oc.Binding("root", "server", "boot", "/project")
    state = await sessions.state("root")
    assert (state.status, state.title, state.todos) == ("waiting", "Fix", (oc.Todo("fix", "pending"),))
    assert ([ask.request_id for ask in state.asks], state.usage) == (["ask"], call("c", 0.5).usage)
