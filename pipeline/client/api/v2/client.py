"""The requests of 2.x. Its stream and status cover all directories."""

from collections.abc import AsyncGenerator
from typing import Any, Generic, TypeVar

import aiohttp
from msgspec import field
from yarl import URL

from opencode_rx.client.api.base import Client, Reject, Reply, unless_missing
from opencode_rx.client.api.http import Http, segment
from opencode_rx.client.api.v2.catalog import V2Catalog
from opencode_rx.client.api.v2.permissions import V2Rules
from opencode_rx.client.api.v2.prompts import V2Prompts
from opencode_rx.events.types import Ask, UserInputRequest
from opencode_rx.protocol.dialect import Tokens, text
from opencode_rx.protocol.frames import Frame, Wire
from opencode_rx.protocol.past import Info, PastTurn, Pending
from opencode_rx.protocol.v2.history import Stored, turns
from opencode_rx.protocol.v2.shapes import Form
from opencode_rx.protocol.v2.wire import FormCreated, PermissionAsked
from opencode_rx.sources.http import stream

T = TypeVar("T")
_PAGE = 200


class _Cursor(Wire):
    next: str | None = None


class _Answer(Wire, Generic[T]):
    data: T
    cursor: _Cursor | None = None


class _Session(Wire):
    id: str
    parent_id: str | None = None
    title: str | None = None
    location: dict[str, Any] | None = None
    time: dict[str, float | None] = field(default_factory=dict)
    tokens: Tokens = field(default_factory=Tokens)
    cost: float | None = None

    @property
    def info(self) -> Info:
        updated = int(max((time or 0 for time in self.time.values()), default=0))
        directory, total = text(self.location, "directory"), self.tokens.usage(self.cost)
        return Info(self.id, self.parent_id, self.title, directory, updated, total)


class V2Client(Client):
    major = 2
    directory_key = "location[directory]"
    one_stream = names_mcp_caller = True

    def __init__(self, http: Http, version: str) -> None:
        super().__init__(http, version)
        self.catalog = V2Catalog(http)
        self.prompts = V2Prompts(http)
        self.rules = V2Rules(http, version)
        self._directory: str | None = None  # as the server spells it

    def stream(self, pool: aiohttp.ClientSession, failures: int) -> AsyncGenerator[list[Frame], None]:
        return stream(pool, URL(f"{self.http.url}/api/event"), self.http.url)

    async def covers(self, directory: str) -> bool:
        if self.http.directory == directory:
            return True
        self._directory = self._directory or text(await self.request("GET", "/api/location"), "directory")
        return self._directory == directory

    async def _get(self, kind: type[T], path: str) -> T | None:
        answer = await unless_missing(self.read(_Answer[kind], path))  # type: ignore[valid-type]
        return answer.data if answer else None

    async def _pages(
        self, kind: type[T], path: str, limit: int, **query: str
    ) -> AsyncGenerator[tuple[list[T], bool], None]:
        """Each page, newest first, and whether it is the last."""
        shape = _Answer[list[kind]]  # type: ignore[valid-type]
        while page := await unless_missing(self.read(shape, path, limit=limit, **query)):
            if len(page.data) < limit or not (page.cursor and page.cursor.next):
                yield page.data, True
                return
            yield page.data, False
            query, limit = {"cursor": page.cursor.next}, _PAGE
        yield [], True

    async def _busy(self) -> set[str]:
        return set(await self._get(dict[str, Any], "/api/session/active") or ())

    async def info(self, session: str) -> Info | None:
        found = await self._get(_Session, _path(session))
        return found.info if found else None

    async def children(self, session: str) -> list[Info]:
        pages = self._pages(_Session, "/api/session", _PAGE, parentID=session)
        return [child.info async for page, _ in pages for child in page]

    async def changed(self, since: int | None) -> list[Info]:
        found: list[Info] = []
        async for page, _ in self._pages(_Session, "/api/session", 20):
            found += [session.info for session in page]
            if since is None or (found and found[-1].updated < since):
                break
        return [info for info in found if info.updated >= (since or 0)]

    async def history(self, session: str) -> AsyncGenerator[tuple[list[PastTurn], bool], None]:
        messages: list[Stored] = []
        shown = 0
        async for page, last in self._pages(Stored, f"{_path(session)}/message", 16):
            messages += page
            if last or len(messages) >= 2 * shown:  # so that a long history is gone through a few times only
                shown = len(messages)
                yield turns(session, messages[::-1]), last

    async def pending(self, session: str) -> list[Pending]:
        permissions = await self._get(list[PermissionAsked], f"{_path(session)}/permission") or ()
        forms = await self._get(list[Form], f"{_path(session)}/form") or ()
        return [
            *(Pending(ask.id, ask.source.message_id if ask.source else None, ask) for ask in permissions),
            *(Pending(form.id, form.source.message_id, FormCreated(form)) for form in forms),
        ]

    async def prompt_time(self, session: str, prompt_id: str) -> int | None:
        found = await self._get(Stored, f"{_path(session)}/message/{segment(prompt_id)}")
        return found.time.created if found else None

    async def reply(self, ask: Ask, reply: Reply) -> None:
        path, id = _path(ask.session_id or ""), segment(ask.request_id)
        message = {"message": reply.message} if isinstance(reply, Reject) and reply.message else {}
        if not isinstance(ask, UserInputRequest):
            decision = "once" if reply is True else "reject"
            await self.request("POST", f"{path}/permission/{id}/reply", {"decision": decision, **message})
        elif isinstance(reply, dict):
            many = {question.id for question in ask.questions if question.kind == "choices"}
            answer = {
                key: [value] if key in many and isinstance(value, str) else value
                for key, value in reply.items()
            }
            await self.request("POST", f"{path}/form/{id}/reply", {"answer": answer})
        else:
            await self.request("DELETE", f"{path}/form/{id}", None, **message)

    async def abort(self, session: str) -> None:
        await self.request("POST", f"{_path(session)}/interrupt")

    async def delete(self, session: str) -> None:
        await unless_missing(self.request("DELETE", _path(session)))


def _path(session: str) -> str:
    return f"/api/session/{segment(session)}"
