"""`collect`: reads each source in a `Shift`, and starts a new one from the bookmark when that fails."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from attrs import frozen

from opencode_rx.client.live.cursors import Position
from opencode_rx.collector.bookmarks import Bookmark, position_in_log, reaching_back, starting_point
from opencode_rx.collector.recorder import Recorder, without_checkpoints
from opencode_rx.collector.service import find_service
from opencode_rx.collector.shift import Shift
from opencode_rx.collector.sources import (
    DatabaseSource,
    FeedSource,
    NoSuchSessionError,
    ServerSource,
    ServiceSource,
    TerminalSource,
    local_key,
)
from opencode_rx.errors import (
    ConflictError,
    Error,
    OptionError,
    ServerError,
    SinkError,
    SlowConsumerError,
    StoreError,
)
from opencode_rx.events.times import Moment, to_millis
from opencode_rx.rx.retry import backoff
from opencode_rx.rx.shutdown import before_sigterm
from opencode_rx.sinks.base import Sink
from opencode_rx.sinks.log import Log
from opencode_rx.storage.base import Store

Tell = Callable[[str], None]

_log = logging.getLogger("opencode_rx")
_STEADY = 60.0  # seconds after which a shift counts as a success, so that its failure is news again


async def collect(
    store: Store | None,
    *urls: str,
    password: str | None = None,
    directory: str | None = None,
    session: str | None = None,
    since: Moment | None = None,
    once: bool = False,
    origin: str | None = None,
    stream: str | None = None,
    redact: bool = True,
    also: Sink | None = None,
    on_news: Callable[[str], object] | None = None,
) -> None:
    """Keeps `store` up to date with the servers at `urls` or, with none, with this machine's OpenCode.

    It resumes where the last collector stopped, and stores each fact once, however many collectors run.
    A server or a store that fails is reported and tried again, and holds up no other server.

    `since` brings in the past. With `once` it returns when it has caught up, and raises what it could not
    read. `origin` names the events' source in place of its URL. `stream` is as for `sinks.Log`.
    `also` is a sink that gets the events too, but may get a turn again after a failure. `on_news` gets
    a line for a person about each connection, failure and long import; by default these are logged.

    Example:
        async with stores.open("sqlite:///events.db") as store:
            await oc.collect(store, "http://127.0.0.1:4096", since=timedelta(days=30))
    """
    if directory and not urls:
        raise OptionError("Only a server can be followed in one directory. Give its URL too.")
    servers = {each.key: each for each in (ServerSource(url, password, directory, session) for url in urls)}

    collector = Collector(
        store=store,
        stream=stream,
        directory=directory,
        session=session,
        since=None if since is None else to_millis(since),
        once=once,
        origin=origin,
        redact=redact,
        also=_SharedSink(also) if also else None,
        on_news=on_news,
        patient=bool(store) or len(servers) > 1,
    )
    with before_sigterm():
        try:
            await collector.follow_all(list(servers.values()) or [None])
        finally:
            if also:
                await also.close()


@frozen(kw_only=True)
class Collector:
    """What `collect` was asked to do, with the steps of doing it."""

    store: Store | None
    stream: str | None = None
    directory: str | None = None
    session: str | None = None
    since: int | None
    once: bool
    origin: str | None
    redact: bool
    also: Sink | None = None
    on_news: Callable[[str], object] | None
    patient: bool = True  # waits for a server that was never there; a lone URL to look at may be a typo

    def __attrs_post_init__(self) -> None:
        if self.origin is not None and not self.origin.strip():
            raise OptionError("An origin is a name, such as a machine's or a person's. It cannot be empty.")

    async def follow_all(self, servers: Sequence[ServerSource | None]) -> None:
        """Waits for every source. One server's error stops no other, and any other error stops them all."""
        tasks = [asyncio.create_task(self._follow(server, {})) for server in servers]
        errors: list[Exception] = []
        try:
            for next_done in asyncio.as_completed(tasks):
                try:
                    await next_done
                except (ServerError, NoSuchSessionError) as error:
                    errors.append(error)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        if len(errors) < len(tasks):  # then some server has the session, and the others need not
            errors = [error for error in errors if not isinstance(error, NoSuchSessionError)]
        for other in errors[:-1]:
            self.tell(str(other), logging.WARNING)
        if errors:
            raise errors[-1]

    async def _follow(self, given: FeedSource | None, bookmarks: dict[str, Bookmark]) -> None:
        """Works one shift after another on a source or, with None, on this machine's OpenCode."""
        clock = asyncio.get_running_loop().time
        pauses = backoff(0.25, 5)
        started = to_millis(timedelta())
        reported: set[str] = set()  # the failures since the last steady shift
        told: set[str] = set()  # the news since the last new failure, which another attempt would only repeat

        def tell(news: str) -> None:
            if news not in told:
                told.add(news)
                self.tell(news)

        while True:
            source, began = given or self._local(), clock()
            try:
                async with self._terminals_beside(source, bookmarks):
                    start = await self.start(source, bookmarks, tell, due=started if reported else None)
                    await self.shift(source, start, bookmarks[source.key], tell)
            except NoSuchSessionError:
                if given:
                    raise
                given = DatabaseSource(self.session, follow=True)  # the service has no session of 1.x
            except (ServerError, StoreError, SinkError) as error:
                has_worked = any(bookmark.position for bookmark in bookmarks.values())
                if self.once or not _may_pass(error) or not (self.patient or has_worked):
                    raise
                if clock() - began > _STEADY:
                    pauses, reported = backoff(0.25, 5), set()
                if str(error) not in reported:
                    reported.add(str(error))
                    told.clear()
                    self.tell(f"{error} Trying again until it works.", logging.WARNING)
            else:
                return
            await asyncio.sleep(next(pauses))

    def _local(self) -> FeedSource:
        """Prefers the background service, whose stream has asks and each token, unless we only catch up."""
        service = None if self.once else find_service()
        if service:
            return ServiceSource(service, self.session)
        return DatabaseSource(self.session, follow=not self.once)

    @asynccontextmanager
    async def _terminals_beside(
        self, source: FeedSource, bookmarks: dict[str, Bookmark]
    ) -> AsyncIterator[None]:
        """While the background service is followed, also follows the 1.x terminals, which go around it."""

        async def follow() -> None:
            try:
                await self._follow(TerminalSource(self.session), bookmarks)
            except OptionError:
                pass  # the one session to follow is not of 1.x
            except Error as error:
                self.tell(f"{error} Terminals of 1.x are not followed.", logging.WARNING)

        if not isinstance(source, ServiceSource):
            yield
            return
        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def start(
        self, source: FeedSource, bookmarks: dict[str, Bookmark], tell: Tell, due: int | None = None
    ) -> Position | None:
        """Says where a shift begins. After a failure, `due` is when the first should have begun."""
        bookmark = bookmarks.setdefault(source.key, self.bookmark(source))
        saved = await bookmark.load()
        if saved is None:
            saved = await self._first_position(source, bookmarks)
            if due is not None:  # the turns since then are owed, even if this process is killed meanwhile
                saved = reaching_back(saved, due)
                await bookmark.save(saved)
        start = starting_point(saved, self.since)
        pruned = await self.store.pruned_before() if self.store and start is not saved else None
        if pruned is not None and start and start.since < pruned:
            tell("The store has been pruned, and what is older than that will not be brought in.")
        return start

    async def shift(self, source: FeedSource, start: Position | None, bookmark: Bookmark, tell: Tell) -> None:
        """Works one shift."""
        log = pruned = None
        if self.store:
            pruned = await self.store.pruned_before()
            # Unmerged, so that `tail` gives back the deltas as they came.
            log = Log(self.store, self.stream, merge=False) if self.stream else Log(self.store, merge=False)
        # Where no other sink shows the events, an outage would go unnoticed.
        recorder = Recorder(
            log, bookmark, pruned, warn=None if self.also else partial(self.tell, level=logging.WARNING)
        )
        async with source.open(start) as feed:
            shift = Shift(feed, recorder, tell, once=self.once)
            origin = self.origin or (source.origin if isinstance(source, ServiceSource) else None)
            await shift.work(self.also, origin, redacting=self.redact)

    def bookmark(self, source: FeedSource, key: str | None = None) -> Bookmark:
        """Returns the bookmark of a source, or of its like with `key`. A local one's has the host's name.

        Every machine has a 127.0.0.1, and one person's machines may well share an origin.
        """
        is_local = not isinstance(source, ServerSource) or source.is_local
        host = socket.gethostname() if is_local else ""
        scope = f"{self.stream or ''}/{self.directory or ''}/{self.session or ''}"
        return Bookmark(self.store, f"{self.origin or ''}@{host}/{key or source.key}/{scope}")

    async def _first_position(self, source: FeedSource, bookmarks: dict[str, Bookmark]) -> Position | None:
        """Finds a start for a source that has no bookmark, if its sessions were collected another way."""
        if isinstance(source, ServiceSource | DatabaseSource):
            for kind in ("database", "service"):
                key = local_key(kind)
                other = await (bookmarks.get(key) or self.bookmark(source, key)).load()
                if other:
                    # The service's bookmark says nothing of the turns that went around the service.
                    since = other.began if kind == "service" else other.since
                    return Position(since, since, other.open)
            if not self.origin:
                return None
        if self.store and not self.session:
            return await position_in_log(self.store, self.stream, self.origin or source.origin)
        return None

    def tell(self, news: str, level: int = logging.INFO) -> None:
        """Gives a line of news to `on_news`, or else to the log."""
        if self.on_news:
            self.on_news(news)
        else:
            _log.log(level, "%s", news)


def _may_pass(error: Exception) -> bool:
    """Tells whether starting again can help. It can if a sink fell behind, but not if one failed."""
    if isinstance(error, SinkError):
        return all(isinstance(cause, SlowConsumerError) for _, cause in error.failures)
    return not isinstance(error, ConflictError)


class _SharedSink:
    """Lets the shifts of all sources write to one sink, in turn. The collector closes it at the end."""

    def __init__(self, sink: Sink) -> None:
        self.__name__ = type(sink).__name__  # for the message of a `SinkError`
        self._sink = sink
        self._lock = asyncio.Lock()

    async def write(self, items: Sequence[Any]) -> None:
        events = without_checkpoints(items)
        if events:
            async with self._lock:
                await self._sink.write(events)

    async def close(self) -> None:
        pass
