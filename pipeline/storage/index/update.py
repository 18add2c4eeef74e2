"""Changing the index. Each function reads the rows that it needs, and then makes one write."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, cast

import msgspec

from opencode_rx.events.codec import from_json, to_json
from opencode_rx.events.frozen import frozen
from opencode_rx.events.rows import escaped
from opencode_rx.events.types import Event, UsageEvent
from opencode_rx.storage.index import keys
from opencode_rx.storage.index.state import FACT_TYPES, IndexedSession, decode_session
from opencode_rx.storage.index.table import IndexTable, chunks, under
from opencode_rx.storage.totals import Totals, calls_in, negated, plus, totals_of


@frozen
class Facts:
    """The events of one append that matter to the index, each with its number.

    `after` is the stream's last number before the append. `stream` is None for events that are in no log.
    """

    stream: str | None
    after: int
    events: Sequence[tuple[int, Event]]

    @staticmethod
    def of(stream: str | None, after: int, events: Iterable[Event]) -> "Facts":
        """Picks them out of all the events of an append."""
        numbered = enumerate(events, after + 1)
        return Facts(stream, after, [(seq, event) for seq, event in numbered if event.type in FACT_TYPES])


class Spent(NamedTuple):
    """The value under `day/`, `hour/` and `detail/`: what one group of calls spent in one day or hour."""

    start: int | None
    model: str | None
    origin: str
    session: str | None
    subagent: str | None
    totals: Totals


_Group = tuple[int | None, str | None, str, str | None, str | None]  # a `Spent` without its totals


async def index_events(table: IndexTable, appends: Iterable[Facts]) -> None:
    """Brings the index up to date with some appends. Doing so twice changes nothing.

    Example:
        await oc.index_events(table, [oc.Facts.of(append.stream, head_before.last, append.events)])
    """
    appends = [facts for facts in appends if facts.events]
    if not appends:
        return
    events = [event for facts in appends for _, event in facts.events]
    change = Change(table)
    await change.load_sessions(events)
    for facts in appends:
        for seq, event in facts.events:
            change.apply(facts.stream, facts.after, seq, event)
    await change.count([event for event in events if isinstance(event, UsageEvent)])
    await change.write()


async def unindex_stream(table: IndexTable, stream: str, last: int) -> None:
    """Takes a stream that was deleted at the number `last` out of the index.

    A session that is in no other log is no longer listed. Its spend stays.
    """
    ids = [
        _decode(value) async for rows in chunks(table, *under(keys.log(stream))) for value in rows.values()
    ]
    change = Change(table)
    await change.load(ids)
    for session in change.sessions.values():
        if stream in session.logs and session.logs[stream][1] <= last:
            del session.logs[stream]
    await change.write()


class Change:
    """One change to the index. Edit `sessions` freely: `write` keeps the rows that point at them right."""

    def __init__(self, table: IndexTable) -> None:
        self.sessions: dict[str, IndexedSession] = {}
        self._table = table
        self._stored: dict[str, IndexedSession] = {}
        self._rows: dict[str, str | None] = {}
        self._spent: dict[_Group, Totals] = {}

    async def load(self, ids: Collection[str]) -> None:
        """Reads those of the sessions that the index has."""
        wanted = [keys.session(each) for each in ids if each not in self.sessions]
        for value in (await self._table.get(wanted)).values():
            session = decode_session(value)
            self.sessions[session.id], self._stored[session.id] = session, decode_session(value)

    async def load_sessions(self, events: Iterable[Event]) -> None:
        """Reads the sessions of the events, and starts those that are new."""
        scopes = [event.scope for event in events]
        origins = {scope.root_session_id: scope.origin for scope in scopes if scope.root_session_id}
        await self.load(origins)
        for session_id in origins.keys() - self.sessions.keys():
            self.sessions[session_id] = IndexedSession(session_id, origins[session_id])

    def apply(self, stream: str | None, after: int, seq: int, event: Event) -> None:
        """Applies an event to its session, which must be loaded."""
        session = self.sessions.get(event.scope.root_session_id or "")
        if session is None:
            return
        if stream is None:
            session.kept = True
        elif not session.admit(stream, after, seq, event.time):
            return
        session.apply(event)

    async def count(self, calls: Sequence[UsageEvent]) -> None:
        """Counts each call once. A later report replaces an earlier one only if it knows more."""
        best: dict[str, UsageEvent] = {}
        for call in calls:
            key = keys.call(call.call_id)
            if self._is_counted_by_old_id(call):
                continue
            if key not in best or _knowledge(call) > _knowledge(best[key]):
                best[key] = call
        replaced = []
        for key, value in (await self._table.get(best)).items():
            known = cast(UsageEvent, from_json(value))
            if _knowledge(best[key]) > _knowledge(known):
                replaced.append(known)
            else:
                del best[key]
        await self.uncount(replaced)
        for key, call in best.items():
            self._rows[key] = to_json(call).decode()
            self._rows[_time_key(call)] = ""
            self._add(call, totals_of(call.usage))

    def _is_counted_by_old_id(self, call: UsageEvent) -> bool:
        session = self.sessions.get(call.scope.root_session_id or "")
        return session is not None and session.old_title_call and call.call_id == f"{session.id}:title"

    async def uncount(self, calls: Sequence[UsageEvent]) -> None:
        """Takes out calls that the index has."""
        await self.load({call.root_session_id for call in calls if call.root_session_id})
        for call in calls:
            self._rows[keys.call(call.call_id)] = self._rows[_time_key(call)] = None
            self._add(call, negated(totals_of(call.usage)))

    def _add(self, call: UsageEvent, totals: Totals) -> None:
        scope = call.scope
        hour = keys.start("detail", call.time)
        group = hour, call.model, scope.origin, scope.root_session_id, scope.subagent_task_id
        _accrue(self._spent, group, totals)
        session = self.sessions.get(scope.root_session_id or "")
        if session and call.call_id not in session.counted:
            session.totals = plus(session.totals, totals)

    async def write(self) -> None:
        """Writes all that has changed."""
        await self._write_sums()
        for session_id in self.sessions.keys() | self._stored.keys():
            self._save(session_id, self._stored.get(session_id), self.sessions.get(session_id))
        if self._rows:
            await self._table.write(self._rows)

    async def _write_sums(self) -> None:
        hours = _coarser("hour", self._spent)
        sums = {"detail": self._spent, "hour": hours, "day": _coarser("day", hours)}
        added = {
            _sum_key(kind, group): (group, spent) for kind in sums for group, spent in sums[kind].items()
        }
        stored = await self._table.get(added)
        for key, (group, spent) in added.items():
            totals = plus(Spent(*_decode(stored[key])).totals, spent) if key in stored else spent
            self._rows[key] = _encode([*group, totals]) if calls_in(totals) else None

    def _save(self, session_id: str, old: IndexedSession | None, new: IndexedSession | None) -> None:
        if new and not new.listed:
            new = new.unlisted() if calls_in(new.totals) else None
        if new == old:
            return
        self._rows[keys.session(session_id)] = _encode(new) if new else None
        before, after = (old.listings() if old else set()), (new.listings() if new else set())
        old_logs, new_logs = (old.logs if old else {}), (new.logs if new else {})
        before |= {keys.log(stream, session_id) for stream in old_logs.keys() - new_logs.keys()}
        after |= {keys.log(stream, session_id) for stream in new_logs.keys() - old_logs.keys()}
        self._rows.update(dict.fromkeys(before - after))
        self._rows.update(dict.fromkeys(after - before, _encode(session_id)))


def _coarser(kind: str, finer: dict[_Group, Totals]) -> dict[_Group, Totals]:
    """Adds sums up by the hour or the day, and by nothing else but model and origin."""
    sums: dict[_Group, Totals] = {}
    for (start, model, origin, _, _), spent in finer.items():
        _accrue(sums, (keys.start(kind, start), model, origin, None, None), spent)
    return sums


def _sum_key(kind: str, group: _Group) -> str:
    return keys.at(kind, group[0], _encode(group[1:] if kind == "detail" else group[1:3]))


def _accrue(sums: dict[_Group, Totals], group: _Group, totals: Totals) -> None:
    known = sums.get(group)
    sums[group] = plus(known, totals) if known else totals


def _knowledge(call: UsageEvent) -> tuple[bool, bool]:
    """Ranks the reports of one call: with a cost is best, and then with tokens."""
    usage = call.usage
    return usage.cost_usd is not None, (usage.input_tokens, usage.output_tokens) != (None, None)


def _time_key(call: UsageEvent) -> str:
    return keys.at("time", call.time, escaped(call.call_id))


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


_decode = msgspec.json.decode
