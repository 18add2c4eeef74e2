"""What every route works with: the engine, the actor, and the request's JSON."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from attrs import frozen

from opencode_rx.engine import Actor, Engine, Invalid

T = TypeVar("T")

BODY_LIMIT = 32 << 20


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt field is an error: `threadId` would otherwise start a new thread in silence."""


@frozen
class Call:
    """An authenticated request. A route has no other way to the engine."""

    request: web.Request
    engine: Engine
    actor: Actor
    may_watch: Callable[[Actor, str], bool] | None

    def __getitem__(self, name: str) -> str:
        return self.request.match_info[name]

    async def body(self, shape: type[T]) -> T:
        # The limit of a sub-application is ignored in favour of its parent's.
        data = await self.request.clone(client_max_size=BODY_LIMIT).read()
        return parse(data.removeprefix(b"\xef\xbb\xbf"), shape)

    def cursor(self) -> int | None:
        """The later of the two, since a browser reconnects to its first URL with a newer header."""
        given = [self.request.query.get("after"), self.request.headers.get("Last-Event-ID")]
        cursors = [cursor for cursor in given if cursor]
        if not all(cursor.isascii() and cursor.isdigit() and len(cursor) < 16 for cursor in cursors):
            raise Invalid("`after` and Last-Event-ID take the id of an event, which is a whole number.")
        return max(map(int, cursors), default=None)


def parse(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"The body is not what this route takes: {error!s:.200}.") from error


def json(value: Any, status: int = 200) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json", headers=headers)
