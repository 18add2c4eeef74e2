"""The part of the store contract that is about sessions, spend and pruning."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from itertools import product
from random import Random
from typing import Any, get_args

import pytest
from attrs import evolve

from opencode_rx.errors import ConflictError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Scope
from opencode_rx.events.rows import SessionQuery, SessionRow, SessionSort, SpendQuery
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.storage.base import Store
from opencode_rx.storage.prune import Pruned
from opencode_rx.storage.types import Head

_HOUR = 3_600_000
_START = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp()) * 1000


def _usage(cost: float | None) -> Usage:
    return Usage(10, 2, cost_usd=cost, complete=cost is not None)


def _call(session: str, call_id: str, time: int | None, cost: float | None = 1.0) -> ev.UsageEvent:
    return ev.UsageEvent(Scope(session, session, None, "here"), time, call_id, "step", "p/m", _usage(cost))


def _turn(
    session: str, time: int, title: str = "Fix", project: str = "/p", cost: float = 1.0
) -> list[ev.Event]:
    scope, turn_id = Scope(session, session, None, "here"), f"{session}@{time}"
    return [
        ev.TurnStarted(scope, time, project, turn_id),
        ev.Title(scope, time + 1, title),
        _call(session, turn_id, time + 2, cost),
        ev.Result(scope, time + 3, "completed", turn_id=turn_id),
    ]


async def _all_pages(store: Store, **query: Any) -> list[SessionRow]:
    page = await store.sessions(**query)
    rows = page.rows
    while page.next:
        page = await store.sessions(**query, after=page.next)
        rows += page.rows
    return rows


async def _cost(store: Store) -> float | None:
    rows = await store.spend(())
    return rows[0].usage.cost_usd if rows else None


class IndexContract:
    """`StoreContract` inherits these tests, and gives them their fixtures."""

    @pytest.mark.asyncio
    async def test_an_append_shows_at_once_in_sessions_and_spend(self, store: Store, other: Store) -> None:
        await store.append("s", [ev.Custom(Scope(), None, "first"), *_turn("a", _START)[:3]])
        running = SessionRow(
            "a", "Fix", "/p", "here", _START, _START + 2, "running", _usage(1.0), (("s", 0),)
        )
        assert (await other.sessions()).rows == [await other.session("a")] == [running]
        await store.append("s", [ev.ApprovalRequested(Scope("child", "a"), _START + 2, "ask", "shell", ())])
        assert (await other.sessions(status="waiting")).rows == [evolve(running, status="waiting")]
        (row,) = await other.spend(["day", "project"], zone=UTC)
        assert (row.group, row.calls, row.usage) == ({"day": "2026-03-01", "project": "/p"}, 1, _usage(1.0))

    @pytest.mark.asyncio
    async def test_a_session_lists_its_streams_in_order(self, store: Store, other: Store) -> None:
        names = list("turns")
        for n, name in enumerate(names):
            await store.append(name, [ev.Custom(Scope(), None, "not of the session")])
            await store.append(name, _turn("a", _START + n * 10))
        assert [row.logs for row in (await other.sessions()).rows] == [tuple((name, 1) for name in names)]

    @pytest.mark.asyncio
    async def test_a_refused_append_leaves_no_trace(self, store: Store) -> None:
        await store.append("s", [], end=True)
        with pytest.raises(ConflictError):
            await store.append("s", _turn("a", _START))
        assert ((await store.sessions()).rows, await store.spend()) == ([], [])

    @pytest.mark.asyncio
    async def test_writers_that_repeat_each_other_count_a_call_once(self, store: Store, other: Store) -> None:
        turns = [_turn("a", _START + n * 10, f"Title {n}") for n in range(10)]
        newest_first = [other.append(f"late/{n}", turn) for n, turn in enumerate(turns[::-1])]
        await asyncio.gather(*[store.append("s", turn) for turn in turns], *newest_first)
        for each in (store, other):
            (row,) = (await each.sessions()).rows
            assert (row.title, row.status, row.usage.cost_usd) == ("Title 9", "completed", 10.0)
            assert await _cost(each) == 10.0

    @pytest.mark.asyncio
    async def test_a_call_with_figures_replaces_one_without(self, store: Store) -> None:
        unknown = evolve(_call("a", "c", _START), usage=UNKNOWN, model=None)
        for call in (unknown, _call("a", "c", _START + _HOUR, None), _call("a", "c", _START + 2 * _HOUR)):
            await store.append("s", [call])
            await store.append("s", [unknown])
            (row,) = await store.spend("model")
            assert (row.group, row.calls, row.usage) == ({"model": call.model}, 1, call.usage)
            assert [session.usage for session in (await store.sessions()).rows] == [call.usage]

    @pytest.mark.asyncio
    async def test_pages_of_sessions_are_those_of_a_plain_list(self, store: Store) -> None:
        pick = Random(1).choice
        for n in range(24):
            name, time = f"{pick(['a/', 'é%', 'A', chr(0)])}{n}", _START + pick(range(9)) * 10
            events = _turn(
                name, time, pick(["Fix", "fix it", "É\n"]), pick(["/p", "/P", "/p/q"]), pick([1, 2])
            )
            await store.append(name, events[: pick([2, 4])])
        rows = (await store.sessions()).rows
        assert len(rows) == 24
        filters: list[dict[str, Any]] = [
            {"status": "running"},
            {"project": "/p"},
            {"origin": "here", "search": "IT fix"},
            {"since": _START + 21, "until": _START + 63},
        ]
        queries = [{"sort": sort} for sort in get_args(SessionSort)]
        queries += [{"sort": sort, **some} for sort, some in product(["last", "cost"], filters)]
        for query, descending in product(queries, [True, False]):
            expected = SessionQuery(**query, descending=descending).page(rows).rows
            assert expected and await _all_pages(store, **query, descending=descending, limit=5) == expected

    @pytest.mark.asyncio
    async def test_spend_is_the_sum_of_the_calls_in_any_period_and_zone(self, store: Store) -> None:
        random = Random(2)
        times = [None, -5, 2**53, *[_START + random.randrange(50 * _HOUR) for _ in range(150)]]
        calls = [
            _call(f"s{n % 3}", f"c/{n}", time, random.choice([None, 0.25])) for n, time in enumerate(times)
        ]
        await store.append("s", calls)
        periods = (
            (None, None),
            (_START + 1234567, None),
            (None, _START + 30 * _HOUR + 7),
            (_START, _START + 9),
        )
        for (since, until), minutes in product(periods, [0, -480, 345]):
            query = SpendQuery(since=since, until=until, zone=timezone(timedelta(minutes=minutes)))
            groups: dict[tuple[str | None, str | None], list[Usage]] = {}
            for call in calls:
                if query.covers(call.time):
                    groups.setdefault((query.day(call.time), call.session_id), []).append(call.usage)
            rows = await store.spend(["day", "session"], since=since, until=until, zone=query.zone)
            found = {tuple(row.group.values()): (row.calls, row.usage) for row in rows}
            assert found == {group: (len(parts), Usage.total(parts)) for group, parts in groups.items()}
            days = await store.spend(since=since, until=until, zone=query.zone)
            covered = Counter(query.day(call.time) for call in calls if query.covers(call.time))
            assert {row.group["day"]: row.calls for row in days} == covered

    @pytest.mark.asyncio
    async def test_a_session_goes_with_its_last_stream_and_its_spend_stays(self, store: Store) -> None:
        await store.append("one", _turn("a", _START))
        await store.append("two", _turn("a", _START + 10))
        await store.append("brief", _turn("b", _START), ttl=0.05)
        await store.delete_stream("one")
        async with asyncio.timeout(10):
            while await store.session("b"):
                await asyncio.sleep(0.01)
        assert [row.logs for row in (await store.sessions()).rows] == [(("two", 0),)]
        await store.delete_stream("two")
        assert (await store.sessions()).rows == []
        assert [(row.group, row.calls) for row in await store.spend("project")] == [({"project": "/p"}, 3)]

    @pytest.mark.asyncio
    async def test_pruning_removes_what_is_old_and_nothing_else(self, store: Store) -> None:
        old, new = _START, _START + 100 * _HOUR
        await store.append("old", _turn("old", old))
        await store.append("both", _turn("both", old), marks={"old": ("", "1")})
        await store.append("both", _turn("both", new), marks={"new": ("", "1")})
        await store.append("timeless", [ev.Custom(Scope(), None, "note")])
        await store.append("deleted", _turn("deleted", new))
        await store.delete_stream("deleted")
        assert await store.pruned_before() is None
        assert await store.prune(new) == Pruned(events=8, streams=1, sessions=1, calls=2)
        assert await store.streams() == {"both": Head(5, 8, "open"), "timeless": Head(1, 1, "open")}
        assert (await store.head("old"), await store.head("deleted")) == (Head(5, 4, "deleted"), Head())
        assert await store.marks("both", ["old", "new"]) == {"new": "1"}
        assert [(row.id, row.usage.cost_usd) for row in (await store.sessions()).rows] == [("both", 1.0)]
        assert await _cost(store) == 2.0
        assert await store.prune(new) == Pruned(0, 0, 0, 0)
        assert await store.head("old") == Head()
        await store.prune(old)
        assert await store.pruned_before() == new
