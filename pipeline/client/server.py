"""A running OpenCode of either version."""

import asyncio
import os
from base64 import b64decode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Unpack
from weakref import WeakValueDictionary

import aiohttp
from attrs import define, evolve, field, frozen
from reactivex import Observable, defer, throw
from reactivex.operators import catch

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.http import Http
from opencode_rx.client.api.v1.client import V1Client
from opencode_rx.client.api.v2.client import V2Client
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.launch_options import Settings
from opencode_rx.client.live.connection import Link
from opencode_rx.client.live.cursors import ElsewhereError
from opencode_rx.client.live.subscription import Feed
from opencode_rx.client.options import Options, RunOptions, spoken
from opencode_rx.client.run import redact
from opencode_rx.client.run.handlers import Handlers, OnApproval, OnQuestion
from opencode_rx.client.run.prepare import Planner
from opencode_rx.client.run.requests import Guard, Request
from opencode_rx.client.run.run import Run
from opencode_rx.errors import AuthError, OptionError, ServerError
from opencode_rx.protocol.frames import Frame
from opencode_rx.sources.http import credentials, stream_pool

# Each version answers the other's route with its web page. The last two are those of early 2.0 releases.
_PROBES: dict[str, type[Client]] = {
    "/global/health": V1Client,
    "/api/info": V2Client,
    "/api/status": V2Client,
    "/api/health": V2Client,
}


@asynccontextmanager
async def connect(
    url: str, *, password: str | None = None, directory: str | os.PathLike[str] | None = None
) -> AsyncIterator["Server"]:
    """Connects to a running server. The password is by default `OPENCODE_SERVER_PASSWORD`.

    `directory` is the project, as a path on the server's machine; by default the server's own.
    """
    async with reach(url, password, directory) as server:
        if directory and await server.planner.catalog.lacks_directory():
            raise OptionError(f"OpenCode at {server.url} cannot open the directory {server.directory}.")
        yield server


@asynccontextmanager
async def reach(
    url: str, password: str | None, directory: str | os.PathLike[str] | None
) -> AsyncIterator["Server"]:
    """`connect`, for a directory that is known to be there."""
    address, headers = credentials(url, password)
    async with (
        aiohttp.ClientSession(
            headers=headers, connector=aiohttp.TCPConnector(keepalive_timeout=4)
        ) as requests,
        stream_pool(headers) as streams,
    ):
        http = Http(requests, str(address.with_query(None)).rstrip("/"))
        kind, version = await _detect(http)
        http = evolve(
            http, directory=os.fspath(directory) if directory else None, directory_key=kind.directory_key
        )
        shared = _Shared(streams)
        for basic in (value.removeprefix("Basic ") for value in headers.values()):
            shared.secrets += [basic, b64decode(basic).decode().partition(":")[2]]
        server = Server(kind(http, version), shared)
        try:
            await server.link.open()
            yield server
        finally:
            await shared.close()


async def _detect(http: Http) -> tuple[type[Client], str]:
    for path, kind in _PROBES.items():
        try:
            answer = await http.request("GET", path)
        except ServerError as error:
            if error.status is None or isinstance(error, AuthError):
                raise
            continue
        match answer:
            case {"version": str(version)} | {"data": {"version": str(version)}}:
                return kind, version
    raise ServerError(f"What answers at {http.url} is not OpenCode: no health route gives a version.", 404)


@define
class _Shared:
    """What the directories of one connection have in common."""

    streams: aiohttp.ClientSession
    servers: dict[str | None, "Server"] = field(factory=dict)
    settings: Settings = field(factory=Settings)
    secrets: list[str] = field(factory=lambda: redact.among(os.environ), repr=False)
    runs: set[Run] = field(factory=set)
    locks: WeakValueDictionary[str, asyncio.Lock] = field(factory=WeakValueDictionary)

    async def close(self) -> None:
        for link in {server.link for server in self.servers.values()}:
            await link.close()
        await asyncio.gather(*(run.close() for run in list(self.runs)))


