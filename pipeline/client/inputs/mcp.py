"""The MCP servers that a run can bring. Their addresses, arguments and headers may hold secrets."""

import re
from collections.abc import Mapping, Sequence

from attrs import Factory, frozen
from attrs.validators import deep_iterable, deep_mapping, instance_of, matches_re, min_len

from opencode_rx.client.checks import IS_MAPPING, required
from opencode_rx.errors import OptionError

_OWNER = "An MCP server"
_TEXT = instance_of(str)
_ONE_LINE = matches_re(r"[^\r\n\0]*")


@frozen
class LocalMcp:
    """An MCP server that OpenCode starts as a program, and speaks to on standard input and output."""

    command: Sequence[str] = required(
        _OWNER,
        "a list of strings: the program, then its arguments",
        deep_iterable(_TEXT, instance_of((list, tuple))),
        min_len(1),
        repr=False,
    )
    env: Mapping[str, str] = required(
        _OWNER,
        "a mapping of strings to strings",
        deep_mapping(_TEXT, _TEXT, IS_MAPPING),
        default=Factory(dict),
        repr=False,
    )


@frozen
class RemoteMcp:
    """An MCP server that OpenCode reaches over HTTP."""

    url: str = required(
        _OWNER, "an http or https URL, with no spaces", matches_re(r"https?://\S+"), repr=False
    )
    headers: Mapping[str, str] = required(
        _OWNER,
        "a mapping of strings to strings, with no line break",
        deep_mapping(_ONE_LINE, _ONE_LINE, IS_MAPPING),
        default=Factory(dict),
        repr=False,
    )


Mcp = LocalMcp | RemoteMcp
"""An MCP server for a run to bring."""


def as_servers(given: Mapping[str, Mcp]) -> dict[str, Mcp]:
    """Checks the option `mcp`."""
    if not isinstance(given, Mapping) or not all(isinstance(server, Mcp) for server in given.values()):
        raise OptionError("mcp must map each server's name to a LocalMcp or a RemoteMcp.")
    for name in given:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise OptionError(f"An MCP server's name has only letters, digits, '_' and '-', unlike {name!r}.")
    return dict(given)


def config(server: Mcp) -> dict[str, object]:
    """Returns `server` as both versions take it. With OAuth on, a refusal would wait for a browser."""
    if isinstance(server, LocalMcp):
        return {"type": "local", "command": list(server.command), "environment": dict(server.env)}
    return {"type": "remote", "url": server.url, "headers": dict(server.headers), "oauth": False}
