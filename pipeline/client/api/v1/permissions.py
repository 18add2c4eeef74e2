"""Permissions on 1.x, where a subagent inherits the session's deny rules but not its ask rules."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from opencode_rx.client.api.http import segment
from opencode_rx.client.api.permissions import Rules
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import Agent, Grant, Grants, Ruling
from opencode_rx.client.permissions.rules import Rule

ACTIONS = {
    "shell": ("bash",),
    "read": ("read", "grep", "glob", "list", "lsp"),
    "write": ("edit",),
    "web": ("webfetch", "websearch"),
    "delegation": ("task",),
    "todo": ("todowrite",),
}
OUTSIDE = "external_directory"  # the one action whose every rule is inherited
_NO_TOOLS = (OUTSIDE, "doom_loop", "invalid")
_RESET = "opencode-rx-reset"  # matches no tool
_GATE = "opencode-rx-gate"  # nor does this. On the session, any process that follows the turn can read it.
_WRITERS = ("write", "apply_patch", "patch", "multiedit")  # tools whose action is `edit`


class V1Rules(Rules):
    actions = ACTIONS

    def gated(self, grants: Grants) -> list[Grant]:
        return gated(grants)

    def binds_subagents(self) -> bool:
        """Before 1.17, a subagent's first prompt wipes the denials that it inherited."""
        return release(self._version) >= (1, 17)

    async def translate(self, rules: Sequence[Rule]) -> list[Grant]:
        """Paths are matched relative to the repository's root, or to `/` outside one."""
        at = await self._http.request("GET", "/path") if any(map(matching.is_path, rules)) else {}
        return matching.translate(
            rules,
            ACTIONS,
            lambda path: [posixpath.relpath(matching.absolute(path, at["directory"]), at["worktree"])],
        )

    async def only(self, kept: list[str], grants: Grants, agents: Sequence[Agent]) -> Ruling:
        """Under a denial of `*` a subagent would have no tool at all, so the others are denied by name."""
        kept = [*kept, *_NO_TOOLS]
        tools = [
            "edit" if id in _WRITERS else id
            for id in await self._http.request("GET", "/experimental/tool/ids")
        ]
        others = [tool for tool in dict.fromkeys(tools) if tool not in kept]
        return matching.fence([*others, "*_*"], kept, grants), []  # every MCP tool has an underscore

    async def keep_asks(self, grants: Grants, agents: Sequence[Agent]) -> Ruling:
        """Denies delegation to the agents that would act unasked. The model can name primary ones too."""
        unsafe = [agent for agent in agents if unasked(agent, grants)]
        if not unsafe or not matching.may([Grant("*", "*", "allow"), *grants], "task", "allow", "ask"):
            return list(grants), []
        offered = ", ".join(agent.name for agent in unsafe if agent.subagent)
        message = (
            f"Delegation to {offered} is denied, since on OpenCode 1.x a subagent ignores a run's ask rules. "
            "To keep it, give the rules to `launch`, or put them in the subagent's configuration."
        )
        notices = [("delegation_denied", message)] if offered else []
        return [*grants, *matching.withhold("task", unsafe, agents)], notices

    async def replace(self, session: str, held: Grants, grants: Grants) -> None:
        path = f"/session/{segment(session)}"
        if list(grants[: len(held)]) != list(held):
            # PATCH only appends. A message's `tools` replace all rules, so an empty one is sent and deleted.
            body = {"parts": [], "noReply": True, "tools": {_RESET: True}}
            message = await self._http.request("POST", f"{path}/message", body)
            await self._http.request("PATCH", path, {"permission": written(grants)})
            await self._http.request("DELETE", f"{path}/message/{segment(message['info']['id'])}")
        else:
            await self._http.request("PATCH", path, {"permission": written(grants[len(held) :])})
        await self._bind_children(session, inherited(grants))

    async def _bind_children(self, session: str, grants: Grants) -> None:
        """The model can resume a subagent of an earlier turn, which has that turn's rules."""
        for child in await self._http.request("GET", f"/session/{segment(session)}/children"):
            if grants and read(child)[-len(grants) :] != grants:
                await self._http.request(
                    "PATCH", f"/session/{segment(child['id'])}", {"permission": written(grants)}
                )
            await self._bind_children(child["id"], grants)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def gated(grants: Grants) -> list[Grant]:
    """The rules to go after `grants`, so that each delegation that they allow comes to `gate`."""
    if not matching.may(grants, "task", "allow"):
        return []
    deciding = matching.deciding(grants, "task")
    asks = [grant._replace(effect="ask") if grant.effect == "allow" else grant for grant in deciding]
    return [*(grant._replace(action=_GATE) for grant in deciding), *asks]


def before_gate(grants: Grants, agent: str) -> str:
    """What a delegation to `agent` would have met without `gated`."""
    noted = [g.effect for g in grants if g.action == _GATE and matching.matches(g.resource, agent)]
    return noted[-1] if noted else "ask"


def read(holder: dict[str, Any]) -> list[Grant]:
    rules = holder.get("permission") or ()
    return [Grant(r["permission"], r["pattern"], r["action"]) for r in rules if r["permission"] != _RESET]


def written(grants: Grants) -> list[dict[str, str]]:
    return [
        {"permission": action, "pattern": pattern, "action": effect} for action, pattern, effect in grants
    ]


def unasked(agent: Agent, grants: Grants) -> list[str]:
    """The actions that `grants` ask about, and that `agent` could take unasked as a subagent."""
    its = [*agent.grants, *inherited(grants), *unnamed(agent.grants)]
    asked = dict.fromkeys(g.action for g in grants if g.effect == "ask" and g.action != OUTSIDE)
    return [
        action
        for action in asked
        if matching.may(about(its, action), action, "allow") and not _repeats(agent.grants, grants, action)
    ]


def unnamed(its: Grants) -> list[Grant]:
    """What a subagent's new session denies, unless the agent has a rule for it."""
    return matching.denials({"task", "todowrite"} - {grant.action for grant in its})


def inherited(grants: Grants) -> list[Grant]:
    return [grant for grant in grants if grant.effect == "deny" or grant.action == OUTSIDE]


def about(grants: Grants, action: str) -> list[Grant]:
    return [grant for grant in grants if grant.action != OUTSIDE and matching.overlap(grant.action, action)]


def _repeats(its: Grants, ours: Grants, action: str) -> bool:
    """Whether an agent's rules for `action` end with ours, at least as far as our last ask."""
    its, ours = about(its, action), about(ours, action)
    last = max(index for index, grant in enumerate(ours) if grant.effect == "ask")
    return any(its[-count:] == ours[:count] for count in range(last + 1, len(ours) + 1))
