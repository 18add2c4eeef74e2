"""The MCP servers that a run can bring. Their addresses, arguments and headers may hold secrets."""

import re
from collections.abc import Mapping, Sequence

from attrs import field, frozen

from opencode_rx.errors import OptionError


@frozen
class LocalMcp:
    """A program that OpenCode starts, and speaks to on standard input and output."""

    command: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(factory=dict, repr=False)

    def __attrs_post_init__(self) -> None:
        words = self.command if isinstance(self.command, list | tuple) else ()
        if not words or not all(isinstance(word, str) for word in words):
            raise OptionError(
                "An MCP server's command is a list of strings: the program, then its arguments."
            )
        _check_texts("env", self.env)


@frozen
class RemoteMcp:
    """A server that OpenCode reaches over HTTP."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(factory=dict, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.url, str) or not re.match(r"https?://\S+\Z", self.url):
            raise OptionError("An MCP server's url starts with http:// or https://, and has no spaces.")
        _check_texts("headers", self.headers)
        if any(re.search(r"[\r\n\0]", name + value) for name, value in self.headers.items()):
            raise OptionError("An MCP server's headers cannot hold a line break.")


Mcp = LocalMcp | RemoteMcp


def servers(given: Mapping[str, Mcp]) -> dict[str, Mcp]:
    if not isinstance(given, Mapping) or not all(isinstance(server, Mcp) for server in given.values()):
        raise OptionError("mcp must map each server's name to a LocalMcp or a RemoteMcp.")
    for name in given:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise OptionError(f"An MCP server's name has only letters, digits, '_' and '-', unlike {name!r}.")
    return dict(given)


def _check_texts(what: str, given: object) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(x, str) for pair in given.items() for x in pair):
        raise OptionError(f"An MCP server's {what} must map strings to strings.")


def config(server: Mcp) -> dict[str, object]:
    """As both versions take it. With OAuth on, a refused header would wait for a browser."""
    if isinstance(server, LocalMcp):
        return {"type": "local", "command": list(server.command), "environment": dict(server.env)}
    return {"type": "remote", "url": server.url, "headers": dict(server.headers), "oauth": False}
