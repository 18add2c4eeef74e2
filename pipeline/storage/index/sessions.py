"""Listing sessions from the index."""

from collections.abc import Iterable

import msgspec

from opencode_rx.events.rows import (
    SessionPage,
    SessionQuery,
    SessionRow,
    escaped,
    sortable_number,
    sortable_text,
)
from opencode_rx.storage.index import keys
from opencode_rx.storage.index.state import IndexedSession, decode_session
from opencode_rx.storage.index.table import IndexTable, just_after, under

_CHUNK = 500


async def find_sessions(ids: Iterable[str], table: IndexTable) -> list[IndexedSession]:
    """Returns those of the sessions that the index has, listed or not, in the order of `ids`."""
    wanted = [keys.session(each) for each in ids]
    found = await table.get(wanted)
    return [decode_session(found[key]) for key in wanted if key in found]


async def sessions_by_id(after: str | None, limit: int, table: IndexTable) -> list[IndexedSession]:
    """Returns the first `limit` listed sessions whose ids come after `after`."""
    low, high = under(keys.order("id"))
    if after is not None:
        low = just_after(low + escaped(after))
    return await _pointed_at(await table.scan(low, high, limit), table)


async def session_page(query: SessionQuery, table: IndexTable) -> SessionPage:
    """Returns a page of sessions. It reads them in the wanted order, and stops when the page is full."""
    facet = _facet(query)
    if facet and query.sort != "last":
        # If few sessions pass the filter, sorting them is quicker than finding them in the full order.
        pointers = await table.scan(*under(facet), _CHUNK)
        if len(pointers) < _CHUNK:
            return query.page(session.row() for session in await _pointed_at(pointers, table))
        facet = None
    low, high = _range(query, facet or keys.order(query.sort))
    size = query.limit + 1
    rows: dict[str, SessionRow] = {}
    while len(rows) <= query.limit:
        pointers = await table.scan(low, high, size, query.descending)
        found = [session.row() for session in await _pointed_at(pointers, table)]
        rows.update({row.id: row for row in found if query.matches(row)})
        if len(pointers) < size:
            break
        if query.descending:
            high = next(reversed(pointers))
        else:
            low = just_after(next(reversed(pointers)))
        size = max(size, _CHUNK)
    return query.page(rows.values())


def _facet(query: SessionQuery) -> str | None:
    """Returns the prefix of the rows that pass one of the filters. They are in order of last activity."""
    if query.status in ("waiting", "running", "failed"):
        candidates = ["status"]  # these are the rarest
    else:
        candidates = ["project", "origin", "status"]
    for name in candidates:
        value = getattr(query, name)
        if value is not None:
            return keys.order(name, sortable_text(value))
    return None


def _range(query: SessionQuery, prefix: str) -> tuple[str, str]:
    """Returns the keys under `prefix` that the cursor and the period leave."""
    low, high = under(prefix)
    if query.sort == "last" and query.since is not None:
        low = prefix + sortable_number(query.since)
    if query.sort == "last" and query.until is not None:
        high = prefix + sortable_number(query.until)
    if query.after is None:
        return low, high
    if query.descending:
        return low, min(high, prefix + query.after)
    return max(low, just_after(prefix + query.after)), high


async def _pointed_at(pointers: dict[str, str], table: IndexTable) -> list[IndexedSession]:
    sessions = await find_sessions(map(msgspec.json.decode, pointers.values()), table)
    return [session for session in sessions if session.listed]
