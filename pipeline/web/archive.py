"""Where the page's overview gets its sessions and spend: from a store, or from OpenCode's own database."""

import asyncio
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

        A cursor is a checksum of the names of the logs so far, and a place in the last of them. An index
        would point into another log once an earlier one is deleted.
        """
        logs = await self._logs(session)
        if not logs:
            return Excerpt([], "", more=False)
        checksums = list(accumulate(logs, lambda so_far, log: crc32(log[0].encode(), so_far), initial=0))[1:]
        checksum, place = _numbers(after) if after else (checksums[0], 0)
        if checksum not in checksums:
            raise CursorError("The session's logs have changed.")
        index = checksums.index(checksum)
        events: list[Event] = []
        budget = EXCERPT
        while True:
            stream, start = logs[index]
            oldest = (await self._store.head(stream)).first
            place = max(place, start, oldest - 1)  # retention may have taken the beginning
            async with aclosing(self._store.pages(stream, place)) as pages:
                async for page in pages:
                    events += [event for _, event in page if event.root_session_id == session.id]
                    place = page[-1].seq
                    budget -= len(page)
                    if budget <= 0:
                        return Excerpt(events, f"{checksums[index]}.{place}", more=True)
            if index == len(logs) - 1:
                return Excerpt(events, f"{checksums[index]}.{place}", more=False)
            index, place = index + 1, 0

    async def _logs(self, session: SessionRow) -> list[tuple[str, int]]:
        """Returns the logs to read. A stream named after the session is a collector's, and repeats the rest.

        The rest are read before it only if the collector began later than the session.
        """
        own = [log for log in session.logs if log[0] == session.id]
        others = [log for log in session.logs if log[0] != session.id]
        if own and others:
            async with aclosing(self._store.pages(session.id)) as pages:
                first_page = await anext(pages, None)
            if first_page and any(event.time == session.started for _, event in first_page):
                return own
        return others + own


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
        count, checksum = _numbers(after) if after else (0, _checksum(()))
        if count > len(events) or checksum != _checksum(events[:count]):
            raise CursorError("The session's earlier events have changed.")
        end = min(count + EXCERPT, len(events))
        return Excerpt(events[count:end], f"{end}.{_checksum(events[:end])}", more=end < len(events))

    async def _play(self, session: SessionRow) -> list[Event]:
        if self._played and self._played[0] == session and session.status not in ("running", "waiting"):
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


def _numbers(cursor: str) -> tuple[int, int]:
    first, _, second = cursor.partition(".")
    if not all(each.isascii() and each.isdigit() and len(each) < 16 for each in (first, second)):
        raise CursorError("That is no cursor of ours.")
    return int(first), int(second)


def _checksum(events: Sequence[Event]) -> int:
    names = "\n".join(f"{event.type} {event.identity}" for event in events)
    return int.from_bytes(sha256(names.encode()).digest()[:6])
