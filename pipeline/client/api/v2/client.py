"""The requests of 2.x. Its stream and status cover all directories."""

from collections.abc import AsyncGenerator, Callable
from typing import TypeVar

import aiohttp
from yarl import URL

from opencode_rx.client.api.base import Client, FreshRead, Listed, Reject, Reply
from opencode_rx.client.api.http import Http, segment, unless_missing
from opencode_rx.client.api.prompts import given
from opencode_rx.client.api.supplements import Supplements
from opencode_rx.client.api.v2.actions import V2Actions
from opencode_rx.client.api.v2.catalog import V2Catalog
from opencode_rx.client.api.v2.commands import V2Commands
from opencode_rx.client.api.v2.http import data, pages, session_path
from opencode_rx.client.api.v2.permissions import V2Rules
from opencode_rx.client.api.v2.prompts import V2Prompts
from opencode_rx.client.api.v2.replies import LocationReply, SessionReply
from opencode_rx.client.api.v2.supplements import V2Supplements
from opencode_rx.client.api.v2.worktrees import V2Worktrees
from opencode_rx.errors import ServerError
from opencode_rx.events.content import Status
from opencode_rx.events.types import Ask, UserInputRequest
from opencode_rx.protocol.frames import Body, Frame, Wire
from opencode_rx.protocol.past import PastTurn, Pending
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v2.history import Stored, turns
from opencode_rx.protocol.v2.shapes import Form
from opencode_rx.protocol.v2.wire import Enqueued, FormCreated, Item, PermissionAsked
from opencode_rx.sources.http import stream

T = TypeVar("T")

_OUTCOMES: dict[str | None, Status] = {"succeeded": "completed", "failed": "failed", "interrupted": "aborted"}


class _Owner(Wire):
    session_id: str | None = None


class _Shell(Wire):
    id: str
    metadata: _Owner


class _Queued(Item, kw_only=True):
    id: str


class V2Client(Client):
    major = 2
    one_stream = True
    names_mcp_caller = True

    def __init__(self, http: Http, version: str) -> None:
        super().__init__(http, version)
        self._mcp_forms = FreshRead(self._read_mcp_forms)
        self.catalog = V2Catalog(http)
        self.commands = V2Commands(http)
        self.prompts = V2Prompts(http)
        self.actions = V2Actions(http)
        self.worktrees = V2Worktrees(http)
        self.rules = V2Rules(http, version)

    def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        return stream(pool, URL(f"{self.http.url}/api/event"), self.http.url)

    def supplements(self, send: Callable[[Body], None]) -> Supplements:
        return V2Supplements(self.http, send)

    async def _read_directory(self) -> str | None:
        location = await unless_missing(self.http.read(LocationReply, "/api/location"))
        return location.directory if location else None

    async def _get(self, kind: type[T], path: str) -> T | None:
        return await unless_missing(data(self.http, kind, path))

    async def _read_busy(self) -> set[str]:
        return set(await self._get(dict[str, object], "/api/session/active") or ())

    async def _read_info(self, session: str) -> Info | None:
        found = await self._get(SessionReply, session_path(session))
        return found.info if found else None

    async def children(self, session: str) -> list[Info]:
        listed = pages(self.http, SessionReply, "/api/session", parentID=session)
        return [child.info async for page, _ in listed for child in page]

    async def changed(self, since: int | None) -> list[Info]:
        found: list[Info] = []
        async for page, _ in pages(self.http, SessionReply, "/api/session", 20):
            found += [session.info for session in page]
            if since is None or (found and found[-1].updated < since):
                break
        return [info for info in found if info.updated >= (since or 0)]

    async def listing(self) -> list[Listed]:
        return [
            _listed(each) async for page, _ in pages(self.http, SessionReply, "/api/session") for each in page
        ]

    async def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        messages: list[Stored] = []
        created, shown = await self._created(session), 0
        async for page, last in pages(self.http, Stored, f"{session_path(session)}/message", 16):
            messages += page
            if last or len(messages) >= 2 * shown:  # so that a long history is gone through a few times only
                shown = len(messages)
                yield turns(session, messages[::-1], created), last

    async def pending(self, session: str) -> list[Pending]:
        permissions = await self._get(list[PermissionAsked], f"{session_path(session)}/permission") or ()
        forms = await self._get(list[Form], f"{session_path(session)}/form") or ()
        # A prompt's text is in no message until it is delivered, and the frame for that has only its id.
        inbox = await self._get(list[_Queued], f"{session_path(session)}/inbox") or ()
        return [
            *(Pending(item.id, None, Enqueued(item, item.id)) for item in inbox),
            *(Pending(ask.id, ask.source.message_id if ask.source else None, ask) for ask in permissions),
            *(Pending(form.id, form.source.message_id, FormCreated(form)) for form in forms),
            *(Pending(form.id, None, FormCreated(form), is_shared=True) for form in await self._mcp_forms()),
        ]

    async def _read_mcp_forms(self) -> list[Form]:
        """Lists the questions of MCP servers, which the server files under no session."""
        return await self._get(list[Form], "/api/session/global/form") or []

    async def prompt_time(self, session: str, prompt_id: str) -> int | None:
        found = await self._get(Stored, f"{session_path(session)}/message/{segment(prompt_id)}")
        return found.time.created if found else None

    async def reply(self, ask: Ask, reply: Reply) -> None:
        path = session_path(ask.session_id or "")
        if not isinstance(ask, UserInputRequest):
            message = reply.message if isinstance(reply, Reject) else None
            body = given(decision="once" if reply is True else "reject", message=message or None)
            await self.http.request("POST", f"{path}/permission/{segment(ask.request_id)}/reply", body)
            return
        try:
            await self._settle_form(path, ask, reply)
        except ServerError as error:
            if error.status != 404:
                raise
            # The server files an MCP server's question under no session, though we give it to the caller's.
            await self._settle_form("/api/session/global", ask, reply)

    async def _settle_form(self, path: str, ask: UserInputRequest, reply: Reply) -> None:
        path = f"{path}/form/{segment(ask.request_id)}"
        if isinstance(reply, dict):
            many = {question.id for question in ask.questions if question.kind == "choices"}
            answer = {
                key: [value] if key in many and isinstance(value, str) else value
                for key, value in reply.items()
            }
            await self.http.request("POST", f"{path}/reply", {"answer": answer})
        else:
            message = reply.message if isinstance(reply, Reject) else None
            await self.http.request("DELETE", path, message=message or None)

    async def abort(self, session: str) -> None:
        await self.http.request("POST", f"{session_path(session)}/interrupt")

    async def delete(self, session: str) -> None:
        await unless_missing(self.http.request("DELETE", session_path(session)))

    async def shells(self) -> dict[str, str]:
        running = await self._get(list[_Shell], "/api/shell") or ()
        return {shell.id: shell.metadata.session_id for shell in running if shell.metadata.session_id}

    async def end_shell(self, shell: str) -> None:
        await unless_missing(self.http.request("DELETE", f"/api/shell/{segment(shell)}"))


def _listed(session: SessionReply) -> Listed:
    usage = session.tokens.usage(session.cost)
    return Listed(session.info, usage, _OUTCOMES.get(session.outcome))
