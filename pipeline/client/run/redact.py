"""What a run's events keep out: the secrets that it knows of, and options that are not safe to show."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from attrs import asdict

from opencode_rx.client.inputs.mcp import LocalMcp, Mcp
from opencode_rx.client.options import Options
from opencode_rx.events.types import Event
from opencode_rx.operators.redact import Redactor
from opencode_rx.operators.secrets import finder, is_ordinary, secrets_among

# The options that `run_started.config` shows as they are. A new option stays private until it is named here.
_PUBLIC_OPTIONS = (
    "model",
    "provider",
    "effort",
    "agent",
    "command",
    "title",
    "read_only",
    "timeout",
    "idle_timeout",
    "tool_timeout",
    "max_steps",
    "max_tokens",
    "max_cost_usd",
)


def described(options: Options) -> dict[str, Any]:
    """Returns the options that were given as JSON, without credentials or anything said to the model."""
    public = {name: getattr(options, name) for name in _PUBLIC_OPTIONS}
    public["files"] = [file.label for file in options.files]
    public["permissions"] = [asdict(rule) for rule in options.permissions]
    public["functions"] = [function.name for function in options.functions]
    public["mcp"] = list(options.mcp)
    given = {name: value for name, value in public.items() if value}
    if options.tools is not None:  # an empty list counts: it means that no tool is offered
        given["tools"] = list(options.tools)
    return given


def secrets_in_url(url: str) -> list[str]:
    """Returns a URL's password and the values in its query."""
    return re.findall(r"(?<=:)[^:/@]+(?=@)|(?<==)[^&#]+", url)


def redactor_for(emit: Callable[[Event], None], secrets: Iterable[str], mcp: Mapping[str, Mcp]) -> Redactor:
    """Returns the redactor of a run that knows these secrets and brings these MCP servers.

    Unlike `op.redact`, it does not go by the formats of credentials. The run's caller may well have asked
    the model for a sample key or a test certificate, and must get the true answer.
    """
    certain = [*secrets, *(secret for server in mcp.values() for secret in _credentials(server))]
    possible = [setting for server in mcp.values() for setting in _settings(server)]
    everywhere = finder(secret for secret in certain if not is_ordinary(secret))
    return Redactor(emit, everywhere, in_errors=finder([*certain, *possible]))


def _credentials(server: Mcp) -> list[str]:
    if isinstance(server, LocalMcp):
        return secrets_among(server.env)
    return [_without_scheme(value) for value in secrets_among(server.headers)]


def _settings(server: Mcp) -> Iterator[str]:
    """Yields every setting of an MCP server. Any of them may be a secret that an error quotes."""
    if isinstance(server, LocalMcp):
        yield from server.command[1:]
        yield from server.env.values()
    else:
        yield from secrets_in_url(server.url)
        yield from map(_without_scheme, server.headers.values())


def _without_scheme(header: str) -> str:
    """Returns the token in a header such as `Bearer TOKEN`."""
    return header.rpartition(" ")[2]
