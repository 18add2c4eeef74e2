"""The requests of 1.x. Its stream, status and asks are those of one directory."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count
from typing import Any

import aiohttp
from yarl import URL

from opencode_rx.client.api.base import Client, Reject, Reply, Shared, unless_missing
from opencode_rx.client.api.http import Http, segment
from opencode_rx.client.api.v1.catalog import V1Catalog
from opencode_rx.client.api.v1.delegation import V1Gate
from opencode_rx.client.api.v1.permissions import V1Rules, release
from opencode_rx.client.api.v1.prompts import V1Prompts
from opencode_rx.events.content import Answer
from opencode_rx.events.types import Ask, UserInputRequest
from opencode_rx.protocol.frames import Frame, Wire
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.protocol.past import Info, PastTurn, Pending
from opencode_rx.protocol.v1.history import Stored, turns
from opencode_rx.protocol.v1.shapes import SessionInfo
from opencode_rx.protocol.v1.wire import PermissionAsked, QuestionAsked, Status
from opencode_rx.sources.http import stream

_BROKEN = (1, 14, 42), (1, 15, 1)  # the releases whose `/event` closes at once, or lacks messages


class _Paths(Wire):
    directory: str


class V1Client(Client):
    major = 1
    directory_key = "directory"
    one_stream = names_mcp_caller = False

    def __init__(self, http: Http, version: str) -> None:
        super().__init__(http, version)
        self.catalog = V1Catalog(http)
        self.prompts = V1Prompts(http)
        self.rules = V1Rules(http, version)
        self.gate = V1Gate(http, version)
        self._asks = Shared(self._all_asks)
        self._directory: str | None = None
        self._broken = _BROKEN[0] <= release(version) <= _BROKEN[1]

    async def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        self._broken ^= failures > 0 and failures % 2 == 0
        base = self.http.url
        url = (
            URL(f"{base}/global/event") if self._broken else URL(f"{base}/event").with_query(self.http.place)
        )
        ours = await self._real_directory() if self._broken else None
        async with aclosing(stream(pool, url, base)) as batches:
            async for batch in batches:
                yield [frame for frame in batch if _is_in(frame, ours)] if ours else batch

    async def _real_directory(self) -> str | None:
        """As the server spells it, with links resolved."""
        if not self._directory and (paths := await unless_missing(self.read(_Paths, "/path"))):
            self._directory = paths.directory
        return self._directory

    async def covers(self, directory: str) -> bool:
        return directory == self.http.directory or await self._real_directory() in (directory, None)

    async def _busy(self) -> set[str]:
        states = await self.read(dict[str, Status], "/session/status")
        return {session for session, status in states.items() if status.type != "idle"}

    async def info(self, session: str) -> Info | None:
        found = await unless_missing(self.read(SessionInfo, _path(session)))
        return _info(found) if found else None

    async def children(self, session: str) -> list[Info]:
        found = await unless_missing(self.read(list[SessionInfo], f"{_path(session)}/children"))
        return [_info(child) for child in found or ()]

    async def changed(self, since: int | None) -> list[Info]:
        found = await self.read(
            list[SessionInfo], "/session", start=since, limit=1 if since is None else 100_000
        )
        return [_info(session) for session in found]

    async def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        """Early releases have no cursor, so each read is four times the last."""
        for limit in (16 * 4**step for step in count()):
            messages = (
                await unless_missing(self.read(list[Stored], f"{_path(session)}/message", limit=limit)) or []
            )
            yield turns(session, messages), len(messages) < limit

    async def _all_asks(self) -> dict[str | None, list[Pending]]:
        found: dict[str | None, list[Pending]] = {}
        asks: list[PermissionAsked | QuestionAsked] = [
            *await self.read(list[PermissionAsked], "/permission"),
            *await self.read(list[QuestionAsked], "/question"),
        ]
        for ask in asks:
            found.setdefault(ask.session_id, []).append(
                Pending(ask.id, ask.tool.message_id if ask.tool else None, ask)
            )
        return found

    async def pending(self, session: str) -> list[Pending]:
        return (await self._asks()).get(session, [])

    async def prompt_time(self, session: str, prompt_id: str) -> int | None:
        found = await unless_missing(self.read(Stored, f"{_path(session)}/message/{segment(prompt_id)}"))
        return found.info.time.created if found else None

    async def reply(self, ask: Ask, reply: Reply) -> None:
        id = segment(ask.request_id)
        if not isinstance(ask, UserInputRequest):
            body: Any = {"reply": "once" if reply is True else "reject"}
            if isinstance(reply, Reject) and reply.message:
                body["message"] = reply.message
            await self.request("POST", f"/permission/{id}/reply", body)
        elif isinstance(reply, dict):
            answers = [_choices(reply.get(question.id, [])) for question in ask.questions]
            await self.request("POST", f"/question/{id}/reply", {"answers": answers})
        else:  # it takes no message, so this ends the turn
            await self.request("POST", f"/question/{id}/reject")

    async def abort(self, session: str) -> None:
        await self.request("POST", f"{_path(session)}/abort")

    async def delete(self, session: str) -> None:
        await unless_missing(self.request("DELETE", _path(session)))


def _path(session: str) -> str:
    return f"/session/{segment(session)}"


def _info(session: SessionInfo) -> Info:
    return Info(
        session.id, session.parent_id, session.real_title, session.directory, session.time.updated or 0
    )


def _choices(answer: Answer) -> list[str]:
    return answer if isinstance(answer, list) else [str(answer)]


def _is_in(frame: Frame, directory: str) -> bool:
    return frame.session_id is None or loads(frame.raw).get("directory", directory) == directory
