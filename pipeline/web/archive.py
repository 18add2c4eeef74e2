"""Where the page's overview gets its sessions and spend: from a store, or from OpenCode's own database."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import aclosing
from functools import partial
from hashlib import sha256
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import reactivex
from attrs import asdict

from opencode_rx.errors import CursorError
from opencode_rx.events.rows import SessionPage, SessionQuery, SessionRow, SpendQuery, SpendRow
from opencode_rx.events.types import Event
from opencode_rx.operators import redact, standard
from opencode_rx.rx.bridge import iterate
from opencode_rx.sources.database.reports import History
from opencode_rx.sources.history import from_history
from opencode_rx.storage.base import Store

T = TypeVar("T")

EXCERPT = 5000  # events; an excerpt ends once it has looked at this many
_NEAR_END = 20  # events; a title or its spend can follow the last result
_UNDER_WAY = ("running", "waiting")


class Excerpt(NamedTuple):
    """Some of a session's events, the cursor to read after next, and whether more are there already."""

    events: Sequence[Event]
    next: str
    more: bool


class Archive(ABC):
    """A record of sessions that can be listed, summed and read."""

    @abstractmethod
    async def sessions(self, query: SessionQuery) -> SessionPage:
        """Returns a page of the root sessions."""

    @abstractmethod
    async def session(self, id: str) -> SessionRow | None:
        """Returns one root session, if there is such a one."""

    @abstractmethod
    async def spend(self, query: SpendQuery) -> list[SpendRow]:
        """Returns the spend of a period, in groups."""

    @abstractmethod
    async def events(self, session: SessionRow, after: str | None) -> Excerpt:
        """Returns the session's events after a cursor. `CursorError` tells the reader to start over."""


class StoreArchive(Archive):
    """The sessions whose events were appended to a store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def sessions(self, query: SessionQuery) -> SessionPage:
        return await self._store.sessions(**asdict(query, recurse=False))

    async def session(self, id: str) -> SessionRow | None:
        return await self._store.session(id)

    async def spend(self, query: SpendQuery) -> list[SpendRow]:
        return await self._store.spend(**asdict(query, recurse=False))

    async def events(self, session: SessionRow, after: str | None) -> Excerpt:
        """Reads the session's logs one after another.

        A cursor has three numbers. The first is a checksum of the names of the logs so far, because an index
        would point into another log once an earlier one is deleted. The second is a place in the last of
        them. The third is the session's last activity, which shows when an earlier log has grown.
        """
        logs = await self._logs(session)
        if not logs:
            return Excerpt([], "", more=False)
        checksums = list(accumulate(logs, lambda so_far, log: crc32(log[0].encode(), so_far), initial=0))[1:]
        last = max(session.last or 0, 0)
        checksum, place, seen = _numbers(after, 3) if after else (checksums[0], 0, last)
        if checksum not in checksums:
            raise CursorError("The session's logs have changed.")
        events: list[Event] = []
        budget = EXCERPT
        for index in range(checksums.index(checksum), len(logs)):
            stream, start = logs[index]
            if checksums[index] != checksum:
                place = 0
            oldest = (await self._store.head(stream)).first
            place = max(place, start, oldest - 1)  # retention may have taken the beginning
            async with aclosing(self._store.pages(stream, place)) as pages:
                async for page in pages:
                    events += [event for _, event in page if event.root_session_id == session.id]
                    place = page[-1].seq
                    budget -= len(page)
                    if budget <= 0:
                        break
            if budget <= 0:
                break
        more = budget <= 0
        seen = max([seen, *(event.time or 0 for event in events)])
        if not more and len(logs) > 1 and seen < last:
            raise CursorError("The session has gone on in a log that was read before.")
        return Excerpt(events, f"{checksums[index]}.{place}.{seen}", more)

    async def _logs(self, session: SessionRow) -> list[tuple[str, int]]:
        """Returns the logs to read, the one that is named after the session last.

        If that one has the whole session, as a collector's does, the others only repeat it and are left out.
        """
        own = [log for log in session.logs if log[0] == session.id]
        others = [log for log in session.logs if log[0] != session.id]
        if own and others and await self._has_both_ends(session):
            return own
        return others + own

    async def _has_both_ends(self, session: SessionRow) -> bool:
        """Says whether the session's own stream reaches from its start to its end, if it has ended."""
        head = await self._store.head(session.id)
        if not await self._has_time(session.id, head.first - 1, session.started):
            return False
        if session.status in _UNDER_WAY:  # a collector is always a moment behind
            return True
        return await self._has_time(session.id, max(head.first - 1, head.last - _NEAR_END), session.last)

    async def _has_time(self, stream: str, after: int, time: int | None) -> bool:
        """Says whether the page of the stream that follows `after` has an event of that time."""
        async with aclosing(self._store.pages(stream, after)) as pages:
            page = await anext(pages, None)
        return any(event.time == time for _, event in page or ())


