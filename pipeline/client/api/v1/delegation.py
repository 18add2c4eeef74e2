"""Delegation on 1.x, where two arguments of the `task` tool lead around a session's rules.

`task_id` resumes any session, under that one's rules, and `@path` in the prompt reads any file unasked.
No rule can match either. So a ruled run has the server ask about each delegation, and we look at the call.
"""

import re
from typing import Any

from opencode_rx.client.api.http import Http, segment, unless_missing
from opencode_rx.client.api.permissions import Gate
from opencode_rx.client.api.v1 import permissions
from opencode_rx.client.api.v1.catalog import V1Catalog
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import MARK, Grants
from opencode_rx.events.types import ApprovalRequested, Ask, ToolUse

_MENTION = re.compile(r"(?<![\w`])@", re.ASCII)
_FOREIGN = "The session {} is no subagent of this one, so it cannot be resumed. Start a new subagent."
_DENIED = "Delegation to {} is denied."
_NESTED = "The agent {} could delegate beyond this run's rules, so it is not available. Use another."
_MENTIONED = "A word that starts with @ would be read as a file or an agent. Put it in backticks."


class V1Gate(Gate):
    def screens(self, ask: Ask) -> bool:
        return isinstance(ask, ApprovalRequested) and ask.action == "task" and bool(ask.tool_use_id)

    async def screen(self, call: ToolUse) -> bool | str | None:
        root = await _session(self._http, call.root_session_id)
        if MARK not in (ruled := permissions.read(root)):
            return None
        name, resumed = (
            str(call.input.get("subagent_type")),
            await _session(self._http, call.input.get("task_id")),
        )
        if resumed and not await _descends(self._http, resumed, root["id"]):
            return _FOREIGN.format(resumed["id"])

        agents = {agent.name: agent.grants for agent in await V1Catalog(self._http).agents()}
        its = agents.get(name, ())
        its = [*its, *(permissions.read(resumed) if resumed else permissions.unnamed(its))]
        nests = matching.may(its, "task", "allow", "ask") and await _may_nest(self._http, self._version)
        if nests and matching.may(its, "task", "allow"):
            return _NESTED.format(name)
        if (nests or _guards_files(ruled)) and _MENTION.search(str(call.input.get("prompt"))):
            return _MENTIONED  # after `@agent`, a subagent delegates unasked

        effects = {permissions.before_gate(ruled, name)}
        if call.session_id != call.root_session_id:
            caller = await _session(self._http, call.session_id)
            effects.add(permissions.before_gate(agents.get(caller.get("agent", ""), ()), name))
        return _DENIED.format(name) if "deny" in effects else effects == {"allow"} or None


async def _session(http: Http, id: object) -> dict[str, Any]:
    """Empty if there is none: for a `task_id` that the model made up, the server starts a new one."""
    return (await unless_missing(http.request("GET", f"/session/{segment(str(id))}")) if id else None) or {}


async def _descends(http: Http, session: dict[str, Any], root: str) -> bool:
    while (parent := session.get("parentID")) and parent != root:
        session = await _session(http, parent)
    return parent == root


async def _may_nest(http: Http, version: str) -> bool:
    depth = (await http.request("GET", "/config")).get("subagent_depth")
    return bool(depth > 1) if depth else permissions.release(version) < (1, 19, 5)


def _guards_files(held: Grants) -> bool:
    ours = held[held.index(MARK) :]
    return any(matching.may(ours, action, "ask", "deny") for action in ("read", permissions.OUTSIDE))
