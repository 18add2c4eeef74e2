"""Permissions on 2.x, where a subagent starts with a copy of the session's rules."""

import posixpath
from collections.abc import Sequence
from typing import Any

from opencode_rx.client.api.http import segment
from opencode_rx.client.api.permissions import Rules
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import Agent, Grant, Grants, Ruling
from opencode_rx.client.permissions.rules import Rule

ACTIONS = {
    "shell": ("shell",),
    "read": ("read", "grep", "glob"),
    "write": ("edit",),
    "web": ("webfetch", "websearch"),
    "delegation": ("subagent",),
    "todo": ("todowrite",),
}
_HARMLESS = ("question", "skill", "subagent", "todowrite")  # the built-in subagents lack some of these


class V2Rules(Rules):
    actions = ACTIONS

    def binds_subagents(self) -> bool:
        return True

    async def translate(self, rules: Sequence[Rule]) -> list[Grant]:
        """A path is matched relative to the directory if it is in the project, and else in full."""
        at = await self._http.request("GET", "/api/location") if any(map(matching.is_path, rules)) else {}

        def paths(pattern: str) -> list[str]:
            path = matching.absolute(pattern, at["directory"])
            return [path, posixpath.relpath(path, at["directory"])]

        return matching.translate(rules, ACTIONS, paths)

    async def only(self, kept: list[str], grants: Grants, agents: Sequence[Agent]) -> Ruling:
        """The fence overrides a subagent's own rules too, so one that has stricter rules is withheld."""
        kept = [*kept, "external_directory"]
        fence = matching.fence(["*"], kept, grants)
        actions = [action for action in kept if action not in _HARMLESS]
        stricter = [
            agent
            for agent in agents
            if agent.subagent and any(_loosened(agent, action, grants) for action in actions)
        ]
        if not stricter or "subagent" not in kept:
            return fence, []
        message = (
            f"Delegation to {', '.join(agent.name for agent in stricter)} is denied, since on OpenCode 2.x "
            "a run's choice of tools would override the subagent's own stricter rules."
        )
        return [*fence, *matching.withhold("subagent", stricter, agents)], [("delegation_denied", message)]

    async def keep_asks(self, grants: Grants, agents: Sequence[Agent]) -> Ruling:
        """An "always" that somebody once gave in this project beats an ask rule, but not a denial."""
        project = (await self._http.request("GET", "/api/location"))["project"]["id"]
        saved = (await self._http.request("GET", "/api/permission/saved", projectID=project))["data"]
        kept: list[Grant] = []
        denied: list[Grant] = []
        for grant in grants:
            beaten = [
                _beaten(grant, each["action"], each["resource"]) for each in saved if grant.effect == "ask"
            ]
            denied += filter(None, beaten)
            kept += [grant, *filter(None, beaten)]
        message = (
            f"Denied, since an earlier 'always' in this project would let it run unasked: "
            f"{', '.join(f'{grant.action} {grant.resource}' for grant in denied)}. "
            "Allow it by a rule, or remove the saved permission in OpenCode."
        )
        return kept, [("saved_permission", message)] if denied else []

    async def replace(self, session: str, held: Grants, grants: Grants) -> None:
        """For its subagents too, since the model can resume one. One that is at work only gains denials."""
        await self._http.request(
            "PATCH", f"/api/session/{segment(session)}", {"permissions": written(grants)}
        )
        page = await self._http.request("GET", "/api/session", parentID=session)
        while page["data"]:
            busy = (await self._http.request("GET", "/api/session/active"))["data"]
            for child in page["data"]:
                stricter = [*read(child), *(grant for grant in grants if grant.effect == "deny")]
                await self.replace(child["id"], held, stricter if child["id"] in busy else grants)
            cursor = page["cursor"].get("next")
            page = await self._http.request("GET", "/api/session", cursor=cursor) if cursor else {"data": []}

    def gated(self, grants: Grants) -> list[Grant]:
        """The server itself lets a session resume only its own children."""
        return []


def read(holder: dict[str, Any]) -> list[Grant]:
    return [
        Grant(rule["action"], rule["resource"], rule["effect"]) for rule in holder.get("permissions") or ()
    ]


def written(grants: Grants) -> list[dict[str, str]]:
    return [grant._asdict() for grant in grants]


def _loosened(agent: Agent, action: str, grants: Grants) -> bool:
    """Whether `agent` has a restriction on `action` that `grants` lack."""
    shared = {(grant.resource, grant.effect) for grant in grants if matching.overlap(grant.action, action)}
    its = matching.deciding(agent.grants, action)
    return any(grant.effect != "allow" and (grant.resource, grant.effect) not in shared for grant in its)


def _beaten(ask: Grant, action: str, resource: str) -> Grant | None:
    if not (matching.matches(ask.action, action) and matching.overlap(ask.resource, resource)):
        return None
    return Grant(action, resource if matching.matches(ask.resource, resource) else ask.resource, "deny")
