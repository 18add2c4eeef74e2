"""Removing what is older than a date. Each step is small, so that writers are not held up."""

import asyncio
from functools import partial
from itertools import takewhile

from attrs import frozen

from opencode_rx.storage.backend import Backend
from opencode_rx.storage.entries import stored_event
from opencode_rx.storage.format1 import drop_state_record
from opencode_rx.storage.index import keys
from opencode_rx.storage.index.spend import calls_at, period
from opencode_rx.storage.index.state import decode_session
from opencode_rx.storage.index.table import IndexTable, IndexWork, just_after, under
from opencode_rx.storage.index.update import Change
from opencode_rx.storage.types import PAGE, now

_STEP = 1000
_AT_ONCE = 20  # streams, each of which holds a page in memory


@frozen
class Pruned:
    """What `Store.prune` removed. `streams` counts those that had nothing newer, and were deleted."""

    events: int
    streams: int
    sessions: int
    calls: int


async def prune(backend: Backend, before: int) -> Pruned:
    """Removes the events, sessions and model calls from before the time `before`."""
    await backend.forget_deleted()
    calls = 0
    while True:
        removed = await backend.write_index(partial(_prune_calls, before))
        if not removed:
            break
        calls += removed
    sessions = 0
    low: str | None = keys.session("")
    while low:
        ids, low = await backend.write_index(partial(_prune_sessions, before, low))
        sessions += len(ids)
        await asyncio.gather(*[drop_state_record(backend, each) for each in ids])
    events, streams = await _prune_logs(backend, before)
    await backend.compact()
    return Pruned(events, streams, sessions, calls)


async def pruned_before(table: IndexTable) -> int | None:
    """Returns the latest time that events were pruned up to, or None if none ever were."""
    found = await table.get([keys.PRUNED])
    return int(found[keys.PRUNED]) if found else None


async def _note_prune(before: int, table: IndexTable) -> None:
    known = await pruned_before(table)
    if known is None or known < before:
        await table.write({keys.PRUNED: str(before)})


async def _prune_calls(before: int, table: IndexTable) -> int:
    calls = await calls_at(await table.scan(*period("time", None, before), _STEP), table)
    change = Change(table)
    await change.uncount(calls)
    await change.write()
    return len(calls)


async def _prune_sessions(before: int, low: str, table: IndexTable) -> tuple[list[str], str | None]:
    """Removes the old sessions among the next from `low`. Returns their ids, and where to go on."""
    rows = await table.scan(low, under(keys.session(""))[1], _STEP)
    sessions = map(decode_session, rows.values())
    change = Change(table)
    await change.load([each.id for each in sessions if each.last is not None and each.last < before])
    # They have been read again, and another writer may have been active in between.
    old = [each.id for each in change.sessions.values() if (each.last or 0) < before]
    for session_id in old:
        del change.sessions[session_id]
    await change.write()
    return old, just_after(next(reversed(rows))) if rows else None


async def _prune_logs(backend: Backend, before: int) -> tuple[int, int]:
    events = streams = 0
    prune_log = partial(_prune_log, backend, before, partial(_note_prune, min(before, now())))
    names = list(await backend.streams("", None, _AT_ONCE))
    while names:
        for dropped, emptied in await asyncio.gather(*map(prune_log, names)):
            events += dropped
            streams += emptied
        names = list(await backend.streams("", names[-1], _AT_ONCE))
    return events, streams


async def _prune_log(backend: Backend, before: int, note: IndexWork[None], stream: str) -> tuple[int, bool]:
    """Drops the old events at a stream's start. Returns how many, and whether that was all of it."""
    dropped = after = 0
    limit = 1  # most streams need only a look at their first event
    while True:
        head, lines = await backend.read(stream, after, limit)
        after, limit = max(after, head.first - 1), PAGE
        times = [stored_event(line).time for line in lines]
        ahead = list(takewhile(lambda time: time is None or time < before, times))
        after += len(ahead)
        # Events with no time go with the old events around them, and stay if there are none.
        if ahead and (dropped or any(time is not None for time in ahead)):
            # The marks go with their events, so only the note keeps a collector from storing them again.
            await backend.write_index(note)
            await backend.trim(stream, after + 1)
            dropped += after + 1 - head.first
            if after == head.last:
                return dropped, True
        if not ahead or len(ahead) < len(times):
            return dropped, False