class Server:
    """Made by `connect` or `launch`."""

    def __init__(self, client: Client, shared: _Shared, link: Link | None = None) -> None:
        self.client = client
        self.version = client.version
        self.url = client.http.url
        self.directory = client.http.directory
        self.link = link or Link(client, shared.streams)
        self.secrets = shared.secrets
        self._shared = shared
        shared.servers[self.directory] = self

    def __repr__(self) -> str:
        return f"<OpenCode {self.version} at {self.url}>"

    @property
    def frames(self) -> Observable[Frame]:
        """All sessions, with gaps repaired. A subscriber first gets the turns that are under way."""
        return defer(lambda _: Feed(self.link, self.client).frames())

    @property
    def settings(self) -> Settings:
        """What `launch` was given, if it started this server."""
        return self._shared.settings

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.client, self.settings)

    def adopt(self, settings: Settings, env: Mapping[str, str | None]) -> None:
        """For `launch`, to say what it started this server with."""
        self._shared.settings = settings
        self.secrets += [settings.api_key or "", *redact.in_url(settings.base_url or "")]
        self.secrets += redact.among(env)

    async def models(self) -> list[str]:
        """Those that the server can call, as `provider/model`."""
        return sorted(model.name for model in await self.planner.catalog.models())

    async def skills(self) -> list[ListedSkill]:
        return await self.planner.catalog.skills()

    def session(self, id: str) -> "Session":
        return Session(self, id)

    def within(self, directory: str | os.PathLike[str]) -> "Server":
        """The same server, for another project."""
        client, path = self.client, os.fspath(directory)
        return self._shared.servers.get(path) or Server(
            type(client)(evolve(client.http, directory=path), self.version),
            self._shared,
            self.link if client.one_stream else None,
        )

    def run(
        self,
        prompt: str,
        *,
        session: str | None = None,
        prompt_id: str | None = None,
        guard: Guard | None = None,
        on_approval: OnApproval | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Starts a turn, in a new session or in `session` once that is at rest.

        With a `prompt_id` that the session already holds, nothing is sent: the run gives that turn again.
        `guard` is awaited just before the prompt is sent. If it raises, the run fails and sends nothing.
        """
        spoken(prompt, "The prompt")
        request = Request(prompt, session, prompt_id, Options.of(**options), guard=guard)
        return self._start(request, Handlers(on_approval, on_question))

    def attach(
        self,
        session: str,
        *,
        after: str,
        skip: int = 0,
        on_approval: OnApproval | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Follows the turn of the prompt `after`, or one `skip` turns later, waiting for it if need be.

        A later turn comes with all the events of the background subagents that wake it, from their start.
        """
        if not (session and after):
            raise OptionError("attach needs a session, and the id of one of its prompts.")
        request = Request(None, session, after, Options.of(**options), skip)
        return self._start(request, Handlers(on_approval, on_question))

    def _start(self, request: Request, handlers: Handlers) -> Run:
        run = Run(self, request, handlers, on_done=self._shared.runs.discard)
        self._shared.runs.add(run)
        return run

    def lock(self, session: str) -> asyncio.Lock:
        """Held by a session's run, since OpenCode would fold two prompts into one turn."""
        return self._shared.locks.setdefault(session, asyncio.Lock())


@frozen
class Session:
    server: Server
    id: str

    @property
    def frames(self) -> Observable[Frame]:
        """Like `Server.frames`, for this session and its descendants alone, and at no cost to others."""
        here = defer(lambda _: Feed(self.server.link, self.server.client, self.id).frames())
        return here.pipe(catch(self._elsewhere))

    def _elsewhere(self, error: Exception, _: Observable[Frame]) -> Observable[Frame]:
        if isinstance(error, ElsewhereError):
            return self.server.within(str(error)).session(self.id).frames
        return throw(error)

    async def add_context(self, text: str) -> None:
        """Adds a message that gets no reply, for the next turn to read. It waits for our own run to end."""
        spoken(text, "A message")
        client = self.server.client
        async with self.server.lock(self.id):
            await client.parts.prompts.add_context(client.http, self.id, text)