class HistoryArchive(Archive):
    """The sessions in OpenCode's own database. What was read is kept until OpenCode writes again."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._version: object = None
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}
        self._played: tuple[SessionRow, list[Event]] | None = None  # the session that was read last

    async def sessions(self, query: SessionQuery) -> SessionPage:
        return query.page(await self._read("sessions", self._history.sessions))

    async def session(self, id: str) -> SessionRow | None:
        rows = await self._read("sessions", self._history.sessions)
        return next((row for row in rows if row.id == id), None)

    async def spend(self, query: SpendQuery) -> list[SpendRow]:
        return await self._read(query, partial(self._history.spend, query))

    async def events(self, session: SessionRow, after: str | None) -> Excerpt:
        """Plays the session again. A cursor is a count of events, and a checksum of which ones they were.

        The checksum is needed because the database has no order of events: a call that ends later can take
        its place before events that the reader already has.
        """
        events = await self._play(session)
        count, checksum = _numbers(after, 2) if after else (0, _checksum(()))
        if count > len(events) or checksum != _checksum(events[:count]):
            raise CursorError("The session's earlier events have changed.")
        end = min(count + EXCERPT, len(events))
        return Excerpt(events[count:end], f"{end}.{_checksum(events[:end])}", more=end < len(events))

    async def _play(self, session: SessionRow) -> list[Event]:
        if self._played and self._played[0] == session and session.status not in _UNDER_WAY:
            return self._played[1]
        frames = [frame async for frame in iterate(from_history(self._history.path, session=session.id))]
        # This source never completes, because that would fail a turn that is still under way as truncated.
        source = reactivex.concat(reactivex.from_iterable(frames), reactivex.never())
        events: list[Event] = []
        source.pipe(standard(), redact()).subscribe(events.append).dispose()
        self._played = session, events
        return events

    async def _read(self, question: Hashable, read: Callable[[], T]) -> T:
        """Runs `read` in a thread, once for all who ask the same question of the same database."""
        version = await asyncio.to_thread(self._history.changed)
        if version != self._version or len(self._answers) > 32:
            self._version, self._answers = version, {}
        if question not in self._answers:
            self._answers[question] = asyncio.ensure_future(asyncio.to_thread(read))
        try:
            answer: T = await asyncio.shield(self._answers[question])
        except Exception:
            self._answers.pop(question, None)
            raise
        return answer


def _numbers(cursor: str, count: int) -> list[int]:
    if not re.fullmatch(r"\.".join(["[0-9]{1,19}"] * count), cursor):
        raise CursorError("That is no cursor of ours.")
    return [int(each) for each in cursor.split(".")]


def _checksum(events: Sequence[Event]) -> int:
    names = "\n".join(f"{event.type} {event.identity}" for event in events)
    return int.from_bytes(sha256(names.encode()).digest()[:6])
