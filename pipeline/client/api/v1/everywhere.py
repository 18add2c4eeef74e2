"""A client for all the projects of a 1.x server, which otherwise shows one directory at a time.

The stream and the list of sessions have routes that span projects. The status and the open asks do not,
and asking about a directory makes the server load it, at some 40 MB. So we ask only about directories in
which a turn may be running.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import timedelta

import aiohttp
from attrs import evolve
from yarl import URL

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.v1.client import V1Client
from opencode_rx.events.times import to_millis
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.protocol.past import PastTurn, Pending
from opencode_rx.protocol.session_info import Info
from opencode_rx.rx.bounded import Recent
from opencode_rx.sources.http import stream

_LATELY = timedelta(days=1)
_IDLE_KEPT = 16  # directories that are still asked about though nothing ran there the last time


class V1Everywhere(V1Client):
    """Reads the sessions of every project. It is for watching: a prompt needs a client for its directory."""

    one_stream = True

    def __init__(self, http: Http, version: str) -> None:
        super().__init__(http, version)
        self._homes = Recent[str, str](16_384)  # the directory of each session
        self._active: dict[str, V1Client] = {}  # by directory, the one that was last heard of last
        self._surveyed = False

    async def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        async with aclosing(stream(pool, URL(f"{self.http.url}/global/event"), self.http.url)) as batches:
            async for batch in batches:
                for frame in batch:
                    if frame.body.name == "session.status":
                        self._activate(loads(frame.raw).get("directory"))
                yield batch

    async def changed(self, since: int | None) -> list[Info]:
        found = await (self.all_sessions(limit=1) if since is None else self.all_sessions(since))
        return [session.info for session in found]

    async def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        async with aclosing(super().history(session)) as pages:
            async for turns, whole in pages:
                if turns and (turns[-1].open_ids or turns[-1].last > to_millis(_LATELY)):
                    self._activate(await self._home(session))
                yield turns, whole

    async def pending(self, session: str) -> list[Pending]:
        client = self._active.get(await self._home(session) or "")
        return await client.pending(session) if client else []

    async def _read_info(self, session: str) -> Info | None:
        info = await super()._read_info(session)
        if info and info.directory:
            self._homes.put(session, info.directory)
        return info

    async def _read_busy(self) -> set[str]:
        if not self._surveyed:
            for info in await self.changed(to_millis(_LATELY)):
                self._activate(info.directory)
            self._surveyed = True
        asked = list(self._active)
        answers = await asyncio.gather(*(client.busy_unless_gone() for client in self._active.values()))
        idle = {directory for directory, busy in zip(asked, answers, strict=True) if not busy}
        for directory in idle.intersection(list(self._active)[:-_IDLE_KEPT]):
            del self._active[directory]
        return set().union(*answers)

    async def _home(self, session: str) -> str | None:
        if session not in self._homes:
            await self.info(session)
        return self._homes.get(session)

    def _activate(self, directory: str | None) -> None:
        if directory:
            known = self._active.pop(directory, None)
            self._active[directory] = known or V1Client(evolve(self.http, directory=directory), self.version)
