"""JSON requests to one OpenCode server, about one directory."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from attrs import field, frozen
from yarl import URL

from opencode_rx.errors import ServerError
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.sources.http import check, unreachable

T = TypeVar("T")
Query = str | int | None  # the value of a query parameter; None leaves the parameter out

READ_WITHIN = 60  # seconds. The first request in a directory is slow, because the server loads it.


@frozen
class HttpReply:
    """A server's answer to a request that it accepted."""

    headers: Mapping[str, str]
    content_type: str
    content: bytes


@frozen
class Http(ABC):
    """Sends requests, and turns every failure into a `ServerError` that names its cause."""

    pool: aiohttp.ClientSession = field(repr=False)
    url: str
    directory: str | None = None

    @property
    @abstractmethod
    def place(self) -> dict[str, str]:
        """The query that names our directory. Without it, most routes silently use the server's own."""

    def is_local(self, folder: str) -> bool:
        """Tells whether the server's `folder` is the one that we see under that name."""
        return URL(self.url).host in ("127.0.0.1", "localhost", "::1") and os.path.isdir(folder)

    def address(self, method: str, path: str) -> URL:
        """Returns the URL of `path`."""
        return URL(self.url + path)

    async def fetch(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, Query],
        within: float | None = READ_WITHIN,
    ) -> HttpReply:
        """Sends a request. It fails if the server is silent for `within` seconds."""
        if self.pool.closed:
            raise ServerError(f"The connection to {self.url} is closed: its `async with` block has ended.")
        params = {key: value for key, value in {**self.place, **query}.items() if value is not None}
        data = None if body is None else aiohttp.JsonPayload(body, dumps=json.dumps)
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=within)
        try:
            async with self.pool.request(
                method,
                self.address(method, path),
                params=params,
                data=data,
                timeout=timeout,
                raise_for_status=check,
            ) as response:
                return HttpReply(response.headers, response.content_type, await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unreachable(self.url, error) from error

    def decode(self, kind: type[T], response: HttpReply, route: str) -> T:
        """Returns the JSON of `response` as a `kind`. `route` names the request in an error."""
        if response.content and response.content_type != "application/json":
            # Both versions answer an unknown route with their web page.
            raise ServerError(f"OpenCode at {self.url} has no route {route}.", 404)
        try:
            return msgspec.convert(loads(response.content or b"null"), kind)
        except (msgspec.ValidationError, RecursionError) as error:
            raise ServerError(f"OpenCode answered {route} in an unknown form: {error}.", 502) from error
        except ValueError as error:
            raise ServerError(f"OpenCode answered {route} with bad JSON: {error}.", 502) from error

    async def send(self, kind: type[T], method: str, path: str, body: object = None, /, **query: Query) -> T:
        """Sends a request, and returns its answer as a `kind`."""
        return self.decode(kind, await self.fetch(method, path, body, query), f"{method} {path}")

    async def read(self, kind: type[T], path: str, /, **query: Query) -> T:
        """Gets `path` as a `kind`."""
        return await self.send(kind, "GET", path, **query)

    async def request(self, method: str, path: str, body: object = None, /, **query: Query) -> Any:
        """Sends a request whose answer has no fixed form, and returns its JSON, or None if it is empty."""
        return await self.send(object, method, path, body, **query)


async def unless_missing(request: Awaitable[T]) -> T | None:
    """Awaits `request`, and returns None if the server says that there is no such thing."""
    try:
        return await request
    except ServerError as error:
        if error.status == 404:
            return None
        raise


def segment(name: str) -> str:
    """Returns `name` as one segment of a path, whatever it holds."""
    if not name.strip("."):
        return "-"
    return quote(name, safe="").replace(".", "%2E")


def session_segment(session: str) -> str:
    """Returns a session's id as one segment of a path.

    The servers answer an id of the wrong form with 400 or 500. We make it an unknown id of the right form,
    so that the answer is 404, as for any other session that does not exist.
    """
    return segment(session if session.startswith("ses") else f"ses-{session}")
