"""The requests of 1.x. Its stream, status and asks are those of one directory."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import aiohttp
from yarl import URL

from opencode_rx.client.api.base import Client, FreshRead, Listed, Reject, Reply
from opencode_rx.client.api.http import Http, segment, unless_missing
from opencode_rx.client.api.supplements import Supplements
from opencode_rx.client.api.v1 import messages
from opencode_rx.client.api.v1.actions import V1Actions
from opencode_rx.client.api.v1.catalog import V1Catalog
from opencode_rx.client.api.v1.commands import V1Commands
from opencode_rx.client.api.v1.delegation import V1Gate
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.permissions import V1Rules, release
from opencode_rx.client.api.v1.prompts import V1Prompts
from opencode_rx.client.api.v1.replies import PathsReply, SessionReply
from opencode_rx.client.api.v1.supplements import V1Supplements
from opencode_rx.client.api.v1.worktrees import V1Worktrees
from opencode_rx.errors import ServerError
from opencode_rx.events.content import Answer
from opencode_rx.events.types import Ask, UserInputRequest
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.protocol.past import PastTurn, Pending
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v1.history import Stored, turns
from opencode_rx.protocol.v1.wire import PermissionAsked, QuestionAsked, Status
from opencode_rx.sources.http import stream

# In the releases from the first to the second, `/event` closes at once, or lacks messages.
_BROKEN_STREAM = (1, 14, 42), (1, 15, 1)


class V1Client(Client):
    major = 1
    one_stream = False
    names_mcp_caller = False

    def __init__(self, http: Http, version: str) -> None:
        super().__init__(http, version)
        self.catalog = V1Catalog(http)
        self.commands = V1Commands(http)
        self.prompts = V1Prompts(http)
        self.actions = V1Actions(http)
        self.worktrees = V1Worktrees(http)
        self.rules = V1Rules(http, version)
        self.gate = V1Gate(http, version)
        self._asks = FreshRead(self._read_asks)
        self._use_global_stream = _BROKEN_STREAM[0] <= release(version) <= _BROKEN_STREAM[1]

    async def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        """Reads `/event`, or where that does not work, our directory's share of `/global/event`."""
        if failures and failures % 2 == 0:
            self._use_global_stream = not self._use_global_stream
        if self._use_global_stream:
            url = URL(f"{self.http.url}/global/event")
            ours = await self.real_directory()
        else:
            url = URL(f"{self.http.url}/event").with_query(self.http.place)
            ours = None
        async with aclosing(stream(pool, url, self.http.url)) as batches:
            async for batch in batches:
                yield [frame for frame in batch if _is_in(frame, ours)] if ours else batch

    def supplements(self, send: Callable[[Body], None]) -> Supplements:
        return V1Supplements(self.http, send)

    async def _read_directory(self) -> str | None:
        paths = await unless_missing(self.http.read(PathsReply, "/path"))
        return paths.directory if paths else None

    async def _read_busy(self) -> set[str]:
        states = await self.http.read(dict[str, Status], "/session/status")
        return {session for session, status in states.items() if status.type != "idle"}

    async def _read_info(self, session: str) -> Info | None:
        found = await unless_missing(self.http.read(SessionReply, session_path(session)))
        return found.info if found else None

    async def children(self, session: str) -> list[Info]:
        found = await unless_missing(self.http.read(list[SessionReply], f"{session_path(session)}/children"))
        return [child.info for child in found or ()]

    async def changed(self, since: int | None) -> list[Info]:
        limit = 1 if since is None else messages.ALL
        found = await self.http.read(list[SessionReply], "/session", start=since, limit=limit)
        return [session.info for session in found]

    async def all_sessions(self, since: int | None = None, limit: int = messages.ALL) -> list[SessionReply]:
        """Lists the sessions of all projects that were updated at or after `since`, newest first.

        We ask for one long page, because the server's cursor skips sessions that share a millisecond.
        An old release can list only the sessions of our own project.
        """
        kind = list[SessionReply]
        everywhere = self.http.read(
            kind, "/experimental/session", directory=None, archived="true", start=since, limit=limit
        )
        found = await unless_missing(everywhere)
        if found is None:
            return await self.http.read(kind, "/session", start=since, limit=limit)
        return found

    async def listing(self) -> list[Listed]:
        sessions = await self.all_sessions()
        return [Listed(each.info, await self._own_usage(each)) for each in sessions]

    async def _own_usage(self, session: SessionReply) -> Usage:
        """The total of a fork includes the messages that it copied, which are older than itself."""
        if session.is_fork:
            born = session.time.created or 0
            stored = [message.info for message in await messages.newest(self.http, session.id)]
            return Usage.total(
                message.tokens.usage(message.cost)
                for message in stored
                if message.tokens and (message.time.created or 0) >= born
            )
        return session.tokens.usage(session.cost) if session.tokens else UNKNOWN

    async def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        """Early releases have no cursor, so each read takes four times as many messages as the last."""
        created, limit = await self._created(session), 16
        while True:
            found = await messages.newest(self.http, session, limit)
            yield turns(session, found, created), len(found) < limit
            limit *= 4

    async def _read_asks(self) -> dict[str | None, list[Pending]]:
        asks: list[PermissionAsked | QuestionAsked] = [
            *await self.http.read(list[PermissionAsked], "/permission"),
            *await self.http.read(list[QuestionAsked], "/question"),
        ]
        by_session: dict[str | None, list[Pending]] = {}
        for ask in asks:
            message_id = ask.tool.message_id if ask.tool else None
            by_session.setdefault(ask.session_id, []).append(Pending(ask.id, message_id, ask))
        return by_session

    async def pending(self, session: str) -> list[Pending]:
        return (await self._asks()).get(session, [])

    async def prompt_time(self, session: str, prompt_id: str) -> int | None:
        path = f"{session_path(session)}/message/{segment(prompt_id)}"
        try:
            found = await unless_missing(self.http.read(Stored, path))
        except ServerError as error:
            if not messages.is_unlistable(error):
                raise
            stored = await messages.newest(self.http, session)
            found = next((message for message in stored if message.info.id == prompt_id), None)
        return found.info.time.created if found else None

    async def reply(self, ask: Ask, reply: Reply) -> None:
        id = segment(ask.request_id)
        if not isinstance(ask, UserInputRequest):
            body = {"reply": "once" if reply is True else "reject"}
            if isinstance(reply, Reject) and reply.message:
                body["message"] = reply.message
            await self.http.request("POST", f"/permission/{id}/reply", body)
        elif isinstance(reply, dict):
            answers = [_choices(reply.get(question.id, [])) for question in ask.questions]
            await self.http.request("POST", f"/question/{id}/reply", {"answers": answers})
        else:  # this route takes no message, so the turn ends
            await self.http.request("POST", f"/question/{id}/reject")

    async def abort(self, session: str) -> None:
        await self.http.request("POST", f"{session_path(session)}/abort")

    async def delete(self, session: str) -> None:
        await unless_missing(self.http.request("DELETE", session_path(session)))

    async def shells(self) -> dict[str, str]:
        """1.x has no background commands."""
        return {}

    async def end_shell(self, shell: str) -> None:
        """1.x has no background commands."""


def _choices(answer: Answer) -> list[str]:
    return answer if isinstance(answer, list) else [str(answer)]


def _is_in(frame: Frame, directory: str) -> bool:
    return frame.session_id is None or loads(frame.raw).get("directory", directory) == directory
