"""Summing spend from the index.

Spend is stored summed by the hour in UTC, which suits every time zone and period, except where a bound or a
local midnight falls inside an hour. The calls of such an hour are read one by one.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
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
from opencode_rx.storage.index.update import Hourly
from opencode_rx.storage.totals import Totals, calls_in, total, totals_of, usage_of

Group = tuple[Any, ...]

_EARLIEST, _LATEST = -(2**60), 2**60
_CHUNK = 10_000
# Where a row of `Hourly` has each group. The project is found later, from the session.
_COLUMNS = {"day": 0, "model": 1, "origin": 2, "session": 3, "project": 3, "subagent": 4}


async def spend_rows(query: SpendQuery, table: IndexTable) -> list[SpendRow]:
    """Returns the spend of each group, in order of group."""
    groups: dict[Group, list[Totals]] = defaultdict(list)
    group_of = _grouping(query)
    day = cache(query.day)
    async for rows in _rows(query, table):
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


async def _rows(query: SpendQuery, table: IndexTable) -> AsyncIterator[list[list[Any]]]:
    """Yields rows in the shape of `Hourly` that cover the period exactly, none of them across two days."""
    kind = "hour" if set(query.by) <= {"day", "model", "origin"} else "detail"
    first_hour = None if query.since is None else query.since - query.since % keys.HOUR_MS
    is_whole = cache(lambda hour: _is_whole(query, hour))
    split_hours = set()
    async for values in chunks(table, *period(kind, first_hour, query.until), _CHUNK):
        rows = msgspec.json.decode(f"[{','.join(values.values())}]")
        split_hours |= {row[0] for row in rows if not is_whole(row[0])}
        yield [row for row in rows if row[0] not in split_hours]
    for hour in split_hours:
        async for time_keys in chunks(table, *period("time", hour, hour + keys.HOUR_MS)):
            yield [_row_of(call) for call in await calls_at(time_keys, table) if query.covers(call.time)]


def _is_whole(query: SpendQuery, hour: int | None) -> bool:
    """Tells whether all the calls of an hour are in the period and, if that matters, on one day."""
    if hour is None:
        return True
    end = hour + keys.HOUR_MS - 1
    if not (query.covers(hour) and query.covers(end)):
        return False
    return "day" not in query.by or query.day(hour) == query.day(end)


def _row_of(call: UsageEvent) -> list[Any]:
    whose = call.origin, call.root_session_id, call.subagent_task_id
    return list(Hourly(call.time, call.model, *whose, totals_of(call.usage)))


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
