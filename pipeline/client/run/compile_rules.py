"""From `permissions`, `tools` and `read_only` to a session's rules. In doubt, they deny."""

from collections.abc import Collection, Iterable, Sequence

from opencode_rx.client.api.base import Client
from opencode_rx.client.options import Options
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import Agent, Grant, Grants, Notice, Ruling
from opencode_rx.client.permissions.rules import Rule, is_mcp

READ_ONLY = ("read", "delegation", "skill", "question", "todo")
_UNBOUND = "Delegation is denied, since on OpenCode {} a subagent ignores a run's denials."


async def compose(client: Client, options: Options, base: Grants, agents: Sequence[Agent]) -> Ruling:
    """The rules to go after `base`, which is the agent's and the session's own."""
    rules = client.rules
    tools = READ_ONLY if options.read_only and options.tools is None else options.tools
    kept = matching.native(["*"] if tools is None else tools, rules.actions)
    given = await rules.translate(options.permissions)
    grants = [g for g in given if any(matching.overlap(g.action, k) for k in (*kept, "external_directory"))]
    notices: list[Notice] = []
    if any(grant.effect == "ask" for grant in grants):
        grants, notices = await rules.keep_asks(grants, agents)
        grants = matching.sparing_denials(grants, base)
    if tools is not None:
        fence, more = await rules.only(kept, [*base, *grants], agents)
        grants, notices = grants + fence, notices + more
    if options.read_only:  # whatever else `tools` may have named
        grants += matching.denials(matching.native(["shell", "write"], rules.actions))
    if not rules.binds_subagents() and any(grant.effect == "deny" for grant in grants):
        grants += matching.denials(rules.actions["delegation"])
        notices.append(("delegation_denied", _UNBOUND.format(client.version)))
    if any(grant.effect != "allow" for grant in grants):
        grants += rules.gated([*base, *grants])
    if tools is not None and not {"delegation", "*"}.intersection(tools):
        notices = [notice for notice in notices if notice[0] != "delegation_denied"]
    [shell] = rules.actions["shell"]
    if Grant(shell, "*", "allow") in matching.deciding([*base, *grants], shell):
        notices += _bypassed(options)
    return grants, notices + await _unmatched(client, options)


def hide(servers: Iterable[str], options: Options) -> list[Grant]:
    """The MCP servers of our other runs, with their credentials, are not for this one."""
    return matching.denials(_unowned([f"{name}_*" for name in servers], options.mcp))


def _bypassed(options: Options) -> list[Notice]:
    shut = " and ".join(tool for tool in ("read", "write") if Rule(tool, "deny") in options.permissions)
    return [("shell_open", f"The model can still {shut} files, through the shell.")] if shut else []


async def _unmatched(client: Client, options: Options) -> list[Notice]:
    """A rule may be meant for an MCP server that is elsewhere, so one that matches nothing is no error."""
    named = {*(rule.tool for rule in options.permissions), *(options.tools or ())}
    if names := _unowned(filter(is_mcp, named), options.mcp):
        names = _unowned(names, await client.catalog.mcp())
    return [("unknown_tool", f"No MCP server here has a tool like {', '.join(names)}.")] if names else []


def _unowned(tools: Iterable[str], servers: Collection[str]) -> list[str]:
    return sorted(tool for tool in tools if not any(matching.overlap(tool, f"{name}_*") for name in servers))
