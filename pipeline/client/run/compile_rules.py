"""Turns a run's `permissions`, `tools` and `read_only` into the rules of its session.

Where a server would not keep a rule, the result denies more, and comes with a notice that says so.
"""

from collections.abc import Collection, Iterable, Sequence

from opencode_rx.client.api.base import Client
from opencode_rx.client.options import Options
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import OUTSIDE, Grant, Grants, ListedAgent, Notice, Ruling
from opencode_rx.client.permissions.rules import Rule, is_mcp

READ_ONLY = ("read", "delegation", "skill", "question", "todo")
_UNBOUND = "Delegation is denied, since on OpenCode {} a subagent ignores a run's denials."
_NO_PLUGIN = Notice(
    "plugin_missing",
    "This server lacks our plugin, so a shell line such as `cd . > file` gets past the rules. "
    "Run `opencode-rx install-plugin` on its machine, and restart it.",
)


async def compose(client: Client, options: Options, base: Grants, agents: Sequence[ListedAgent]) -> Ruling:
    """Returns the rules to put after `base`, which holds the agent's rules and the session's own."""
    rules = client.rules
    plugin = await rules.has_plugin()
    trusted = plugin and rules.binds_subagents()  # whether the plugin keeps the rules at every depth
    tools = READ_ONLY if options.read_only and options.tools is None else options.tools
    kept = matching.native(["*"] if tools is None else tools, rules.actions)

    # No rule can bring back a tool that `tools` leaves out.
    grants = [
        grant
        for grant in await rules.translate(options.permissions)
        if any(matching.overlap(grant.action, action) for action in (*kept, OUTSIDE))
    ]
    notices: list[Notice] = []
    if not trusted and _has("ask", grants):
        grants, notices = await rules.keep_asks(grants, agents)
    grants = matching.sparing_denials(grants, base)

    if tools is not None:
        before = [*base, *grants]
        grants += await rules.only(kept, before)
        if not trusted:
            withheld, more = rules.keep_subagent_rules(kept, before, agents)
            grants += withheld
            notices += more
    if options.read_only:  # whatever else `tools` may have named
        grants += matching.denials(matching.native(["shell", "write"], rules.actions))
    if not rules.binds_subagents() and _has("deny", grants):
        grants += matching.denials(rules.actions["delegation"])
        notices.append(Notice("delegation_denied", _UNBOUND.format(client.version)))
    if tools is not None and not {"delegation", "*"}.intersection(tools):  # the run does not want it anyway
        notices = [notice for notice in notices if notice.kind != "delegation_denied"]

    [shell] = rules.actions["shell"]
    notices += _about_shell(options, matching.deciding([*base, *grants], shell), plugin)
    if _has("ask", grants) or _has("deny", grants):
        grants += rules.gated([*base, *grants])
    return grants, notices + await _about_unknown_tools(client, options)


def hide(servers: Iterable[str], options: Options) -> list[Grant]:
    """Denies the tools of the MCP `servers` that are not this run's, since they carry others' credentials."""
    return matching.denials(_unowned([f"{name}_*" for name in servers], options.mcp))


def _has(effect: str, grants: Grants) -> bool:
    return any(grant.effect == effect for grant in grants)


def _about_shell(options: Options, deciding: Grants, plugin: bool) -> list[Notice]:
    """Warns where the shell, under the rules that are `deciding` for it, does more than the run expects."""
    notices = []
    overall = [(grant.resource, grant.effect) for grant in deciding]
    shut = " and ".join(tool for tool in ("read", "write") if Rule(tool, "deny") in options.permissions)
    if shut and ("*", "allow") in overall:
        notices.append(Notice("shell_open", f"The model can still {shut} files, through the shell."))
    restricted = _has("ask", deciding) or _has("deny", deciding)
    if restricted and not plugin and overall[-1] != ("*", "deny"):  # that would take the tool away
        notices.append(_NO_PLUGIN)
    return notices


async def _about_unknown_tools(client: Client, options: Options) -> list[Notice]:
    """Warns of names that match no MCP server. That is no error: they may be for another project."""
    named = {*(rule.tool for rule in options.permissions), *(options.tools or ())}
    names = _unowned(filter(is_mcp, named), options.mcp)
    if names:
        names = _unowned(names, await client.catalog.mcp())
    if not names:
        return []
    return [Notice("unknown_tool", f"No MCP server here has a tool like {', '.join(names)}.")]


def _unowned(tools: Iterable[str], servers: Collection[str]) -> list[str]:
    """Returns the MCP `tools` that belong to none of `servers`."""
    return sorted(tool for tool in tools if not any(matching.overlap(tool, f"{name}_*") for name in servers))
