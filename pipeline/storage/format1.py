"""Building the index from a store of format 1, which had none.

Format 1 kept model calls apart from the logs, and `sinks.State` kept each session in a record and an account
named `state/SESSION`. Every step here can be repeated, so an upgrade that is cut short just begins again.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol, cast

from opencode_rx.events.codec import from_json
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.storage.backend import Backend
from opencode_rx.storage.entries import stored_event
from opencode_rx.storage.index import keys
from opencode_rx.storage.index.state import FACT_TYPES, IndexedSession
from opencode_rx.storage.index.table import IndexTable, IndexWork
from opencode_rx.storage.index.update import Change, Facts, index_events
from opencode_rx.storage.totals import Totals, negated, total, totals_of, usd
from opencode_rx.storage.types import PAGE, Head, Record

_STATE = "state/"
_STEP = 2000
_FACT_STARTS = tuple(b'{"type":"%s"' % name.encode() for name in FACT_TYPES)
_TOKENS = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"


class Format1Data(Protocol):
    """What format 1 kept that a `Backend` gives no access to."""

    def calls(self) -> AsyncIterator[Sequence[bytes]]:
        """Yields the JSON of the model calls, some at a time."""

    async def counted(self, account: str) -> list[str]:
        """Returns the entries that an account has counted."""


class IndexBuilder:
    """Fills an index from format 1. `write` runs a piece of work on that index."""

    def __init__(
        self, backend: Backend, old: Format1Data, write: Callable[[IndexWork[None]], Awaitable[None]]
    ) -> None:
        self._backend, self._old, self._write = backend, old, write
        self._cursors: dict[str, int] = {}
        self._built = False

    async def catch_up(self) -> None:
        """Indexes everything the first time, and after that what the logs have gained."""
        pending: list[Facts] = []
        size = 0
        async for facts in self._facts():
            pending.append(facts)
            size += len(facts.events)
            if size >= _STEP:
                await self._write(partial(index_events, appends=pending))
                pending, size = [], 0
        await self._write(partial(index_events, appends=pending))
        if self._built:
            return
        async for lines in self._old.calls():
            calls = [event for event in map(stored_event, lines) if isinstance(event, UsageEvent)]
            await self._write(partial(_count, calls))
        for record in await self._backend.records(_STATE):
            sums, counted = await self._backend.totals(record.key), await self._old.counted(record.key)
            await self._write(partial(_take_state, record, sums, counted))
        self._built = True

    async def _facts(self) -> AsyncIterator[Facts]:
        heads = await self._backend.streams("", None, PAGE)
        while heads:
            for stream, head in heads.items():
                async for facts in self._facts_of(stream, head):
                    yield facts
            heads = await self._backend.streams("", next(reversed(heads)), PAGE)

    async def _facts_of(self, stream: str, head: Head) -> AsyncIterator[Facts]:
        while self._cursors.get(stream, 0) < head.last:
            page = await self._backend.read(stream, self._cursors.get(stream, 0), PAGE)
            after = max(self._cursors.get(stream, 0), page.head.first - 1)
            numbered = enumerate(page.lines, after + 1)
            events = [(seq, stored_event(line)) for seq, line in numbered if line.startswith(_FACT_STARTS)]
            yield Facts(stream, after, events)
            self._cursors[stream] = after + len(page.lines) if page.lines else head.last


async def drop_state_record(backend: Backend, session_id: str) -> None:
    """Deletes what format 1 kept of a session's state, if anything."""
    if await backend.get(_STATE + session_id):
        await backend.put(_STATE + session_id, None, None, None)


async def _count(calls: list[UsageEvent], table: IndexTable) -> None:
    """Counts calls without listing their sessions, whose streams may be gone."""
    change = Change(table)
    await change.load_sessions(calls)
    for call in calls:
        if call.root_session_id:
            session = change.sessions[call.root_session_id]
            session.apply(call)
            session.old_title_call |= call.purpose == "title" and call.call_id != f"{session.id}:title"
    await change.count(calls)
    await change.write()


async def _take_state(record: Record, sums: dict[str, int], counted: list[str], table: IndexTable) -> None:
    """Takes over what `sinks.State` kept of one session, unless that has been done."""
    session_id, state = record.key.removeprefix(_STATE), record.value
    if not (isinstance(state, dict) and state.keys() == {"status", "title", "todos", "asks"}):
        return  # a user's own record
    change = Change(table)
    await change.load([session_id])
    session = change.sessions.setdefault(session_id, IndexedSession(session_id, ""))
    if session.kept:
        return
    session.kept = True
    session.title = state["title"] or session.title
    session.todos = state["todos"] or session.todos
    if session.status == "idle":  # otherwise a log has told already, with times
        session.status, session.asks = state["status"], state["asks"]
    found = await table.get([keys.call(call_id) for call_id in counted])
    session.counted = {call_id for call_id in counted if keys.call(call_id) not in found}
    if session.counted:
        # Some calls were in no log. They are the account, less the calls that the index has.
        known = [totals_of(cast(UsageEvent, from_json(value)).usage) for value in found.values()]
        session.totals = total([session.totals, _totals(sums, len(counted)), negated(total(known))])
    await change.write()


def _totals(sums: dict[str, int], calls: int) -> Totals:
    """Returns an account of format 1 as totals."""
    cost = usd(sums["cost_nano_usd"]) if "cost_nano_usd" in sums else None
    whole = Usage(*[sums.get(name) for name in _TOKENS], cost)  # type: ignore[call-arg, arg-type]
    _, _, *figures = totals_of(whole)
    return [calls, sums.get("incomplete", 0), *[known * calls for known in figures[:6]], *figures[6:]]
