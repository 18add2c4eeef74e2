"""Summing spend from the index.

Spend is stored summed by the day and by the hour in UTC. A query reads the coarsest sums that suit it. Where
a bound or a local midnight falls inside a day, it reads that day's hours, and inside an hour, its calls.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from datetime import UTC
from functools import cache
from operator import itemgetter
from typing import Any, cast

import msgspec

from opencode_rx.events.codec import from_json
from opencode_rx.events.rows import SpendQuery, SpendRow
from opencode_rx.events.types import UsageEvent
from opencode_rx.storage.index import keys
from opencode_rx.storage.index.sessions import find_sessions
from opencode_rx.storage.index.table import IndexTable, chunks, under
from opencode_rx.storage.index.update import Spent
from opencode_rx.storage.totals import Totals, calls_in, total, totals_of, usage_of

Group = tuple[Any, ...]

_EARLIEST, _LATEST = -(2**60), 2**60
_CHUNK = 10_000
_FINER = {"day": "hour", "hour": "time", "detail": "time"}
# Where a row of `Spent` has each group. The project is found later, from the session.
_COLUMNS = {"day": 0, "model": 1, "origin": 2, "session": 3, "project": 3, "subagent": 4}


async def spend_rows(query: SpendQuery, table: IndexTable) -> list[SpendRow]:
    """Returns the spend of each group, in order of group."""
    groups: dict[Group, list[Totals]] = defaultdict(list)
    group_of = _grouping(query)
    day = cache(query.day)
    async for rows in _rows(query, _coarsest(query), query.since, query.until, table):
        for row in rows:
            if "day" in query.by:
                row[0] = day(row[0])
            groups[group_of(row)].append(row[-1])
        for parts in groups.values():
            if len(parts) > 100:
                parts[:] = [total(parts)]
    if "project" in query.by:
        groups = await _by_project(query, groups, table)
    found = []
    for group in sorted(groups, key=lambda group: [part or "" for part in group]):
        totals = total(groups[group])
        found.append(SpendRow(dict(zip(query.by, group, strict=True)), calls_in(totals), usage_of(totals)))
    return found


async def all_calls(table: IndexTable) -> list[UsageEvent]:
    """Returns every model call, in order of time."""
    values = [value async for rows in chunks(table, *under(keys.call(""))) for value in rows.values()]
    return sorted(cast(list[UsageEvent], list(map(from_json, values))), key=lambda call: call.time or 0)


async def calls_at(time_keys: dict[str, str], table: IndexTable) -> list[UsageEvent]:
    """Returns the calls that rows under `time/` point at."""
    found = await table.get([keys.call("") + key.rpartition("/")[2] for key in time_keys])
    return cast(list[UsageEvent], list(map(from_json, found.values())))


def period(kind: str, since: int | None, until: int | None) -> tuple[str, str]:
    """Returns the keys under `kind` for a period. Calls with no time are only in an unbounded one."""
    if since is None and until is None:
        return under(f"{kind}/")
    low = keys.at(kind, _EARLIEST if since is None else since)
    high = keys.at(kind, _LATEST if until is None else until)
    return low, high


def _grouping(query: SpendQuery) -> Callable[[list[Any]], Group]:
    columns = [_COLUMNS[name] for name in query.by]
    if len(columns) > 1:
        return itemgetter(*columns)
    return lambda row: (row[columns[0]],) if columns else ()


def _coarsest(query: SpendQuery) -> str:
    """Returns the kind of sum that answers the query with the fewest rows."""
    if not set(query.by) <= {"day", "model", "origin"}:
        return "detail"
    return "hour" if "day" in query.by and query.zone is not UTC else "day"


async def _rows(
    query: SpendQuery, kind: str, since: int | None, until: int | None, table: IndexTable
) -> AsyncIterator[list[list[Any]]]:
    """Yields the query's spend from `since` to `until`, as `Spent` rows that each lie within one day."""
    if kind == "time":
        async for time_keys in chunks(table, *period(kind, since, until)):
            yield [_row_of(call) for call in await calls_at(time_keys, table)]
        return
    span = keys.SPANS[kind]
    is_whole = cache(lambda start: _is_whole(query, start, span))
    split = set()
    async for values in chunks(table, *period(kind, keys.start(kind, since), until), _CHUNK):
        rows = msgspec.json.decode(f"[{','.join(values.values())}]")
        split |= {row[0] for row in rows if not is_whole(row[0])}
        yield [row for row in rows if row[0] not in split]
    for start in split:
        low = start if query.since is None else max(start, query.since)
        high = start + span if query.until is None else min(start + span, query.until)
        async for rows in _rows(query, _FINER[kind], low, high, table):
            yield rows


def _is_whole(query: SpendQuery, start: int | None, span: int) -> bool:
    """Tells whether all the calls of a sum are in the period and, if that matters, on one day."""
    if start is None:
        return True
    end = start + span - 1
    if not (query.covers(start) and query.covers(end)):
        return False
    return "day" not in query.by or query.day(start) == query.day(end)


def _row_of(call: UsageEvent) -> list[Any]:
    whose = call.origin, call.root_session_id, call.subagent_task_id
    return list(Spent(call.time, call.model, *whose, totals_of(call.usage)))


async def _by_project(
    query: SpendQuery, groups: dict[Group, list[Totals]], table: IndexTable
) -> dict[Group, list[Totals]]:
    """Merges groups that have a session in the place of the project."""
    place = query.by.index("project")
    sessions = await find_sessions({group[place] for group in groups} - {None}, table)
    projects = {session.id: session.project for session in sessions}
    merged: dict[Group, list[Totals]] = defaultdict(list)
    for group, parts in groups.items():
        merged[(*group[:place], projects.get(group[place]), *group[place + 1 :])] += parts
    return merged
