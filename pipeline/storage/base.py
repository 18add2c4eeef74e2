"""The store: logs of events, and an index of their sessions and spend. `records.py` has the rest."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, tzinfo
from functools import partial
from typing import TYPE_CHECKING, Self

from opencode_rx.events.rows import (
    SessionPage,
    SessionQuery,
    SessionRow,
    SessionSort,
    SessionStatus,
    SpendGroup,
    SpendQuery,
    SpendRow,
)
from opencode_rx.events.times import Moment, to_millis
from opencode_rx.events.types import Event, UsageEvent
from opencode_rx.storage.backend import Backend
from opencode_rx.storage.checks import (
    check_batch,
    check_count,
    check_marks,
    check_name,
    check_ttl,
    lines_of,
)
from opencode_rx.storage.index.sessions import find_sessions, session_page
from opencode_rx.storage.index.spend import all_calls, spend_rows
from opencode_rx.storage.prune import Pruned, prune, pruned_before
from opencode_rx.storage.reading import LogReader
from opencode_rx.storage.records import RecordsAndSums
from opencode_rx.storage.types import PAGE, Append, Entry, Head

if TYPE_CHECKING:
    from reactivex import Observable


class Store(RecordsAndSums):
    """Keeps logs of events for any number of readers, and the small shared state that services need.

    Get one from `stores.open`, and use it with `async with`, on one event loop. Every write is atomic, and is
    applied once however often it is retried inside. A write that is cancelled, or that raises a plain
    `StoreError`, may or may not have been applied. Names are any text of up to 4,096 characters.

    Example:
        async with stores.open("sqlite:///events.db") as store:
            await store.append("team", events)
            async for entry in store.follow("team"):
                print(entry.seq, entry.event)
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._reader = LogReader(backend)

    @property
    def shared(self) -> bool:
        """Whether other processes can open the same store."""
        return self.backend.shared

    async def __aenter__(self) -> Self:
        try:
            await self.backend.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Lets go of files and connections. Those who still wait on the store get a `StoreError`."""
        try:
            await self.backend.close()
        finally:
            self.backend.notifier.close()

    # Logs

    async def append(
        self,
        stream: str,
        events: Iterable[Event],
        *,
        batch: tuple[str, int] | None = None,
        fence: int | None = None,
        marks: Mapping[str, tuple[str, str]] | None = None,
        end: bool = False,
        keep: int | None = None,
        ttl: float | None = None,
    ) -> int:
        """Adds all of `events` or none, numbered from 1 with no gap, and returns the last number.

        Args:
            batch: A writer's name and a rising number, for a caller that retries. A number no higher than
                that writer's last adds nothing, and returns what the writer's latest append did.
            fence: Raises `ConflictError` if the stream has seen a higher fence. To take a stream over,
                append no events with the version of your lease as the fence, and only then read it.
            marks: Notes that are kept with the stream, as `{key: (expected, new)}`, where "" means absent.
                Raises `MarksError` unless each is as expected. So several writers can store a fact once.
            end: Ends the stream. Followers finish, and more events raise `ConflictError`.
            keep: Drops all but that many of the newest events.
            ttl: Deletes the stream in that many seconds, unless another append comes first.
        """
        check_name(stream)
        check_count("fence", fence)
        check_count("keep", keep)
        check_ttl(ttl)
        if batch is not None:
            check_batch(batch)
        marks = dict(marks) if marks else {}
        if marks:
            check_marks(marks)
        events = list(events)
        append = Append(stream, events, lines_of(events), batch, fence, marks, bool(end), keep, ttl)
        return await self.backend.append(append)

    async def head(self, stream: str) -> Head:
        """Returns where the stream stands. Its state is `new` if nothing was ever appended."""
        check_name(stream)
        return (await self.backend.read(stream, 0, 0)).head

    async def marks(self, stream: str, keys: Iterable[str]) -> dict[str, str]:
        """Returns those of the stream's marks that exist. A mark goes some time after its events do."""
        check_name(stream)
        wanted = dict.fromkeys(keys, ("", ""))
        check_marks(wanted)
        return await self.backend.marks(stream, list(wanted))

    async def read(self, stream: str, after: int | None = None) -> AsyncGenerator[Entry, None]:
        """Yields the entries after the cursor, up to the last one there was when reading began.

        None starts at the oldest that is kept. A number is exact: if the next event is gone, or the
        stream never got that far, it raises `CursorError`.
        """
        async with aclosing(self.pages(stream, after)) as pages:
            async for page in pages:
                for entry in page:
                    yield entry

    async def follow(self, stream: str, after: int | None = None) -> AsyncGenerator[Entry, None]:
        """Like `read`, and then waits for more until the stream ends or is deleted. It need not exist yet."""
        async with aclosing(self.pages(stream, after, follow=True)) as pages:
            async for page in pages:
                for entry in page:
                    yield entry

    def pages(
        self, stream: str, after: int | None = None, *, follow: bool = False
    ) -> AsyncGenerator[list[Entry], None]:
        """Like `read` or `follow`, a list at a time. Followers share the lists, so do not change them.

        A list has at most 1,000 entries, and ends with the event that takes it to 4 MiB.
        """
        check_name(stream)
        check_count("after", after)
        return self._reader.follow(stream, after) if follow else self._reader.read(stream, after)

    def observe(self, stream: str, after: int | None = None, *, follow: bool = True) -> "Observable[Event]":
        """Returns the events of `follow` as a cold observable, which keeps its consumer's pace."""
        from opencode_rx.rx.bridge import observe

        async def events() -> AsyncGenerator[list[Event], None]:
            async with aclosing(self.pages(stream, after, follow=follow)) as pages:
                async for page in pages:
                    yield [entry.event for entry in page]

        return observe(events, waits=True)

    async def streams(
        self, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> dict[str, Head]:
        """Returns the heads of the open and ended streams whose names begin with `prefix`, in order of name.

        For a page of them, give a `limit`, and the last name of the page before as `after`.
        """
        check_name(prefix)
        check_name("" if after is None else after)
        check_count("limit", limit)
        heads: dict[str, Head] = {}
        while limit is None or len(heads) < limit:
            size = PAGE if limit is None else min(PAGE, limit - len(heads))
            found = await self.backend.streams(prefix, after, size)
            heads.update(found)
            if len(found) < size:
                break
            after = next(reversed(found))
        return heads

    async def delete_stream(self, stream: str) -> None:
        """Drops the stream's events, and the sessions that are in no other stream. Their spend stays.

        Its head is kept for a week. If the name is used again in that time, the numbers go on.
        """
        check_name(stream)
        await self.backend.trim(stream, None)

    async def prune(self, before: Moment) -> Pruned:
        """Removes the events, sessions and spend from before a time, and frees their space.

        Each stream loses its events up to the first one that is not old, and is deleted if none is left.

        Example:
            await store.prune(timedelta(days=90))
        """
        return await prune(self.backend, to_millis(before))

    async def pruned_before(self) -> int | None:
        """Returns the latest time that events were pruned up to, in milliseconds, or None."""
        return await self.backend.read_index(pruned_before)

    async def upgrade(self) -> None:
        """Brings a store of an earlier format up to date. The first append does so by itself.

        Call it again if the earlier release has written since, to add that to the sessions and the spend.
        """
        await self.backend.upgrade()

    # Sessions and spend. A time is a datetime, a date, a timedelta before now, or milliseconds since 1970.

    async def sessions(
        self,
        *,
        sort: SessionSort = "last",
        descending: bool = True,
        status: SessionStatus | None = None,
        project: str | None = None,
        origin: str | None = None,
        search: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int = 50,
        after: str | None = None,
    ) -> SessionPage:
        """Returns a page of the root sessions in all streams. `SessionQuery` explains the arguments.

        Example:
            page = await store.sessions(status="waiting")
            more = await store.sessions(status="waiting", after=page.next) if page.next else None
        """
        query = SessionQuery(
            sort=sort,
            descending=descending,
            status=status,
            project=project,
            origin=origin,
            search=search,
            since=_millis(since),
            until=_millis(until),
            limit=limit,
            after=after,
        )
        return await self.backend.read_index(partial(session_page, query))

    async def session(self, session_id: str) -> SessionRow | None:
        """Returns one root session, or None if the store does not have it."""
        check_name(session_id)
        found = await self.backend.read_index(partial(find_sessions, [session_id]))
        return found[0].row() if found and found[0].listed else None

    async def spend(
        self,
        by: SpendGroup | Iterable[SpendGroup] = ("day",),
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        zone: tzinfo | None = None,
    ) -> list[SpendRow]:
        """Returns what the model calls cost, a row for each group. `SpendQuery` explains the arguments.

        Each call counts once, however many streams have it, and still counts when they are deleted.
        A date as `since` or `until` is the start of that day in `zone`.

        Example:
            for row in await store.spend(["day", "model"], since=timedelta(days=7)):
                print(row.group, row.usage.cost_usd)
        """
        query = SpendQuery(by=by, since=_millis(since, zone), until=_millis(until, zone), zone=zone)
        return await self.backend.read_index(partial(spend_rows, query))

    async def usage(self) -> list[UsageEvent]:
        """Returns the `usage` event of every model call, once, in order of time. `spend` sums them faster."""
        return await self.backend.read_index(all_calls)


def _millis(moment: Moment | None, zone: tzinfo | None = UTC) -> int | None:
    """Returns a time in milliseconds. A date begins at midnight in `zone`, where None is this machine's."""
    if type(moment) is date and MINYEAR < moment.year < MAXYEAR and isinstance(zone, tzinfo | None):
        moment = datetime.combine(moment, time(), zone)
    return None if moment is None else to_millis(moment)
