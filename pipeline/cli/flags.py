"""The flags of `run` that stand for options of a run or of `launch`.

A flag with the name of its option needs only its line in `_FLAGS`. `options` converts the others.
"""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from opencode_rx.cli.price_file import read_prices
from opencode_rx.cli.schema_file import read_schema
from opencode_rx.client.inputs.mcp import LocalMcp, Mcp, RemoteMcp
from opencode_rx.client.permissions.rules import Effect, Rule
from opencode_rx.errors import OptionError

F = TypeVar("F", bound=Callable[..., Any])
_RULE: dict[str, Any] = {"metavar": "TOOL[=PATTERN]", "multiple": True}
_SECONDS: dict[str, Any] = {"metavar": "SECONDS", "type": float}

_FLAGS = (
    click.option(
        "--model", metavar="MODEL", help="PROVIDER/MODEL or a short name, if not OpenCode's default."
    ),
    click.option(
        "--provider", metavar="NAME", help="The provider; all of MODEL is then its id for the model."
    ),
    click.option("--base-url", metavar="URL", help="The provider's address."),
    click.option("--api-key-env", metavar="VARIABLE", help="The variable that holds the provider's key."),
    click.option("--temperature", type=float, help="From 0 to 2."),
    click.option("--top-p", type=float, help="From 0 to 1."),
    click.option("--effort", metavar="NAME", help="The model's variant, such as low or high."),
    click.option("--command", metavar="NAME", help="Run this slash command, with PROMPT as its arguments."),
    click.option("--agent", metavar="NAME", help="The agent, if not OpenCode's default."),
    click.option("--title", help="The session's title."),
    click.option("--system", help="Add this to the system prompt."),
    click.option("--context", multiple=True, help="Put this before the prompt."),
    click.option(
        "--file", "files", metavar="PATH|URL", multiple=True, help="Attach an image, a PDF or text."
    ),
    click.option(
        "--schema", metavar="FILE", type=Path, help="Print the answer as JSON that fits this schema."
    ),
    click.option("--read-only", is_flag=True, help="No shell, writing, web or MCP, for subagents too."),
    click.option("--tool", "tools", metavar="TOOL", multiple=True, help="Offer no tool but these."),
    click.option("--allow", **_RULE, help="Allow shell, read, write, web, delegation, skill, ..."),
    click.option("--ask", **_RULE, help="Ask before it."),
    click.option("--deny", **_RULE, help="Deny it."),
    click.option("--mcp", metavar="NAME=URL|COMMAND", multiple=True, help="Connect an MCP server."),
    click.option("--mcp-header", metavar="NAME=HEADER:VARIABLE", multiple=True, help="Send it a header."),
    click.option("--timeout", **_SECONDS, help="Stop after this long."),
    click.option("--idle-timeout", **_SECONDS, help="Stop after this much silence."),
    click.option("--tool-timeout", **_SECONDS, help="Stop if one tool call takes this long."),
    click.option("--max-steps", type=int, help="Stop after this many model calls."),
    click.option("--max-tokens", type=int, help="Stop after this many tokens."),
    click.option("--max-cost-usd", type=float, help="Stop after this many dollars."),
    click.option("--prices", metavar="FILE", type=Path, help='Rates as JSON: {"MODEL": {"input": 1, ...}}.'),
)


def flags(command: F) -> F:
    """Adds these flags to a click command."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def options(
    allow: Sequence[str],
    ask: Sequence[str],
    deny: Sequence[str],
    mcp: Sequence[str],
    mcp_header: Sequence[str],
    api_key_env: str | None,
    prices: Path | None,
    schema: Path | None,
    tools: Sequence[str],
    **same: Any,
) -> dict[str, Any]:
    """Returns the options that the flags ask for. `same` are those that need no conversion."""
    rules = [*_rules("allow", allow), *_rules("ask", ask), *_rules("deny", deny)]
    read = {
        # A rule with a pattern wins over one without, and otherwise the stricter does.
        "permissions": sorted(rules, key=lambda rule: (rule.pattern != "*", rule.tool != "*")),
        "mcp": _servers(mcp, mcp_header),
        "api_key": api_key_env and _variable(api_key_env),
        "price": prices and read_prices(prices),
        "output_type": schema and read_schema(schema),
        "tools": tools or None,
    }
    return {name: value for name, value in (same | read).items() if value is not None}


def _rules(effect: Effect, given: Sequence[str]) -> list[Rule]:
    parts = (each.partition("=") for each in given)
    return [Rule(tool, effect, pattern if equals else "*") for tool, equals, pattern in parts]


def _variable(name: str) -> str:
    """Returns a secret from the environment. It is no argument, since other users can see those."""
    if not os.environ.get(name):
        raise OptionError(
            "A secret is given as the name of an environment variable, and that one is not set."
        )
    return os.environ[name]


def _servers(given: Sequence[str], headers: Sequence[str]) -> dict[str, Mcp]:
    """Reads the flags `--mcp` and `--mcp-header`."""
    targets = {name: target for name, _, target in (each.partition("=") for each in given)}
    remote: dict[str, dict[str, str]] = {  # the headers of each server that has a URL
        name: {} for name, target in targets.items() if target.startswith(("http:", "https:"))
    }
    for name, _, rest in (each.partition("=") for each in headers):
        header, _, variable = rest.partition(":")
        if name not in remote:
            raise OptionError("--mcp-header must start with the name of an --mcp that has a URL.")
        remote[name][header] = _variable(variable.strip())
    try:
        return {
            name: RemoteMcp(target, remote[name]) if name in remote else LocalMcp(shlex.split(target))
            for name, target in targets.items()
        }
    except ValueError as error:
        raise OptionError(f"--mcp takes NAME=URL or NAME=COMMAND. {error}") from error
