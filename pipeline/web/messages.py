"""A request and a response in our own terms, so that a route does not depend on the web framework."""

from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import Any

import msgspec
from attrs import Factory, frozen


@frozen
class Request:
    """What a route needs of an HTTP request."""

    method: str
    path: str  # as the client sent it, for the log
    parameters: Mapping[str, str]  # the parts of the path that the route's pattern names
    query: Mapping[str, str]
    headers: Mapping[str, str]  # looked up in any letter case
    body: AsyncIterable[bytes]  # raises `Invalid` if the client breaks off
    native: Any  # the framework's own request, which the application's `actor` function takes


@frozen
class Response:
    """A response whose body is at hand."""

    status: int
    body: bytes = b""
    headers: Mapping[str, str] = Factory(dict)


@frozen
class EventStream:
    """A response of server-sent events. `sse.deliver` sends it."""

    body: AsyncGenerator[bytes, None]
    headers: Mapping[str, str] = Factory(dict)


def json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Returns `value` as a JSON response that no cache keeps."""
    standard = {
        "Content-Type": "application/json",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(status, msgspec.json.encode(value), {**standard, **(headers or {})})
