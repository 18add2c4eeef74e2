"""Permissions on 1.x.

By itself, a subagent there inherits the session's deny rules, but neither their exceptions nor the ask rules.
Our plugin gives it all of them. Without the plugin, we deny the delegations that would skip an ask.
"""

import posixpath
import re
from collections.abc import Sequence

from opencode_rx.client.api.http import segment
from opencode_rx.client.api.permissions import Rules
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.replies import RESET, Configuration, PathsReply, SessionReply
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import OUTSIDE, Grant, Grants, ListedAgent, Notice, Ruling
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.protocol.v1.history import Stored

ACTIONS = {
    "shell": ("bash",),
    "read": ("read", "grep", "glob", "list", "lsp"),
    "write": ("edit",),
    "web": ("webfetch", "websearch"),
    "delegation": ("task",),
    "todo": ("todowrite",),
}
_NO_TOOLS = (OUTSIDE, "doom_loop", "invalid")
_WRITERS = ("write", "apply_patch", "patch", "multiedit")  # tools whose action is `edit`

# These actions match no tool. Rules with them are notes, which any process that follows a turn can read.
_GATE = "opencode-rx-gate"  # a rule about delegation, as it was before `gated` made it an ask
PLUGIN = "opencode-rx-plugin"  # our plugin adds this one to the configuration, and so to every agent

# The plugin makes the server ask about a line by putting a command like this before it.
_FORCED_ASK = Grant("bash", "${opencode_rx_*-}", "ask")


class V1Rules(Rules):
    actions = ACTIONS

    async def has_plugin(self) -> bool:
        configuration = await self._http.read(Configuration, "/config")
        return PLUGIN in (configuration.permission or ())

    def binds_subagents(self) -> bool:
        """Before 1.17, a subagent's first prompt wipes the rules of its session."""
        return release(self._version) >= (1, 17)

    async def translate(self, rules: Sequence[Rule]) -> list[Grant]:
        """The server matches a path relative to the repository's root, or to `/` outside a repository."""
        if not any(map(matching.is_path, rules)):
            return matching.translate(rules, ACTIONS, None, lambda path: [path])
        at = await self._http.read(PathsReply, "/path")
        location = self._location(at.directory)
        return matching.translate(
            rules, ACTIONS, location, lambda path: [posixpath.relpath(path, at.worktree)]
        )

    async def only(self, kept: list[str], grants: Grants) -> list[Grant]:
        """The other tools are denied by name, since a subagent that inherits a denial of `*` has none."""
        kept = [*kept, *_NO_TOOLS]
        ids = await self._http.read(list[str], "/experimental/tool/ids")
        tools = dict.fromkeys("edit" if id in _WRITERS else id for id in ids)
        others = [tool for tool in tools if tool not in kept]
        return matching.deny_except([*others, "*_*"], kept, grants)  # every MCP tool has an underscore

    def gated(self, grants: Grants) -> list[Grant]:
        more = [_FORCED_ASK] if matching.may(grants, "bash", "ask") else []
        if matching.may(grants, "task", "allow"):
            deciding = matching.deciding(grants, "task")
            more += [grant._replace(action=_GATE) for grant in deciding]
            more += [grant._replace(effect="ask") if grant.effect == "allow" else grant for grant in deciding]
        return more

    async def keep_asks(self, grants: Grants, agents: Sequence[ListedAgent]) -> Ruling:
        """Denies delegation to the agents that would act unasked. The model can name primary ones too."""
        unsafe = [agent for agent in agents if _skips_asks(agent, grants)]
        if not unsafe or not matching.may([Grant("*", "*", "allow"), *grants], "task", "allow", "ask"):
            return list(grants), []
        offered = ", ".join(agent.name for agent in unsafe if agent.subagent)
        message = (
            f"Delegation to {offered} is denied, since on OpenCode 1.x a subagent ignores a run's ask rules. "
            "To keep it, run `opencode-rx install-plugin` on the server's machine, and restart the server."
        )
        notices = [Notice("delegation_denied", message)] if offered else []
        return [*grants, *matching.withhold("task", unsafe, agents)], notices

    async def replace(self, session: str, held: Grants, grants: Grants) -> None:
        if list(grants[: len(held)]) == list(held):
            await self._append(session, grants[len(held) :])
        else:
            # A message's `tools` replace all the rules, so we send an empty message and delete it again.
            messages = f"{session_path(session)}/message"
            body = {"parts": [], "noReply": True, "tools": {RESET: True}}
            message = await self._http.send(Stored, "POST", messages, body)
            await self._append(session, grants)
            await self._http.request("DELETE", f"{messages}/{segment(message.info.id)}")
        await self._bind_children(session, _inherited(grants))

    async def _append(self, session: str, grants: Grants) -> None:
        rules = [
            {"permission": action, "pattern": pattern, "action": effect} for action, pattern, effect in grants
        ]
        await self._http.request("PATCH", session_path(session), {"permission": rules})

    async def _bind_children(self, session: str, grants: Grants) -> None:
        """Gives `grants` to the subagents of earlier turns, since the model can resume one."""
        if not grants:
            return
        for child in await self._http.read(list[SessionReply], f"{session_path(session)}/children"):
            if child.grants[-len(grants) :] != grants:
                await self._append(child.id, grants)
            await self._bind_children(child.id, grants)


def release(version: str) -> tuple[int, ...]:
    """Returns a version as numbers that can be compared."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def before_gate(grants: Grants, agent: str) -> str:
    """Returns what a delegation to `agent` would have met without `gated`."""
    return matching.effect_on([grant for grant in grants if grant.action == _GATE], _GATE, agent)


def unnamed(own: Grants) -> list[Grant]:
    """Returns the denials that a subagent's session gets for the tools that its `own` rules do not name."""
    return matching.denials({"task", "todowrite"} - {grant.action for grant in own})


def _skips_asks(agent: ListedAgent, grants: Grants) -> bool:
    """Tells whether `agent`, as a subagent without our plugin, could do unasked what `grants` ask about."""
    rules = [*agent.grants, *_inherited(grants), *unnamed(agent.grants)]
    asked = {grant.action for grant in grants if grant.effect == "ask"} - {OUTSIDE}
    return any(
        matching.may(_about(rules, action), action, "allow") and not _repeats(agent.grants, grants, action)
        for action in asked
    )


def _inherited(grants: Grants) -> list[Grant]:
    """Returns the rules that the server itself passes on to a subagent."""
    return [grant for grant in grants if grant.effect == "deny" or grant.action == OUTSIDE]


def _about(grants: Grants, action: str) -> list[Grant]:
    return [grant for grant in grants if grant.action != OUTSIDE and matching.overlap(grant.action, action)]


def _repeats(own: Grants, ours: Grants, action: str) -> bool:
    """Tells whether an agent's `own` rules for `action` end with ours, at least as far as our last ask."""
    own, ours = _about(own, action), _about(ours, action)
    last = max(index for index, grant in enumerate(ours) if grant.effect == "ask")
    return any(own[-count:] == ours[:count] for count in range(last + 1, len(ours) + 1))
