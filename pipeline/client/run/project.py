"""What the runs in one directory of a server share, and what all directories of a connection share."""

import asyncio
import os
from base64 import b64decode
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol
from weakref import WeakSet, WeakValueDictionary

import aiohttp

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.versions import detect, for_all_projects
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.launch_options import Settings
from opencode_rx.client.live.connection import Connection
from opencode_rx.client.run.prepare import Planner
from opencode_rx.client.run.redact import secrets_in_url
from opencode_rx.operators.secrets import secrets_among
from opencode_rx.rx.bounded import Recent
from opencode_rx.sources.http import credentials, stream_pool

KEPT_PROJECTS = 64  # unused ones that stay in memory, to save reading their lists of models again


class _Closable(Protocol):
    async def close(self) -> None: ...


class _Overseer(Protocol):
    def step_down(self) -> None: ...


class Project:
    """One directory of a server: its requests, its stream and its planner. A `Server` is its public face."""

    def __init__(self, client: Client, connection: Connection, projects: "Projects") -> None:
        self.client = client
        self.connection = connection
        self.projects = projects
        self.planner = Planner(client, projects.settings)
        self.url = client.http.url
        self.directory = client.http.directory

    def within(self, directory: str) -> "Project":
        """Returns the project for another directory of the same server."""
        return self.projects.get(self.client.within(directory))

    async def covering(self, directory: str | None) -> "Project":
        """Returns the project for a session in `directory`: this one, unless that is another place."""
        if directory and not await self.client.covers(directory):
            return self.within(directory)
        return self

    async def release(self) -> None:
        """Frees all that we and the server hold for this directory."""
        self.projects.forget(self)
        if not self.client.one_stream:
            await self.connection.close()  # or it would reconnect, and so load the directory again
        await self.client.worktrees.release()

    def using_mcp(self, servers: Mapping[str, Mcp]) -> AbstractAsyncContextManager[None]:
        """Connects a run's MCP servers for the length of an `async with`."""
        if servers:
            self.projects.pinned.add(self)
        return self.planner.registry.using(servers)


class Projects:
    """The projects of one connection. One that nothing uses any more is forgotten."""

    def __init__(self, streams: aiohttp.ClientSession, settings: Settings, secrets: list[str]) -> None:
        self.settings = settings  # what `launch` was given, if it started this server
        self.secrets = secrets
        self.runs: set[_Closable] = set()
        self.overseers: dict[str, _Overseer] = {}  # of the work that runs have left behind, by session
        # OpenCode keeps the MCP servers that a run has added, and only the project's planner knows to hide
        # them from later runs. So such a project is never forgotten.
        self.pinned: set[Project] = set()
        self.git_lock = asyncio.Lock()  # git fails one of two changes to a repository's worktrees at once
        self._streams = streams
        self._in_use = WeakValueDictionary[str | None, Project]()
        self._recent = Recent[str | None, Project](KEPT_PROJECTS)
        self._connections = WeakSet[Connection]()
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    def get(self, client: Client) -> Project:
        """Returns the project for the directory of `client`, and makes it if there is none."""
        directory = client.http.directory
        project = self._in_use.get(directory)
        if project is None:
            project = self._in_use[directory] = Project(client, self._connection_for(client), self)
        return self._recent.put(directory, project)

    def forget(self, project: Project) -> None:
        """Drops a project, so that the next use of its directory starts afresh."""
        self.pinned.discard(project)
        self._in_use.pop(project.directory, None)
        self._recent.pop(project.directory, None)

    def lock(self, session: str) -> asyncio.Lock:
        """Returns the lock that a run holds, since OpenCode would fold two prompts into one turn."""
        return self._locks.setdefault(session, asyncio.Lock())

    async def close(self) -> None:
        """Closes every stream, and ends the runs that are under way."""
        for connection in list(self._connections):
            await connection.close()
        await asyncio.gather(*(run.close() for run in list(self.runs)))

    def _connection_for(self, client: Client) -> Connection:
        if client.one_stream and self._connections:
            return next(iter(self._connections))
        connection = Connection(client, self._streams)
        self._connections.add(connection)
        return connection


@asynccontextmanager
async def open_project(
    url: str,
    password: str | None,
    directory: str | os.PathLike[str] | None,
    settings: Settings | None = None,
    env: Mapping[str, str | None] | None = None,
    middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    *,
    everywhere: bool = False,
) -> AsyncIterator[Project]:
    """Connects to a server and opens its stream. `settings` and `env` are what `launch` started it with.

    With `everywhere`, the project is one to watch all the server's directories through.
    """
    address, headers = credentials(url, password)
    settings = settings or Settings()
    secrets = [*secrets_among(os.environ), *secrets_among(env or {})]
    secrets += [settings.api_key or "", *secrets_in_url(settings.base_url or "")]
    for header in headers.values():
        basic = header.removeprefix("Basic ")
        secrets += [basic, b64decode(basic).decode().partition(":")[2]]

    # There is no limit on connections, since on 1.x a command's request lasts as long as its turn.
    connector = aiohttp.TCPConnector(keepalive_timeout=4, limit=0)
    async with (
        aiohttp.ClientSession(headers=headers, connector=connector, middlewares=middlewares) as requests,
        stream_pool(headers) as streams,
    ):
        base = str(address.with_query(None)).rstrip("/")
        client = await detect(requests, base, os.fspath(directory) if directory else None)
        projects = Projects(streams, settings, secrets)
        project = projects.get(for_all_projects(client) if everywhere else client)
        try:
            await project.connection.open()
            yield project
        finally:
            await projects.close()
