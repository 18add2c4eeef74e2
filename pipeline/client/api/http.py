"""JSON requests to one OpenCode server, about one directory."""

import json
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from attrs import field, frozen

from opencode_rx.errors import ServerError
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.sources.http import check, unreachable

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)  # the first request in a directory is slow


@frozen
class Http:
    pool: aiohttp.ClientSession = field(repr=False)
    url: str
    directory: str | None = None
    directory_key: str = "directory"  # the query parameter that names it

    @property
    def place(self) -> dict[str, str]:
        """Most routes silently use the server's own directory unless they are told ours."""
        return {self.directory_key: self.directory} if self.directory else {}

    async def request(self, method: str, path: str, body: Any = None, /, **query: str | int | None) -> Any:
        """The answer's JSON, or None for an empty one."""
        params = {key: value for key, value in {**self.place, **query}.items() if value is not None}
        data = None if body is None else aiohttp.JsonPayload(body, dumps=json.dumps)
        try:
            async with self.pool.request(
                method, self.url + path, params=params, data=data, timeout=_TIMEOUT, raise_for_status=check
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unreachable(self.url, error) from error
        if content and response.content_type != "application/json":  # an unknown route gets the web app
            raise ServerError(f"OpenCode at {self.url} has no route {method} {path}.", 404)
        try:
            return loads(content) if content else None
        except (msgspec.DecodeError, ValueError) as error:
            raise ServerError(f"OpenCode answered {method} {path} with bad JSON: {error}.", 502) from error


def segment(name: str) -> str:
    """`name` as one segment of a path, whatever it holds."""
    return quote(name, safe="").replace(".", "%2E") if name.strip(".") else "-"
