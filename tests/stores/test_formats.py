"""What each released format wrote must open in every later release. The samples never change."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from datetime import UTC, timedelta, timezone
from pathlib import Path

import pytest
import reactivex
from attrs import evolve

import opencode_rx as oc
from opencode_rx import sinks, stores
from tests.stores.events import call, logged, sql, titles
from tests.stores.servers import RedisServer

FORMATS = Path(__file__).parent / "formats"
KINDS = ["store.db", pytest.param("dump.rdb", marks=pytest.mark.redis)]
LINES = (FORMATS / "1/events.jsonl").read_bytes().splitlines()


@asynccontextmanager
async def copy_of(format, name, folder):
    """Gives the URL of a copy of a sample, and a function that reads its format."""
    copy = shutil.copy(FORMATS / str(format) / name, folder)
    if name == "store.db":

        async def stored_format():
            return sql(copy, "PRAGMA user_version")[0][0]

        yield f"sqlite:///{copy}", stored_format
        return
    async with RedisServer(folder) as server:

        async def stored_format():
            return int(await server.client.get("opencode-rx:{store}:format"))

        yield server.url, stored_format


@pytest.fixture(params=KINDS)
async def old(request, tmp_path):
    async with copy_of(1, request.param, tmp_path) as copy:
        yield copy


@pytest.fixture(params=["as it is", "upgraded"])
async def sample(request, old):
    async with stores.open(old[0]) as store:
        if request.param == "upgraded":
            await store.upgrade()
        yield store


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


async def reports(store):
    groups = "day", "model", "project", "origin", "session", "subagent"
    return (await store.sessions()).rows, await store.spend(groups, zone=UTC)


async def test_a_reader_leaves_format_1_alone_and_the_first_append_upgrades_it(old):
    url, stored_format = old
    async with stores.open(url) as reader, stores.open(url) as writer:
        sessions, spend = await reports(reader)
        events = list(map(oc.from_json, LINES))
        assert {row.id for row in sessions} >= {each.session_id for each in events if each.type == "result"}
        assert sum(row.calls for row in spend) == sum(each.type == "usage" for each in events)
        assert await stored_format() == 1
        await writer.append("new", [])
        assert await stored_format() == 2
        assert await reports(reader) == await reports(writer) == (sessions, spend)
        await writer.upgrade()
        assert await reports(writer) == (sessions, spend)


async def test_upgrades_at_the_same_time_and_cut_short_count_nothing_twice(old):
    async with stores.open(old[0]) as one, stores.open(old[0]) as two:
        before = await reports(one)
        for turns in (2, 5, 10):
            upgrading = asyncio.create_task(one.upgrade())
            for _ in range(turns):
                await two.head("all")
            upgrading.cancel()
            await asyncio.wait([upgrading])
        await asyncio.gather(one.upgrade(), two.upgrade())
        assert await reports(two) == before


async def test_a_call_that_format_1_had_only_summed_is_not_summed_again(sample):
    await sample.append("again", [call("c", 0.5), call("d", 1.0)])
    assert (await sample.session("root")).usage.cost_usd == 1.5


async def test_format_1_can_be_pruned_to_nothing(sample):
    await sample.prune(2**50)
    assert (await reports(sample), await sample.streams()) == (([], []), {})
    assert await sample.get("state/root") is None


@pytest.fixture
def old_file(tmp_path):
    return shutil.copy(FORMATS / "1/store.db", tmp_path)


def add_old_call(path, event, **fields):
    line = json.dumps({**oc.to_dict(event), **fields})
    sql(path, f"INSERT INTO calls VALUES ('{event.call_id}', '{line}')")


async def test_a_time_with_a_fraction_which_format_1_let_in_is_read(old_file):
    add_old_call(old_file, call("fraction", 1.0), time=1.5)
    async with stores.SQLite(old_file) as store:
        assert (await store.usage())[0] == call("fraction", 1.0, time=1)


async def test_a_title_that_format_1_paid_for_under_another_id_is_not_paid_again(old_file):
    title = evolve(call("msg_1:title", 1.0, oc.Scope("s", "s")), purpose="title")
    add_old_call(old_file, title)
    async with stores.SQLite(old_file) as store:
        await store.append("history", [evolve(title, call_id="s:title")])
        assert (await store.session("s")).usage == title.usage


@pytest.fixture(params=KINDS)
async def present(request, tmp_path):
    async with copy_of(2, request.param, tmp_path) as (url, _), stores.open(url) as store:
        yield store


async def test_format_2_gives_back_every_type_of_event(present):
    lines = (FORMATS / "2/events.jsonl").read_bytes().splitlines()
    for event, line in zip(await logged(present, "all"), lines, strict=True):
        assert oc.to_dict(event).items() >= json.loads(line).items()


async def test_a_log_knows_each_fact_by_the_mark_that_format_2_gave_it():
    """`marks.json` is what a log made of the sample's events. Other names would store them again."""
    events = list(map(oc.from_json, (FORMATS / "2/events.jsonl").read_bytes().splitlines()))
    marks = json.loads((FORMATS / "2/marks.json").read_bytes())
    async with stores.Memory() as store:
        last = await store.append("log", events, marks={name: ("", mark) for name, mark in marks.items()})
        await oc.drain(reactivex.from_iterable(events), sinks.Log(store, "log"))
        assert (await store.head("log")).last == last


async def test_format_2_goes_on_where_it_was(present):
    trimmed = "trimmed {é}"
    assert list(await present.streams()) == ["all", "last", trimmed]
    assert await present.append(trimmed, titles("repeat"), batch=("writer", 7)) == 3
    with pytest.raises(oc.ConflictError):
        await present.append(trimmed, [], fence=4)
    assert await present.append(trimmed, titles("new"), marks={"fact": ("1", "2")}) == 4
    assert [record.key for record in await present.records()] == ["binding/thread", "lasting", "leased"]
    assert await present.add("account", "entry", {"tokens": 1}) == {"tokens": 12}


async def test_format_2_has_its_sessions_and_spend(present):
    """In the Redis dump, the writer of the stream `last` had not yet moved its facts to the index."""
    (row,) = (await present.sessions(status="waiting", project="/project")).rows
    assert (row.id, row.title, row.started, row.last, row.usage.cost_usd) == ("root", "Fix", 1, 5, 0.5)
    state = await oc.Sessions(present).state("root")
    assert (state.todos, state.asks[0].changes[0].path) == ((oc.Todo("fix", "pending"),), "a.py")
    await present.append("again", [call("c", 0.5)])
    spend = {row.group["session"]: row.usage.cost_usd for row in await present.spend("session", until=10)}
    assert spend == {"gone": 0.25, "last": 1.0, "root": 0.5}
    for zone in (UTC, timezone(timedelta(hours=1))):  # one reads the sums by the day, and one by the hour
        days = await present.spend(zone=zone, since=0, until=86_400_000)
        assert sum(row.usage.cost_usd for row in days) == sum(spend.values())
