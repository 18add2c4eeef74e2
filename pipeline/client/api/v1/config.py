"""`Settings` as the configuration of 1.x."""

from pathlib import Path
from typing import Any

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.v1 import permissions
from opencode_rx.client.api.v1.catalog import Catalog
from opencode_rx.client.launch_options import Settings
from opencode_rx.client.permissions.matching import Agent, Grants

_UNLISTED = {"temperature": True, "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]}}
_NO_PATTERNS = ("webfetch", "websearch", "question", "todowrite")  # in the configuration


def initial(settings: Settings, folder: Path) -> dict[str, Any]:
    access = settings.access(folder)
    return {"provider": {settings.owner: {"options": access}}} if access else {}


async def amendments(http: Http, settings: Settings, folder: Path) -> dict[str, Any]:
    """What depends on the user's own configuration, which only the running server knows."""
    catalog, config = Catalog(http), dict[str, Any]()
    if settings.base_url and (id := settings.unlisted(await catalog.models())):
        config["provider"] = {settings.owner: {"models": {id: _UNLISTED}}}
    if settings.skills:  # our list replaces the user's
        theirs = (await http.request("GET", "/config")).get("skills", {}).get("paths", [])
        config["skills"] = {"paths": [*theirs, str(folder / "skills")]}
    if settings.sampling or settings.asks:
        grants = await permissions.translate(http, settings.permissions)
        agents = {agent.name: settings.sampling | _asks(agent, grants) for agent in await catalog.agents()}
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
