"""What a collector reads: a running server, or OpenCode's database on this machine."""

import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta
from functools import partial

import reactivex as rx
from attrs import evolve
from reactivex import Observable, operators as rx_op

from opencode_rx.client.live.cursors import Position
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.client.run.project import Project, open_project
from opencode_rx.collector.service import BackgroundService, find_service
from opencode_rx.errors import OptionError, ServerError
from opencode_rx.events.times import to_millis
from opencode_rx.protocol.frames import Frame
from opencode_rx.sources.database.connection import locate
from opencode_rx.sources.database.playback import CaughtUp
from opencode_rx.sources.history import from_share, from_terminals
from opencode_rx.sources.http import credentials
from opencode_rx.sources.trees import WHOLE, Share

Reader = Callable[..., Observable[Frame]]  # takes `since`, `follow`, `session` and `progress`


class NoSuchSessionError(OptionError):
    """The one session to follow is not on this server, though it may be on another."""


class Feed(ABC):
    """A source that is open."""

    description: str
    frames: Observable[Frame]
    secrets: list[str]  # what it took to open the source

    @abstractmethod
    def position(self) -> Position | None:
        """Says where to resume after the frames so far, once that is known."""

    @abstractmethod
    def progress(self) -> tuple[int, int] | None:
        """Gives the sessions read and the sessions to read, or None once the past has all been given."""

    async def will_end(self, sessions: set[str]) -> bool:
        """Tells whether any of these sessions is over, and only has yet to be given its ending."""
        return False

    def check(self) -> None:  # noqa: B027
        """Raises if the feed has a hole that only starting again can fill."""


class FeedSource(ABC):
    """Something to read again and again. `key` names it in the store, the same way after a restart."""

    key: str
    origin: str  # of its events

    @abstractmethod
    def open(self, start: Position | None) -> AbstractAsyncContextManager[Feed]:
        """Opens the source at `start`, or else at the turns now running."""


def local_key(kind: str) -> str:
    """Names a source on this machine. Each user, and each data folder, has a history of its own."""
    return f"{kind}:{locate()}"


class ServerSource(FeedSource):
    """All the projects of the server at `url`, or only one `directory` or `session` of it."""

    def __init__(self, url: str, password: str | None, directory: str | None, session: str | None) -> None:
        address, _ = credentials(url, password)
        self.origin = self.key = str(address.with_query(None)).rstrip("/")
        self.is_local = address.host in ("localhost", "::1") or (address.host or "").startswith("127.")
        self._url = url
        self._password = password
        self._directory = directory
        self._session = session

    @asynccontextmanager
    async def open(self, start: Position | None) -> AsyncIterator[Feed]:
        everywhere = not (self._directory or self._session)
        async with open_project(self._url, self._password, self._directory, everywhere=everywhere) as project:
            if self._directory and await project.client.catalog.lacks_directory():
                raise OptionError(f"OpenCode at {project.url} cannot open the directory {self._directory}.")
            home = await self._home(project)
            if start and not self._session:
                start = await _not_ahead_of(home, start)
            yield self._feed(home, start)

    def _feed(self, project: Project, start: Position | None) -> Feed:
        return _ServerFeed(project, self._session, start)

    async def _home(self, project: Project) -> Project:
        if not self._session:
            return project
        info = await project.client.info(self._session)
        if info is None:
            raise NoSuchSessionError(f"There is no session {self._session} at {project.url}.")
        return await project.covering(info.directory)


async def _not_ahead_of(project: Project, start: Position) -> Position:
    """Moves a start back to just after the server's last activity, in case our clock is ahead of its own."""
    latest = await project.client.changed(None)
    end = max((info.updated + 1 for info in latest), default=0)
    return evolve(start, since=min(start.since, end))


class _ServerFeed(Feed):
    def __init__(self, project: Project, session: str | None, start: Position | None) -> None:
        self._client = project.client
        self._subscription = Subscription(project.connection, project.client, session, start)
        self.description = f"OpenCode {project.client.version} at {project.url}"
        self.frames = self._subscription.frames()
        self.secrets = project.projects.secrets

    def position(self) -> Position | None:
        return self._subscription.cursors.position()

    def progress(self) -> tuple[int, int] | None:
        return None if self._subscription.joined.is_set() else self._subscription.cursors.progress

    async def will_end(self, sessions: set[str]) -> bool:
        return bool(sessions and sessions - await self._client.busy())

    def check(self) -> None:
        error = self._subscription.read_error
        if error and error.status not in (400, 404):  # those would be the same the next time
            raise error


class ServiceSource(ServerSource):
    """The background service of 2.x. It takes a new port each time it starts."""

    def __init__(self, service: BackgroundService, session: str | None) -> None:
        super().__init__(service.url, service.password, None, session)
        self.key = local_key("service")
        self.origin = socket.gethostname()
        self._service = service

    def _feed(self, project: Project, start: Position | None) -> Feed:
        return _ServiceFeed(self._service, project, self._session, start)


class _ServiceFeed(_ServerFeed):
    def __init__(
        self, service: BackgroundService, project: Project, session: str | None, start: Position | None
    ) -> None:
        super().__init__(project, session, start)
        self._service = service

    def check(self) -> None:
        if find_service() != self._service:
            raise ServerError("OpenCode's background service has stopped.")
        super().check()


class DatabaseSource(FeedSource):
    """OpenCode's own database, which is the only way to see a 1.x terminal."""

    def __init__(self, session: str | None, *, follow: bool, share: Share = WHOLE) -> None:
        self.key = local_key("database")
        self.origin = socket.gethostname()
        self._session = session
        self._follow = follow
        self._read: Reader = partial(from_share, share)
        self._description = "OpenCode's database on this machine"

    @asynccontextmanager
    async def open(self, start: Position | None) -> AsyncIterator[Feed]:
        time = to_millis(timedelta())
        start = start or Position(time, began=time)
        yield _DatabaseFeed(self._read, self._description, start, self._session, self._follow)


class TerminalSource(DatabaseSource):
    """The part of the database that the background service knows nothing of: what 1.x writes."""

    def __init__(self, session: str | None) -> None:
        super().__init__(session, follow=True)
        self.key = local_key("terminals")
        self._read = from_terminals
        self._description = "any 1.x terminals on this machine"


class _DatabaseFeed(Feed):
    def __init__(
        self, read: Reader, description: str, start: Position, session: str | None, follow: bool
    ) -> None:
        self.description = description
        self.secrets = []
        self._position = start
        self._progress: tuple[int, int] | None = (0, 0)
        # A turn that died open may never be written to again, so those that were open are asked for by name.
        open = [
            read(since=since, session=root).pipe(rx_op.catch(_if_deleted))
            for root, since in start.open.items()
        ]
        rest = read(since=start.since, follow=follow, session=session, progress=self._advance)
        rest = rest.pipe(rx_op.do_action(self._note))
        self.frames = rx.concat(*open, rest) if open else rest

    def position(self) -> Position:
        return self._position

    def progress(self) -> tuple[int, int] | None:
        return self._progress

    def _advance(self, done: int, total: int) -> None:
        if self._progress:
            self._progress = done, total

    def _note(self, frame: Frame) -> None:
        if type(frame.body) is CaughtUp:
            self._position = evolve(self._position, since=frame.body.since, open={})
            self._progress = None


def _if_deleted(error: Exception, _: Observable[Frame]) -> Observable[Frame]:
    return rx.empty() if isinstance(error, OptionError) else rx.throw(error)
