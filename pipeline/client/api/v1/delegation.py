"""Delegation on 1.x, where two arguments of the `task` tool lead around a session's rules.

`task_id` resumes any session, under that one's rules, and `@path` in the prompt reads any file unasked.
No rule can match either. So a run with rules has the server ask about each delegation, and we check the call.
"""

import re

from opencode_rx.client.api.http import unless_missing
from opencode_rx.client.api.permissions import Gate
from opencode_rx.client.api.v1 import permissions
from opencode_rx.client.api.v1.catalog import V1Catalog
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.replies import Configuration, SessionReply
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import MARK, OUTSIDE, Grants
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
        root = await self._session(call.root_session_id)
        if root is None or MARK not in root.grants:
            return None  # the ask comes from the user's own configuration
        resumed = await self._session(call.input.get("task_id"))  # a made-up id starts a new subagent
        if resumed and not await self._descends(resumed, root.id):
            return _FOREIGN.format(resumed.id)

        name = str(call.input.get("subagent_type"))
        agents = {agent.name: agent.grants for agent in await V1Catalog(self._http).agents()}
        own = agents.get(name, ())
        rules = [*own, *(resumed.grants if resumed else permissions.unnamed(own))]
        nests = matching.may(rules, "task", "allow", "ask") and await self._allows_nesting()
        # With our plugin a subagent has the run's rules, so its own delegations come here too.
        has_plugin = any(grant.action == permissions.PLUGIN for grant in own)
        if nests and not has_plugin and matching.may(rules, "task", "allow"):
            return _NESTED.format(name)
        if (nests or _guards_files(root.grants)) and _MENTION.search(str(call.input.get("prompt"))):
            return _MENTIONED  # after `@agent`, a subagent delegates unasked

        effects = {permissions.before_gate(root.grants, name)}
        if call.session_id != call.root_session_id:
            caller = await self._session(call.session_id)
            callers = agents.get(caller.agent or "", ()) if caller else ()
            effects.add(matching.effect_on(callers, "task", name))
        if "deny" in effects:
            return _DENIED.format(name)
        return True if effects == {"allow"} else None

    async def _session(self, id: object) -> SessionReply | None:
        if not id:
            return None
        return await unless_missing(self._http.read(SessionReply, session_path(str(id))))

    async def _descends(self, session: SessionReply | None, root: str) -> bool:
        while session and session.parent_id != root:
            session = await self._session(session.parent_id)
        return session is not None

    async def _allows_nesting(self) -> bool:
        """Tells whether the server lets a subagent delegate. Older releases have no limit by default."""
        depth = (await self._http.read(Configuration, "/config")).subagent_depth
        if depth is None:
            return permissions.release(self._version) < (1, 19, 5)
        return depth > 1


def _guards_files(held: Grants) -> bool:
    """Tells whether a run's rules restrict what can be read."""
    ours = held[held.index(MARK) :]
    return any(matching.may(ours, action, "ask", "deny") for action in ("read", OUTSIDE))
