"""Permissions on 2.x, where a subagent starts with a copy of the session's rules."""

import posixpath
from collections.abc import Sequence

from opencode_rx.client.api.http import unless_missing
from opencode_rx.client.api.permissions import Rules
from opencode_rx.client.api.v2.http import data, pages, session_path, until_loaded
from opencode_rx.client.api.v2.replies import LocationReply, SessionReply
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import OUTSIDE, Grant, Grants, ListedAgent, Notice, Ruling
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.protocol.frames import Wire

ACTIONS = {
    "shell": ("shell",),
    "read": ("read", "grep", "glob"),
    "write": ("edit",),
    "web": ("webfetch", "websearch"),
    "delegation": ("subagent",),
    "todo": ("todowrite",),
}
_HARMLESS = ("question", "skill", "subagent", "todowrite")  # the built-in subagents lack some of these


class _State(Wire):
    status: str


class _Plugin(Wire):
    state: _State
    id: str = ""  # one that could not be loaded has none


class _Saved(Wire):
    """An approval that somebody gave with "always"."""

    action: str
    resource: str


class V2Rules(Rules):
    actions = ACTIONS

    async def has_plugin(self) -> bool:
        await until_loaded(self._http)
        plugins = await unless_missing(data(self._http, list[_Plugin], "/api/plugin")) or ()
        return any(each.id.startswith("opencode-rx") and each.state.status == "active" for each in plugins)

    def binds_subagents(self) -> bool:
        return True

    async def translate(self, rules: Sequence[Rule]) -> list[Grant]:
        """The server matches a path relative to the directory if it is in the project, and else in full."""
        if not any(map(matching.is_path, rules)):
            return matching.translate(rules, ACTIONS, None, lambda path: [path])
        at = await self._http.read(LocationReply, "/api/location")
        location = self._location(at.directory)
        return matching.translate(
            rules, ACTIONS, location, lambda path: [path, posixpath.relpath(path, at.directory)]
        )

    async def only(self, kept: list[str], grants: Grants) -> list[Grant]:
        return matching.deny_except(["*"], [*kept, OUTSIDE], grants)

    def keep_subagent_rules(self, kept: list[str], grants: Grants, agents: Sequence[ListedAgent]) -> Ruling:
        actions = [action for action in (*kept, OUTSIDE) if action not in _HARMLESS]
        stricter = [
            agent
            for agent in agents
            if agent.subagent and any(_loosened(agent, action, grants) for action in actions)
        ]
        if not stricter or "subagent" not in kept:
            return [], []
        message = (
            f"Delegation to {', '.join(agent.name for agent in stricter)} is denied, since on OpenCode 2.x "
            "a run's choice of tools would override the subagent's own stricter rules."
        )
        return matching.withhold("subagent", stricter, agents), [Notice("delegation_denied", message)]

    async def keep_asks(self, grants: Grants, agents: Sequence[ListedAgent]) -> Ruling:
        """An "always" that somebody once gave in this project beats an ask rule, but not a denial."""
        project = (await self._http.read(LocationReply, "/api/location")).project.id
        saved = await data(self._http, list[_Saved], "/api/permission/saved", projectID=project)
        kept: list[Grant] = []
        denied: list[Grant] = []
        for grant in grants:
            beaten = [_denial(grant, each) for each in saved if _beats(each, grant)]
            kept += [grant, *beaten]
            denied += beaten
        message = (
            f"Denied, since an earlier 'always' in this project would let it run unasked: "
            f"{', '.join(f'{grant.action} {grant.resource}' for grant in denied)}. "
            "Allow it by a rule, or run `opencode-rx install-plugin` on the server's machine."
        )
        return kept, [Notice("saved_permission", message)] if denied else []

    async def replace(self, session: str, held: Grants, grants: Grants) -> None:
        """Its subagents get them too, since the model can resume one. One at work only gains the denials."""
        rules = [grant._asdict() for grant in grants]
        await self._http.request("PATCH", session_path(session), {"permissions": rules})
        denials = [grant for grant in grants if grant.effect == "deny"]
        async for children, _ in pages(self._http, SessionReply, "/api/session", parentID=session):
            busy = await data(self._http, dict[str, object], "/api/session/active") if children else {}
            for child in children:
                await self.replace(child.id, held, [*child.grants, *denials] if child.id in busy else grants)


def _loosened(agent: ListedAgent, action: str, grants: Grants) -> bool:
    """Tells whether `agent` has a restriction on `action` that `grants` lack."""
    shared = {(grant.resource, grant.effect) for grant in grants if matching.overlap(grant.action, action)}
    its = matching.deciding(agent.grants, action)
    return any(grant.effect != "allow" and (grant.resource, grant.effect) not in shared for grant in its)


def _beats(saved: _Saved, grant: Grant) -> bool:
    """Tells whether `grant` asks about calls that `saved` lets through."""
    same_tool = matching.matches(grant.action, saved.action)
    return grant.effect == "ask" and same_tool and matching.overlap(grant.resource, saved.resource)


def _denial(ask: Grant, saved: _Saved) -> Grant:
    """Returns the denial of the calls that both match."""
    narrower = saved.resource if matching.matches(ask.resource, saved.resource) else ask.resource
    return Grant(saved.action, narrower, "deny")
