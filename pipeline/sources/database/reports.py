"""Lists the sessions of OpenCode's database and sums their spend, without playing them.

Playing a heavy history takes many seconds, most of it on text and tools. Spend is in the messages alone,
so these reports read only those, with the rules that the mapping uses.
"""

import logging
import os
import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache

from attrs import evolve

from opencode_rx.events.prices import Prices
from opencode_rx.events.rows import SessionRow, SessionStatus, SpendQuery, SpendRow
from opencode_rx.events.types import Event, Result, UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.past import Info
from opencode_rx.protocol.tracker.turn import TRUNCATED
from opencode_rx.sources.database.connection import Database, StrPath, locate
from opencode_rx.sources.database.playback import Playback, ending_frames
from opencode_rx.sources.database.tables import ModelCall
from opencode_rx.sources.trees import trees

_log = logging.getLogger("opencode_rx")
_QUARTER_HOUR = 900_000  # in every time zone, a day begins on a multiple of this

_Batch = tuple[Info, str | None, list[ModelCall]]  # a root session, a subagent's task id, and calls


class History:
    """Reports on OpenCode's own database, which is found as `from_history` finds it.

    Each report reads the file anew and blocks meanwhile, so on an event loop use `asyncio.to_thread`.

        for row in History().spend(SpendQuery(by=("model",))):
            print(row.group["model"], row.usage.cost_usd)
    """

    def __init__(self, path: StrPath | None = None, origin: str | None = None) -> None:
        self.path = locate(path)
        self.origin = platform.node() if origin is None else origin
        self._prices = Prices()

    def changed(self) -> object:
        """Returns a value that differs from an earlier one if OpenCode has written since."""
        files = [os.stat(name) for name in (self.path, f"{self.path}-wal") if os.path.exists(name)]
        return [(file.st_mtime_ns, file.st_size) for file in files if file.st_size]

    def sessions(self) -> list[SessionRow]:
        """Returns all the root sessions, the most recently active first."""
        with self._reading() as database:
            families = list(trees(database.sessions()).values())
            statuses = _statuses(database, [tree[0] for tree in families])
            rows = [self._row(database, tree, statuses[tree[0].id]) for tree in families]
        return sorted(rows, key=lambda row: (row.last, row.id), reverse=True)

    def spend(self, query: SpendQuery) -> list[SpendRow]:
        """Returns the sums of the model calls that the query selects, sorted by group."""
        day = cache(lambda quarter: query.day(quarter * _QUARTER_HOUR))
        sums: dict[tuple[str | None, ...], SpendRow] = {}
        for root, task_id, calls in (
            self._played_calls(query) if "subagent" in query.by else self._calls(query)
        ):
            if query.since is not None or query.until is not None:
                calls = [call for call in calls if query.covers(call[0])]
            by_day_and_model = defaultdict(list)
            for time, model, usage in calls:
                by_day_and_model[day(time // _QUARTER_HOUR), model].append(usage)
            facts = {
                "project": root.directory,
                "origin": self.origin,
                "session": root.id,
                "subagent": task_id,
            }
            for (facts["day"], facts["model"]), usages in by_day_and_model.items():
                group: dict[str, str | None] = {name: facts[name] for name in query.by}
                row, key = SpendRow(group, len(usages), Usage.total(usages)), tuple(group.values())
                if key in sums:
                    row = SpendRow(group, sums[key].calls + row.calls, sums[key].usage + row.usage)
                sums[key] = row
        return [sums[key] for key in sorted(sums, key=lambda key: [part or "" for part in key])]

    def _row(self, database: Database, tree: list[Info], status: SessionStatus) -> SessionRow:
        root, last = tree[0], max(session.updated for session in tree)
        spent = Usage.total([usage for _, _, usage in self._priced(database, tree)])
        return SessionRow(root.id, root.title, root.directory, self.origin, root.created, last, status, spent)

    def _calls(self, query: SpendQuery) -> Iterator[_Batch]:
        with self._reading() as database:
            for tree in trees(database.sessions()).values():
                active = [session for session in tree if session.updated >= (query.since or 0)]
                yield tree[0], None, self._priced(database, active)

    def _priced(self, database: Database, sessions: list[Info]) -> list[ModelCall]:
        calls = [call for session in sessions for call in database.calls(session)]
        for index, (time, model, usage) in enumerate(calls):
            if not usage.cost_usd and (cost := self._prices.estimate(model, usage, time)) is not None:
                calls[index] = time, model, evolve(usage, cost_usd=cost, complete=True)
        return calls

    def _played_calls(self, query: SpendQuery) -> Iterator[_Batch]:
        """Plays the sessions in full, since only a parent's tool call names its subagent's task."""
        with closing(Database(self.path)) as database:
            with database.reading():
                roots = {session.id: session for session in database.sessions()}
            for frames in Playback(database, query.since or 0, None, self.origin, follows=False).changes():
                for event in _events(frames):
                    if isinstance(event, UsageEvent) and event.root_session_id in roots:
                        call = event.time or 0, event.model, event.usage
                        yield roots[event.root_session_id], event.subagent_task_id, [call]

    @contextmanager
    def _reading(self) -> Iterator[Database]:
        with closing(Database(self.path)) as database, database.reading():
            yield database
            if database.skipped:
                _log.warning("%s That makes %d in all.", database.skipped[0], len(database.skipped))


def _statuses(database: Database, roots: list[Info]) -> dict[str | None, SessionStatus]:
    """Says how each session stands. Unless its last turn plainly completed, the mapping decides."""
    statuses: dict[str | None, SessionStatus] = {}
    doubtful = []
    for root in roots:
        start, completed = database.last_step(root) or (None, False)
        statuses[root.id] = "completed" if completed else "idle"
        if start is not None and not completed:
            doubtful.append((evolve(root, parent_id=None), start))
    for root, start in doubtful:
        for event in _events(ending_frames(database, root, start)):
            if isinstance(event, Result):
                unfinished = event.error and event.error.kind == TRUNCATED.kind
                statuses[root.id] = "running" if unfinished else event.status
    return statuses


def _events(frames: Iterable[Frame]) -> list[Event]:
    from reactivex import from_iterable  # slow to import, and most reports need neither

    from opencode_rx.operators.standard import standard

    events: list[Event] = []
    from_iterable(frames).pipe(standard()).subscribe(events.append)
    return events
