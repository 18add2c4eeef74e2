"""`Settings` as the configuration of 1.x."""

from typing import Any

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.config import Config
from opencode_rx.client.api.v1 import permissions
from opencode_rx.client.permissions.matching import Agent, Grants

_UNLISTED = {"temperature": True, "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]}}
_NO_PATTERNS = ("webfetch", "websearch", "question", "todowrite")  # in the configuration


class V1Config(Config):
    def initial(self) -> dict[str, Any]:
        settings, folder = self._settings, self._folder
        access = settings.access(folder)
        return {"provider": {settings.owner: {"options": access}}} if access else {}

    async def amendments(self, client: Client) -> dict[str, Any]:
        settings, folder = self._settings, self._folder
        catalog, config = client.catalog, dict[str, Any]()
        if settings.base_url and (id := settings.unlisted(await catalog.models())):
            config["provider"] = {settings.owner: {"models": {id: _UNLISTED}}}
        if settings.skills:  # our list replaces the user's
            theirs = (await client.http.request("GET", "/config")).get("skills", {}).get("paths", [])
            config["skills"] = {"paths": [*theirs, str(folder / "skills")]}
        if settings.sampling or settings.asks:
            grants = await client.rules.translate(settings.permissions)
            agents = {
                agent.name: settings.sampling | _asks(agent, grants) for agent in await catalog.agents()
            }
            config["agent"] = {name: changes for name, changes in agents.items() if changes}
        return config


def _asks(agent: Agent, grants: Grants) -> dict[str, Any]:
    """A subagent asks only by its own rules. If these fall short, a run denies delegation to it."""
    needed = {g for action in permissions.unasked(agent, grants) for g in permissions.about(grants, action)}
    permission: dict[str, Any] = {}
    its = list(filter(needed.__contains__, grants))
    if any(grant.effect == "ask" for grant in grants):
        its += permissions.gated([*agent.grants, *its, *permissions.unnamed(agent.grants)])
    for action, pattern, effect in its:
        if action not in _NO_PATTERNS:
            permission.setdefault(action, {})[pattern] = effect
        elif pattern == "*":
            permission[action] = effect
    return {"permission": permission} if permission and agent.subagent else {}
