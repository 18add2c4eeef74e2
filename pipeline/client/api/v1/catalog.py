"""The agents, models, skills and MCP servers of 1.x."""

import asyncio
from contextlib import suppress
from typing import Any

from opencode_rx.client.api.catalog import LOAD_WITHIN, Catalog
from opencode_rx.client.api.v1 import permissions
from opencode_rx.client.inputs import mcp
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.inputs.models import Model
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.permissions.matching import Agent
from opencode_rx.errors import ServerError

_LAZY = ("/config/providers", "/agent", "/skill", "/mcp", "/experimental/tool/ids")


class V1Catalog(Catalog):
    async def load(self) -> None:
        """The server remembers a load that was interrupted, and then fails every turn in the directory."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LOAD_WITHIN):
                await asyncio.gather(
                    *(self._http.request("GET", path) for path in _LAZY), return_exceptions=True
                )

    async def lacks_directory(self) -> bool:
        """Other routes take any path, and only a turn fails in it."""
        try:
            await self._http.request("GET", "/file", path=".")
        except ServerError as error:
            return error.status == 500
        return False

    async def agents(self) -> list[Agent]:
        return [
            Agent(agent["name"], permissions.read(agent), agent["mode"] != "primary", model_of(agent))
            for agent in await self._http.request("GET", "/agent")
        ]

    async def models(self) -> list[Model]:
        providers = (await self._http.request("GET", "/config/providers"))["providers"]
        return [_model(each["id"], id, model) for each in providers for id, model in each["models"].items()]

    async def default_model(self) -> str | None:
        return (await self._http.request("GET", "/config")).get("model") or None

    async def skills(self) -> list[ListedSkill]:
        listed = await self._http.request("GET", "/skill")
        return [ListedSkill(each["name"], each.get("description") or "", each["location"]) for each in listed]

    async def mcp(self) -> dict[str, str | None]:
        return {name: mcp.fault(status) for name, status in (await self._http.request("GET", "/mcp")).items()}

    async def add_mcp(self, name: str, server: Mcp) -> None:
        await self._http.request("POST", "/mcp", {"name": name, "config": mcp.config(server)})


def model_of(holder: dict[str, Any]) -> str | None:
    """The model of an agent or a session."""
    model = holder.get("model")
    return f"{model['providerID']}/{model.get('modelID') or model['id']}" if model else None


def _model(provider: str, id: str, model: dict[str, Any]) -> Model:
    cost, able = model["cost"], model["capabilities"]
    reads = tuple(kind for kind, can in able["input"].items() if can)
    return Model(provider, id, bool(cost["input"] or cost["output"]), able["temperature"], reads)
