"""Appending to the logs in SQL. Appends that arrive together share their statements."""

from collections.abc import Sequence
from itertools import count
from sqlite3 import Connection
from typing import Any

from opencode_rx.errors import ConflictError
from opencode_rx.events.types import UnknownEvent
from opencode_rx.storage.index.update import Facts, index_events
from opencode_rx.storage.types import Append, Head, Page, milliseconds, now
from opencode_rx.stores.sqlite import marks, retention
from opencode_rx.stores.sqlite.changes import announce
from opencode_rx.stores.sqlite.logs import StreamRow, stream_rows
from opencode_rx.stores.sqlite.statements import with_rows
from opencode_rx.stores.sqlite.table import SQLiteTable, run_now

# The page that an append added, or a number if it was a repeat, or why it was refused.
Outcome = Page | int | ConflictError


def append_all(appends: Sequence[Append], db: Connection) -> tuple[list[Outcome], range]:
    """Carries out the appends in order, inside a transaction.

    Returns the outcome of each, and the numbers of the changes that announce them.
    """
    moment = now()
    retention.sweep(moment, db)
    pending = _Pending(db, appends, moment)
    outcomes: list[Outcome] = []
    for append in appends:
        try:
            outcomes.append(pending.add(append))
        except ConflictError as refusal:
            outcomes.append(refusal)
    return outcomes, pending.write()


class _Pending:
    """The rows that some appends will write."""

    def __init__(self, db: Connection, appends: Sequence[Append], moment: int) -> None:
        self._db, self._now = db, moment
        self._streams = streams = stream_rows({append.stream for append in appends}, db, moment)
        marking = [append for append in appends if append.marks and append.stream in streams]
        self._marks = marks.find(db, [(streams[append.stream].id, append.marks) for append in marking])
        self._ids = count(db.execute("SELECT coalesce(max(id), 0) + 1 FROM streams").fetchone()[0])
        self._heads: dict[str, tuple[Any, ...]] = {}
        self._events: list[tuple[Any, ...]] = []
        self._facts: list[Facts] = []
        self._new_marks: list[marks.NewMarks] = []
        self._trimmed: dict[int, int] = {}

    def add(self, append: Append) -> Page | int:
        db, name = self._db, append.stream
        row = self._streams.get(name) or StreamRow(next(self._ids), Head(), 0)
        stream_id, before = row.id, row.head
        if append.batch:
            query = "SELECT last_seq FROM writers WHERE stream = ? AND writer = ? AND batch >= ?"
            repeat = db.execute(query, [stream_id, *append.batch]).fetchone()
            if repeat:
                return int(repeat[0])
        head = append.advance(before, row.fence, self._marks.get(stream_id, {}))
        fence = max(row.fence, append.fence or 0)
        expires_at = None if append.ttl is None else self._now + milliseconds(append.ttl)
        self._streams[name] = StreamRow(stream_id, head, fence)
        self._heads[name] = stream_id, name, head.state, head.first, head.last, fence, expires_at
        self._add_events(stream_id, before.last, append)
        if append.batch:
            db.execute("REPLACE INTO writers VALUES (?, ?, ?, ?)", [stream_id, *append.batch, head.last])
        if head.first > before.first:
            self._trimmed[stream_id] = head.first
            if append.drops_marks(before, head):
                marks.drop_old(db, stream_id, head.first)
        if append.marks:
            changed = append.changed_marks()
            self._marks[stream_id] |= changed
            self._new_marks.append(marks.NewMarks(stream_id, head.last, changed))
        return Page(head, append.lines)

    def _add_events(self, stream_id: int, after: int, append: Append) -> None:
        for seq, event, line in zip(count(after + 1), append.events, append.lines):
            scope = event.scope
            kind = event.name if type(event) is UnknownEvent else event.type
            session, root, task = scope.session_id, scope.root_session_id, scope.subagent_task_id
            self._events.append((stream_id, seq, kind, session, root, task, event.time, line.decode()))
        self._facts.append(Facts.of(append.stream, after, append.events))

    def write(self) -> range:
        db = self._db
        with_rows(db, "REPLACE INTO streams VALUES {}", list(self._heads.values()))
        # With `OR FAIL`, SQLite keeps no journal for the statement. The transaction's is enough.
        with_rows(db, "INSERT OR FAIL INTO events VALUES {}", self._events)
        marks.write(db, self._new_marks)
        for stream_id, first in self._trimmed.items():
            db.execute("DELETE FROM events WHERE stream = ? AND seq < ?", [stream_id, first])
        run_now(index_events(SQLiteTable(db), self._facts))
        latest = announce(db, [f"s:{name}" for name in self._heads])
        return range(latest + 1 - len(self._heads), latest + 1)
