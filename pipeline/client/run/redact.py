"""Keeps keys out of a run's events. A refusal may quote one, and a tool may print one."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from attrs import asdict, evolve, fields, has

from opencode_rx.client.inputs.mcp import LocalMcp, Mcp
from opencode_rx.client.options import Options
from opencode_rx.events.types import ErrorEvent, Event, Result, Retry, WarningEvent

T = TypeVar("T")

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION|COOKIE)(_|$)", re.IGNORECASE)
_SHORTEST = 8  # cutting out shorter ones would garble ordinary words
_ORDINARY = re.compile(r"[a-z]{,15}|\d{,15}|(~|\.|/[A-Za-z][a-z]*)/.*")  # `postgres`, a number, a path
_PRIVATE = ("system", "context", "price")
_OURS = ("scope", "type", "kind", "status", "tool_name", "model", "agent")  # programs match on these, and ids


def described(options: Options) -> dict[str, Any]:
    """The options that were given, as JSON, with no credential and nothing that was said to the model."""
    plain = asdict(options, recurse=False) | {
        "files": [file.label for file in options.files],
        "permissions": [asdict(rule) for rule in options.permissions],
        "mcp": list(options.mcp),
    }
    shown = {name: value for name, value in plain.items() if value and name not in _PRIVATE}
    return shown if options.tools is None else shown | {"tools": list(options.tools)}


def among(named: Mapping[str, str | None]) -> list[str]:
    """The values of those variables or headers whose names say that they are secret."""
    return [value for name, value in named.items() if value and _SECRET_NAME.search(name)]


def in_url(url: str) -> list[str]:
    """Its password, and the values in its query."""
    return re.findall(r"(?<=:)[^:/@]+(?=@)|(?<==)[^&#]+", url)


class Censor:
    """For every event but a delta. Errors lose all that may be secret, and the rest what surely is."""

    def __init__(self, secrets: Iterable[str], mcp: Mapping[str, Mcp]) -> None:
        self._secrets = [*secrets, *(secret for server in mcp.values() for secret in _credentials(server))]
        self._mcp = mcp
        self._sure = _spellings(secret for secret in self._secrets if not _ORDINARY.fullmatch(secret.strip()))

    def __call__(self, event: Event) -> Event:
        if isinstance(event, ErrorEvent | WarningEvent | Retry):
            return _cut(event, self._possible)
        if isinstance(event, Result) and event.error:
            event = evolve(event, error=_cut(event.error, self._possible))
        return _cut(event, self._sure) if self._sure else event

    @cached_property
    def _possible(self) -> list[str]:
        return _spellings(
            [*self._secrets, *(word for each in self._mcp.values() for word in _settings(each))]
        )


def _credentials(server: Mcp) -> list[str]:
    if isinstance(server, LocalMcp):
        return among(server.env)
    return [value.rpartition(" ")[2] for value in among(server.headers)]


def _settings(server: Mcp) -> Iterator[str]:
    if isinstance(server, LocalMcp):
        yield from (*server.command[1:], *server.env.values())
    else:
        yield from (*in_url(server.url), *(value.rpartition(" ")[2] for value in server.headers.values()))


def _spellings(secrets: Iterable[str]) -> list[str]:
    """As they are and as in JSON, the longest first, since one may hold another."""
    long = [secret for secret in map(str.strip, secrets) if len(secret) >= _SHORTEST]
    return sorted({*long, *(json.dumps(secret)[1:-1] for secret in long)}, key=len, reverse=True)


def _cut(value: T, secrets: Sequence[str]) -> T:
    """`value` itself if it holds none of them."""
    cut: Any = value
    if isinstance(value, str):
        for secret in secrets:
            cut = cut.replace(secret, "[redacted]")
    elif isinstance(value, dict):
        cut = {key: _cut(each, secrets) for key, each in value.items()}
    elif isinstance(value, list | tuple):
        cut = type(value)([_cut(each, secrets) for each in value])
    elif has(kind := type(value)):
        names = [f.name for f in fields(kind) if f.name not in _OURS and not f.name.endswith("id")]
        changes = {name: _cut(getattr(cut, name), secrets) for name in names}
        if any(new is not getattr(cut, name) for name, new in changes.items()):
            return evolve(cut, **changes)  # type: ignore[no-any-return]
    return value if cut is value or cut == value else cut
