"""Lists the sessions of OpenCode's database and sums their spend, without playing them.

Playing a heavy history takes many seconds, most of it on text and tools. Spend is in the messages alone,
so these reports read only those, by the same rules as the mapping.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING

from attrs import evolve

from opencode_rx.events.rows import SessionRow, SessionStatus, SpendQuery, SpendRow
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.session_info import Info
from opencode_rx.sources.database.connection import Database, StrPath, locate, machine_name
from opencode_rx.sources.database.spend import Batch, Period
from opencode_rx.sources.trees import trees

if TYPE_CHECKING:
    from opencode_rx.events.prices import Prices

_QUARTER_HOUR = 900_000  # in every time zone, a day begins on a multiple of this


class History:
    """Reports on OpenCode's own database, which is found as `from_history` finds it.

    Each report reads the file anew and blocks meanwhile, so on an event loop use `asyncio.to_thread`.

        for row in History().spend(SpendQuery(by=("model",))):
            print(row.group["model"], row.usage.cost_usd)
    """

    def __init__(self, path: StrPath | None = None, origin: str | None = None) -> None:
        self.path = locate(path)
        self.origin = machine_name() if origin is None else origin

    def changed(self) -> object:
        """Returns a value that differs from an earlier one if OpenCode has written since."""
        files = [os.stat(name) for name in (self.path, f"{self.path}-wal") if os.path.exists(name)]
        return [(file.st_mtime_ns, file.st_size) for file in files if file.st_size]

    def sessions(self) -> list[SessionRow]:
        """Returns all the root sessions, the most recently active first."""
        with self._open() as database, database.reading():
            rows = [self._row(database, tree) for tree in trees(database.sessions()).values()]
        return sorted(rows, key=lambda row: (row.last, row.id), reverse=True)

    def spend(self, query: SpendQuery) -> list[SpendRow]:
        """Returns the sums of the model calls that the query selects, sorted by group."""
        day = _days(query)
        batches = self._played(query) if "subagent" in query.by else self._summed(query, day)
        usages, counts = defaultdict(list), Counter[tuple[str | None, ...]]()
        for root, task_id, batch in batches:
            if query.covers(batch.time):
                facts = {"day": day(batch.time), "model": batch.model, "subagent": task_id}
                facts |= {"project": root.directory, "origin": self.origin, "session": root.id}
                group = tuple([facts[name] for name in query.by])
                usages[group].append(batch.usage)
                counts[group] += batch.count
        return [
            SpendRow(dict(zip(query.by, group, strict=True)), counts[group], Usage.total(usages[group]))
            for group in sorted(usages, key=lambda group: [part or "" for part in group])
        ]

    def _row(self, database: Database, tree: list[Info]) -> SessionRow:
        root, last = tree[0], max(session.updated for session in tree)
        spent = Usage.total([batch.usage for batch in self._batches(database, tree, _any_time)])
        status = _status(database, root)
        return SessionRow(root.id, root.title, root.directory, self.origin, root.created, last, status, spent)

    def _summed(self, query: SpendQuery, day: Period) -> Iterator[tuple[Info, None, Batch]]:
        def day_if_selected(time: int) -> Hashable:
            return query.covers(time) and day(time)

        period = day if query.since is None and query.until is None else day_if_selected
        with self._open() as database, database.reading():
            for tree in trees(database.sessions()).values():
                active = [session for session in tree if session.updated >= (query.since or 0)]
                for batch in self._batches(database, active, period):
                    yield tree[0], None, batch

    def _played(self, query: SpendQuery) -> Iterator[tuple[Info, str | None, Batch]]:
        from opencode_rx.sources.database.played import played_calls

        with self._open() as database:
            with database.reading():
                sessions: dict[str | None, Info] = {session.id: session for session in database.sessions()}
            for call in played_calls(database, query.since or 0):
                if call.root_session_id in sessions:  # else it began after we did
                    batch = Batch(call.time or 0, call.model, 1, call.usage)
                    yield sessions[call.root_session_id], call.subagent_task_id, batch

    def _batches(self, database: Database, sessions: list[Info], period: Period) -> list[Batch]:
        batches = [batch for session in sessions for batch in database.spend(session, period)]
        for batch in batches:
            # A rate can depend on a call's size and time, so each call gets an estimate of its own.
            if not batch.usage.cost_usd and self._prices.estimate(batch.model, batch.usage) is not None:
                cost = sum(
                    self._prices.estimate(batch.model, usage, time) or 0 for time, usage in batch.each()
                )
                batch.usage = evolve(batch.usage, cost_usd=cost, complete=True)
        return batches

    @cached_property
    def _prices(self) -> "Prices":
        from opencode_rx.events.prices import Prices

        return Prices()

    @contextmanager
    def _open(self) -> Iterator[Database]:
        with closing(Database(self.path)) as database:
            yield database
            if database.skipped:
                import logging

                log = logging.getLogger("opencode_rx")
                log.warning("%s Rows skipped in all: %d.", database.skipped[0], len(database.skipped))


def _days(query: SpendQuery) -> Callable[[int], str | None]:
    """Returns `query.day`, with a memory that makes it ten times as fast."""
    day_of_quarter = cache(lambda quarter: query.day(quarter * _QUARTER_HOUR))
    return lambda time: day_of_quarter(time // _QUARTER_HOUR)


def _any_time(time: int) -> None:
    """Tells no two times apart."""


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
