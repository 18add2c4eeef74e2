"""What we ask of a server, in words that fit either version."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import ClassVar, Generic, Self, TypeVar

import aiohttp
import msgspec
from attrs import evolve, frozen

from opencode_rx.client.api.catalog import Catalog
from opencode_rx.client.api.http import Http
from opencode_rx.client.api.permissions import Gate, Rules
from opencode_rx.client.api.prompts import Prompts
from opencode_rx.errors import ServerError
from opencode_rx.events.content import Answer
from opencode_rx.events.types import Ask
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.past import Info, PastTurn, Pending

T = TypeVar("T")


@frozen
class Reject:
    """A no to an ask. With a message the model goes on, where the server allows; with none the turn ends."""

    message: str | None = None


Reply = bool | dict[str, Answer] | Reject


class Shared(Generic[T]):
    """One request for all who ask at about the same time. Nobody gets an answer older than the question."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._lock = asyncio.Lock()
        self._started = 0
        self._answer: tuple[int, T] | None = None

    async def __call__(self) -> T:
        asked = self._started
        async with self._lock:
            if not self._answer or self._answer[0] <= asked:
                self._started += 1
                self._answer = self._started, await self._read()
            return self._answer[1]


class Client(ABC):
    """The requests about one directory of one server."""

    catalog: Catalog
    prompts: Prompts
    rules: Rules
    gate: Gate | None = None

    major: ClassVar[int]
    directory_key: ClassVar[str]
    one_stream: ClassVar[bool]  # whether one stream carries all directories
    names_mcp_caller: ClassVar[bool]  # whether an MCP call says which session makes it

    def __init__(self, http: Http, version: str) -> None:
        self.http = http
        self.version = version
        self.request = http.request
        self.busy = Shared(self._busy)

    async def read(self, kind: type[T], path: str, **query: str | int | None) -> T:
        try:
            return msgspec.convert(await self.request("GET", path, None, **query), kind)
        except (msgspec.ValidationError, RecursionError) as error:
            raise ServerError(f"OpenCode answered GET {path} in an unknown form: {error}.", 502) from error

    def within(self, directory: str) -> Self:
        """Returns a client for another directory of the same server."""
        return type(self)(evolve(self.http, directory=directory), self.version)

    async def parent(self, session: str) -> str | None:
        info = await self.info(session)
        return info.parent_id if info else None

    @abstractmethod
    def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        """One connection's frames. `failures` counts those in a row that closed as soon as they opened."""

    @abstractmethod
    async def _busy(self) -> set[str]: ...

    @abstractmethod
    async def info(self, session: str) -> Info | None: ...

    @abstractmethod
    async def children(self, session: str) -> list[Info]: ...

    @abstractmethod
    async def changed(self, since: int | None) -> list[Info]:
        """The sessions updated at or after `since`; with None, the latest one."""

    @abstractmethod
    def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        """The last turns, oldest first, and whether that is all; then again, from further back.

        Unless it is all, the first may lack its beginning.
        """

    @abstractmethod
    async def pending(self, session: str) -> list[Pending]: ...

    @abstractmethod
    async def prompt_time(self, session: str, prompt_id: str) -> int | None:
        """When the session took that prompt, if it has."""

    @abstractmethod
    async def covers(self, directory: str) -> bool:
        """Whether this client's stream and status include the sessions of `directory`."""

    @abstractmethod
    async def reply(self, ask: Ask, reply: Reply) -> None:
        """An approval is for this once: `always` would leak into other sessions."""

    @abstractmethod
    async def abort(self, session: str) -> None: ...

    @abstractmethod
    async def delete(self, session: str) -> None: ...


async def unless_missing(request: Awaitable[T]) -> T | None:
    """1.x says 400 of an id of the wrong form, and 404 of an unknown one."""
    try:
        return await request
    except ServerError as error:
        if error.status == 404 or (error.status == 400 and "Config" not in str(error)):
            return None
        raise
