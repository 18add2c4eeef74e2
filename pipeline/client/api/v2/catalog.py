"""The agents, models, skills and MCP servers of 2.x."""

import asyncio
from typing import Any

from opencode_rx.client.api.catalog import Catalog
from opencode_rx.client.api.http import segment
from opencode_rx.client.api.v2 import permissions
from opencode_rx.client.inputs import mcp
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.inputs.models import Model
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.permissions.matching import Agent
from opencode_rx.errors import ServerError

_TOOLS_SETTLE = 0.25  # seconds. The server takes in new tools 100 ms after it connects, with no sign.


class V2Catalog(Catalog):
    async def load(self) -> None:
        pass

    async def lacks_directory(self) -> bool:
        try:
            await self._http.request("GET", "/api/location")
        except ServerError as error:
            return "LocationNotFound" in str(error)
        return False

    async def agents(self) -> list[Agent]:
        return [
            Agent(agent["id"], permissions.read(agent), agent["mode"] != "primary", model_of(agent))
            for agent in await self._get("agent")
        ]

    async def models(self) -> list[Model]:
        return [_model(model) for model in await self._get("model") if model.get("package")]

    async def default_model(self) -> str | None:
        return model_of({"model": await self._get("model/default")})

    async def skills(self) -> list[ListedSkill]:
        listed = await self._loaded("skill")
        return [ListedSkill(each["id"], each.get("description") or "", each["path"]) for each in listed]

    async def mcp(self) -> dict[str, str | None]:
        return {server["name"]: mcp.fault(server["status"]) for server in await self._loaded("mcp")}

    async def add_mcp(self, name: str, server: Mcp) -> None:
        config = {**mcp.config(server), "codemode": False}  # each tool is offered by itself, as on 1.x
        await self._http.request("PUT", f"/api/experimental/mcp/{segment(name)}", {"config": config})
        await asyncio.sleep(_TOOLS_SETTLE)

    async def _get(self, what: str) -> Any:
        return (await self._http.request("GET", f"/api/{what}")).get("data")

    async def _loaded(self, what: str) -> Any:
        await self._get("agent")  # this waits until a fresh directory has loaded, and some lists do not
        return await self._get(what)


def model_of(holder: dict[str, Any]) -> str | None:
    """The model of an agent or a session."""
    model = holder.get("model")
    return f"{model['providerID']}/{model['id']}" if model else None


def _model(model: dict[str, Any]) -> Model:
    priced = any(cost["input"] or cost["output"] for cost in model["cost"])
    able = model["capabilities"]
    return Model(
        model["providerID"], model["id"], priced, able.get("temperature", True), tuple(able["input"])
    )
