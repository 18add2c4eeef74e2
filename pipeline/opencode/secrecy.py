"""Keeps keys out of a run's events. A provider or an MCP server may quote one in its refusal."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attrs import asdict, evolve

from opencode_rx.events import ErrorEvent, Event, Result, Retry, WarningEvent
from opencode_rx.opencode.mcp import LocalMcp, Mcp
from opencode_rx.opencode.options import Options

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST = 8  # cutting out shorter ones would garble ordinary words
_PRIVATE = ("system", "context", "price")


def described(options: Options) -> dict[str, Any]:
    """The options that were given, as JSON, with no credential and nothing that was said to the model."""
    plain = asdict(options, recurse=False) | {
        "files": [file.label for file in options.files],
        "permissions": [asdict(rule) for rule in options.permissions],
        "mcp": list(options.mcp),
    }
    shown = {name: value for name, value in plain.items() if value and name not in _PRIVATE}
    return shown if options.tools is None else shown | {"tools": list(options.tools)}


def in_environment(env: Mapping[str, str | None]) -> list[str]:
    return [value for name, value in env.items() if value and _SECRET_NAME.search(name)]


def in_url(url: str) -> list[str]:
    """Its password, and the values in its query."""
    return re.findall(r"(?<=:)[^:/@]+(?=@)|(?<==)[^&#]+", url)


def redacted(event: Event, secrets: Iterable[str], mcp: Mapping[str, Mcp]) -> Event:
    if isinstance(event, ErrorEvent | WarningEvent | Retry):
        return evolve(event, message=_cut(event.message, [*secrets, *_of_servers(mcp)]))
    if isinstance(event, Result) and (error := event.error):
        return evolve(event, error=evolve(error, message=_cut(error.message, [*secrets, *_of_servers(mcp)])))
    return event


def _of_servers(mcp: Mapping[str, Mcp]) -> Iterator[str]:
    for server in mcp.values():
        if isinstance(server, LocalMcp):
            yield from (*server.command[1:], *server.env.values())
        else:
            yield from (*in_url(server.url), *(value.rpartition(" ")[2] for value in server.headers.values()))


def _cut(text: str, secrets: list[str]) -> str:
    for secret in sorted(map(str.strip, secrets), key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "[redacted]").replace(json.dumps(secret)[1:-1], "[redacted]")
    return text
