"""What we ask of a server, in words that fit either version."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import ClassVar, Generic, Self, TypeVar

import aiohttp
from attrs import evolve, frozen

from opencode_rx.client.api.actions import Actions
from opencode_rx.client.api.catalog import Catalog
from opencode_rx.client.api.commands import Commands
from opencode_rx.client.api.http import Http
from opencode_rx.client.api.permissions import Gate, Rules
from opencode_rx.client.api.prompts import Prompts
from opencode_rx.client.api.supplements import Supplements
from opencode_rx.client.api.worktrees import Worktrees
from opencode_rx.errors import ServerError
from opencode_rx.events.content import Answer, Status
from opencode_rx.events.types import Ask
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.past import PastTurn, Pending
from opencode_rx.protocol.session_info import Info
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.shared import Shared

T = TypeVar("T")

_BIRTHS_KEPT = 1024


@frozen
class Reject:
    """Refuses an approval or a question, as the return value of a handler.

    With a `message`, the model is told it and goes on, where the server allows. With none, the turn ends.
    """

    message: str | None = None


Reply = bool | dict[str, Answer] | Reject


@frozen
class Listed:
    """A session as the server lists it. `usage` is its own, without that of its subagents."""

    info: Info
    usage: Usage
    outcome: Status | None = None  # of its last turn, on a server that keeps it


class FreshRead(Generic[T]):
    """Makes one request for all who ask at about the same time.

    Nobody gets an answer that is older than their question: whoever asks during a request shares the next.
    """

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._lock = asyncio.Lock()
        self._begun = 0  # requests
        self._shared = Shared[T]()

    async def __call__(self) -> T:
        return await self._shared.run(self._begun, self._next)

    async def _next(self) -> T:
        async with self._lock:
            self._begun += 1
            return await self._read()


class Client(ABC):
    """The requests about one directory of one server."""

    catalog: Catalog
    commands: Commands
    prompts: Prompts
    rules: Rules
    actions: Actions
    worktrees: Worktrees
    gate: Gate | None = None

    major: ClassVar[int]
    one_stream: ClassVar[bool]  # whether one stream carries all directories
    names_mcp_caller: ClassVar[bool]  # whether an MCP call says which session makes it

    def __init__(self, http: Http, version: str) -> None:
        self.http = http
        self.version = version
        self._fresh_busy = FreshRead(self._read_busy)
        self._real_directory: str | None = None
        self._births = Recent[str, int](_BIRTHS_KEPT)

    def within(self, directory: str) -> Self:
        """Returns a client for another directory of the same server."""
        return type(self)(evolve(self.http, directory=directory), self.version)

    async def busy(self) -> set[str]:
        """Returns the sessions in which a turn is under way. Callers share the set."""
        return await self._fresh_busy()

    async def busy_unless_gone(self) -> set[str]:
        """As `busy`, but nothing runs in a directory that the server cannot load, such as a deleted one."""
        try:
            return await self.busy()
        except ServerError as error:
            if error.status not in (400, 404, 500):
                raise
            return set()

    async def real_directory(self) -> str | None:
        """Returns our directory as the server spells it, or None if the server does not say."""
        if not self._real_directory:
            self._real_directory = await self._read_directory()
        return self._real_directory

    async def covers(self, directory: str) -> bool:
        """Tells whether a session's `directory` is our own."""
        return directory == self.http.directory or await self.real_directory() in (directory, None)

    async def info(self, session: str) -> Info | None:
        """Returns what the server has stored about a session, or None if it has no such session."""
        info = await self._read_info(session)
        if info:
            self._births.put(session, info.created)
        return info

    async def _created(self, session: str) -> int:
        """Returns when a session was made. Any older message in it is a fork's copy."""
        if session not in self._births:
            await self.info(session)
        return self._births.get(session, 0)

    async def parent(self, session: str) -> str | None:
        """Returns the session that started this one as a subagent, if there is one."""
        info = await self.info(session)
        return info.parent_id if info else None

    @abstractmethod
    def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        """Yields the frames of one connection.

        `failures` counts the connections in a row that closed as soon as they had opened.
        """

    @abstractmethod
    def supplements(self, send: Callable[[Body], None]) -> Supplements:
        """Returns what fetches, for one subscriber, the things that the stream leaves out."""

    @abstractmethod
    async def _read_busy(self) -> set[str]: ...

    @abstractmethod
    async def _read_info(self, session: str) -> Info | None: ...

    @abstractmethod
    async def children(self, session: str) -> list[Info]:
        """Lists the sessions that this one has started as subagents."""

    @abstractmethod
    async def changed(self, since: int | None) -> list[Info]:
        """Lists the sessions of our stream that were updated at or after `since`. With None, the latest."""

    @abstractmethod
    async def listing(self) -> list[Listed]:
        """Lists every session of the server, in all directories."""

    @abstractmethod
    def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        """Yields the last turns, oldest first, and whether that is all; then again, from further back.

        Unless it is all, the first turn may lack its beginning.
        """

    @abstractmethod
    async def pending(self, session: str) -> list[Pending]:
        """Lists the session's asks that wait for an answer."""

    @abstractmethod
    async def prompt_time(self, session: str, prompt_id: str) -> int | None:
        """Returns when the session took that prompt, or None if it has not."""

    @abstractmethod
    async def _read_directory(self) -> str | None: ...

    @abstractmethod
    async def reply(self, ask: Ask, reply: Reply) -> None:
        """Answers an ask. An approval holds for this once, since `always` would leak into other sessions."""

    @abstractmethod
    async def abort(self, session: str) -> None:
        """Asks the server to stop the session's turn. It may return before the turn has wound down."""

    @abstractmethod
    async def delete(self, session: str) -> None:
        """Deletes a session and its subagents, if it exists."""

    @abstractmethod
    async def shells(self) -> dict[str, str]:
        """Lists the commands in our directory that an abort may leave running, each with its session."""

    @abstractmethod
    async def end_shell(self, shell: str) -> None:
        """Ends one of `shells`, if it still runs. That wakes its session."""
