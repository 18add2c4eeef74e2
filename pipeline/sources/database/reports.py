"""Lists the sessions of OpenCode's database and sums their spend, without playing them.

Playing a heavy history takes many seconds, most of it on text and tools. These reports read little but the
spend that each message records, by the same rules as the mapping.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from threading import Lock
from typing import TYPE_CHECKING

from attrs import evolve

from opencode_rx.events.rows import SessionRow, SessionStatus, SpendQuery, SpendRow
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.session_info import Info
from opencode_rx.sources.database.connection import LATE_WRITE, Database, StrPath, locate, machine_name, now
from opencode_rx.sources.database.spend import Batch, Period
from opencode_rx.sources.trees import WHOLE, Share, trees

if TYPE_CHECKING:
    from opencode_rx.events.prices import Prices

_QUARTER_HOUR = 900_000  # in every time zone, a day begins on a multiple of this


class History:
    """Reports on OpenCode's own database, which is found as `from_history` finds it.

    A report blocks while it reads, so on an event loop use `asyncio.to_thread`. The object remembers
    each session's sums, so a later report reads only the sessions that have changed.

        for row in History().spend(SpendQuery(by=("model",))):
            print(row.group["model"], row.usage.cost_usd)
    """

    _share = WHOLE

    def __init__(self, path: StrPath | None = None, origin: str | None = None) -> None:
        self.path = locate(path)
        self.origin = machine_name() if origin is None else origin
        self._sums: dict[Info, list[Batch]] = {}  # any write to a session changes its `Info`
        self._lock = Lock()

    def changed(self) -> object:
        """Returns a value that differs from an earlier one if OpenCode has written since."""
        files = [os.stat(name) for name in (self.path, f"{self.path}-wal") if os.path.exists(name)]
        return [(file.st_mtime_ns, file.st_size) for file in files if file.st_size]

    def sessions(self) -> list[SessionRow]:
        """Returns all the root sessions, the most recently active first."""
        day = _days(SpendQuery())  # so that the sums serve a report by day too
        with self._open() as database, database.reading():
            rows = [self._row(database, tree, day) for tree in self._trees(database)]
        return sorted(rows, key=lambda row: (row.last, row.id), reverse=True)

    def spend(self, query: SpendQuery) -> list[SpendRow]:
        """Returns the sums of the model calls that the query selects, sorted by group."""
        day = _days(query)
        batches = self._played(query) if "subagent" in query.by else self._summed(query, day)
        rows = []
        for root, task_id, batch in batches:
            if query.covers(batch.first):
                facts = {"day": day(batch.first), "model": batch.model, "subagent": task_id}
                facts |= {"project": root.directory, "origin": self.origin, "session": root.id}
                rows.append(SpendRow({name: facts[name] for name in query.by}, batch.count, batch.usage))
        return joined(rows)

    def _row(self, database: Database, tree: list[Info], day: Period) -> SessionRow:
        root, last = tree[0], max(session.updated for session in tree)
        spent = Usage.total([batch.usage for batch in self._batches(database, tree, day)])
        status = _status(database, root)
        return SessionRow(root.id, root.title, root.directory, self.origin, root.created, last, status, spent)

    def _summed(self, query: SpendQuery, day: Period) -> Iterator[tuple[Info, None, Batch]]:
        since, until = query.since, query.until

        def day_and_side(time: int) -> Hashable:
            return day(time), since is not None and time < since, until is not None and time < until

        period = day if since is None and until is None else day_and_side
        with self._open() as database, database.reading():
            for tree in self._trees(database):
                active = [session for session in tree if session.updated >= (since or 0)]
                for batch in self._batches(database, active, period):
                    yield tree[0], None, batch

    def _played(self, query: SpendQuery) -> Iterator[tuple[Info, str | None, Batch]]:
        from opencode_rx.sources.database.played import played_calls

        with self._open() as database:
            with database.reading():
                sessions: dict[str | None, Info] = {session.id: session for session in database.sessions()}
            for call in played_calls(database, query.since or 0, self._share):
                if call.root_session_id in sessions:  # else it began after we did
                    batch = Batch(call.time or 0, call.time or 0, call.model, 1, call.usage)
                    yield sessions[call.root_session_id], call.subagent_task_id, batch

    def _trees(self, database: Database) -> list[list[Info]]:
        """Lists the session trees, and forgets the sums of sessions that have changed or gone."""
        sessions = database.sessions()
        if self._sums:
            self._sums = {session: self._sums[session] for session in sessions if session in self._sums}
        return [tree for root, tree in trees(sessions).items() if self._share.has(root)]

    def _batches(self, database: Database, sessions: list[Info], period: Period) -> Iterator[Batch]:
        """Yields the sessions' sums, none of which spans two stretches of `period`."""
        for session in sessions:
            batches = self._sums.get(session)
            if batches is None or any(period(batch.first) != period(batch.last) for batch in batches):
                batches = [self._priced(batch) for batch in database.spend(session, period)]
                if session.updated < now() - LATE_WRITE:
                    self._sums[session] = batches
            yield from batches

    def _priced(self, batch: Batch) -> Batch:
        if batch.model and not batch.usage.cost_usd:
            batch.price(self._prices)
        batch.calls = ()
        return batch

    @cached_property
    def _prices(self) -> "Prices":
        from opencode_rx.events.prices import Prices

        return Prices()

    @contextmanager
    def _open(self) -> Iterator[Database]:
        with self._lock, closing(Database(self.path)) as database:
            yield database
            self._note_skipped(database.skipped)

    def _note_skipped(self, reasons: list[str]) -> None:
        warn_of_skipped(reasons)


class HistoryShare(History):
    """One process's share of a history.

    It keeps the reasons for skipping rows in `skipped`, so that one warning can speak for all the shares.
    """

    def __init__(self, share: Share, path: StrPath | None = None) -> None:
        super().__init__(path)
        self.skipped: list[str] = []
        self._share = share

    def _note_skipped(self, reasons: list[str]) -> None:
        self.skipped += reasons


def warn_of_skipped(reasons: list[str]) -> None:
    """Logs one warning about the rows that could not be read, if there are any."""
    if reasons:
        import logging  # slow to import, for so rare a need

        logging.getLogger("opencode_rx").warning("%s Rows skipped: %d.", reasons[0], len(reasons))


def joined(rows: Iterable[SpendRow]) -> list[SpendRow]:
    """Adds up the rows of each group, and sorts the groups."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.group.values())].append(row)
    ordered = [groups[group] for group in sorted(groups, key=lambda group: [part or "" for part in group])]
    return [
        SpendRow(alike[0].group, sum(row.calls for row in alike), Usage.total(row.usage for row in alike))
        for alike in ordered
    ]


def _days(query: SpendQuery) -> Callable[[int], str | None]:
    """Returns `query.day`, with a memory that makes it ten times as fast."""
    day_of_quarter = cache(lambda quarter: query.day(quarter * _QUARTER_HOUR))
    return lambda time: day_of_quarter(time // _QUARTER_HOUR)


def _status(database: Database, root: Info) -> SessionStatus:
    """Says how a session stands. Unless its last turn plainly completed, the mapping decides."""
    last = database.last_step(root)
    if last is None:
        return "idle"
    start, completed = last
    if completed:
        return "completed"
    from opencode_rx.sources.database.played import played_status

    return played_status(database, evolve(root, parent_id=None), start)
