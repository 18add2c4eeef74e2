"""What a route is given: the request, the actor who sent it, and the engine or store to act on."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar

from attrs import frozen

from opencode_rx.engine import Actor, Engine, Invalid
from opencode_rx.storage.base import Store
from opencode_rx.web import body
from opencode_rx.web.archive import Archive
from opencode_rx.web.messages import Request

T = TypeVar("T")

MayWatch = Callable[[Actor, str], bool | Awaitable[bool]]
MayView = Callable[[Actor], bool | Awaitable[bool]]


async def awaited(answer: T | Awaitable[T]) -> T:
    """Returns the answer of an application's function, which may be async. A coroutine would count as yes."""
    if inspect.isawaitable(answer):
        return await answer
    return answer


@frozen
class RouteCall:
    """A request whose sender is known."""

    request: Request
    actor: Actor
    store: Store
    may_watch: MayWatch | None
    archive: Archive | None  # everyone's sessions, if the actor may see them
    _engine: Engine | None

    @property
    def has_engine(self) -> bool:
        """Whether the service has an engine, and not only a store."""
        return self._engine is not None

    @property
    def engine(self) -> Engine:
        """The engine. Only a service that has one lists the routes that use it."""
        assert self._engine
        return self._engine

    def __getitem__(self, name: str) -> str:
        """Returns a part of the path: `call["run"]` for the route `/chat/{run}`."""
        return self.request.parameters[name]

    async def body(self, shape: type[T], limit: int = body.LIMIT) -> T:
        """Reads the request's JSON as `shape`. An empty body counts as `{}`."""
        return body.parse(await body.read(self.request.body, limit) or b"{}", shape)

    def cursor(self) -> int | None:
        """Returns the id of the event after which a stream is to begin.

        It is the later of `?after=` and `Last-Event-ID`, because a browser reconnects to its first URL
        with a newer header.
        """
        given = {
            "after": self.request.query.get("after"),
            "Last-Event-ID": self.request.headers.get("Last-Event-ID"),
        }
        return max((_whole_number(name, text) for name, text in given.items() if text), default=None)

    def limit(self) -> int | None:
        """Returns `?limit=`, the greatest number of items that a list is to have."""
        text = self.request.query.get("limit")
        if not text:
            return None
        limit = _whole_number("limit", text)
        if limit == 0:
            raise Invalid("`limit` is at least 1.")
        return limit

    def follows(self) -> bool:
        """Says whether a stream is to wait for more events. With `?follow=false` it ends at the latest."""
        given = self.request.query.get("follow", "true")
        if given not in ("true", "false"):
            raise Invalid("`follow` is true or false.")
        return given == "true"


def _whole_number(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise Invalid(f"`{name}` takes a whole number.")
    return int(text)
