"""The agents, models, skills and MCP servers of 2.x."""

import asyncio
from contextlib import suppress
from typing import TypeVar

from opencode_rx.client.api.catalog import Catalog, McpStatus
from opencode_rx.client.api.http import segment
from opencode_rx.client.api.v2.http import data, until_loaded
from opencode_rx.client.api.v2.replies import AgentReply, ModelRef
from opencode_rx.client.inputs import mcp
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.inputs.models import ListedModel
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.permissions.matching import ListedAgent
from opencode_rx.errors import ServerError
from opencode_rx.protocol.frames import Wire

T = TypeVar("T")

# These are in seconds.
_TOOLS_WITHIN = 10
_STALE_TOOLS_FOR = 1
_TOOLS_POLL = 0.01
_TOOLS_WITHOUT_PLUGIN = 0.25


class _Cost(Wire):
    input: float
    output: float


class _Capabilities(Wire):
    input: tuple[str, ...]
    temperature: bool = True


class _Variant(Wire):
    id: str


class _Model(Wire):
    provider_id: str
    id: str
    cost: list[_Cost]
    capabilities: _Capabilities
    variants: tuple[_Variant, ...] = ()
    package: str | None = None  # the code that calls the provider; without it, the model cannot be used


class _Default(Wire):
    data: ModelRef | None = None


class _Skill(Wire):
    id: str
    path: str
    description: str | None = None


class _McpServer(Wire):
    name: str
    status: McpStatus


class _Tools(Wire):
    """What our plugin says of the server's list of tools."""

    builds: int  # how often the server has put the list together
    servers: list[str]  # the MCP servers that have tools in it


class _PluginAnswer(Wire):
    output: _Tools


class V2Catalog(Catalog):
    async def load(self) -> None:
        """There is nothing to wait for: 2.x loads again what an abort has interrupted."""

    async def lacks_directory(self) -> bool:
        try:
            await self._http.request("GET", "/api/location")
        except ServerError as error:
            return "LocationNotFound" in str(error)
        return False

    async def agents(self) -> list[ListedAgent]:
        return [_agent(agent) for agent in await data(self._http, list[AgentReply], "/api/agent")]

    async def models(self) -> list[ListedModel]:
        return [
            _model(model) for model in await data(self._http, list[_Model], "/api/model") if model.package
        ]

    async def default_model(self) -> str | None:
        default = await self._http.read(_Default, "/api/model/default")
        return default.data.name if default.data else None

    async def skills(self) -> list[ListedSkill]:
        listed = await self._once_loaded(list[_Skill], "/api/skill")
        return [ListedSkill(skill.id, skill.description or "", skill.path) for skill in listed]

    async def mcp(self) -> dict[str, str | None]:
        servers = await self._once_loaded(list[_McpServer], "/api/mcp")
        return {server.name: server.status.fault for server in servers}

    async def add_mcp(self, name: str, server: Mcp) -> None:
        config = {**mcp.config(server), "codemode": False}  # each tool is offered by itself, as on 1.x
        await self._http.request("PUT", f"/api/experimental/mcp/{segment(name)}", {"config": config})

    async def until_offered(self, name: str, *, may_be_stale: bool) -> None:
        """The server builds its list of tools anew once no MCP server has come or gone for 100 ms.

        It gives no sign of that, so we ask our plugin. Without the plugin, we can only allow it some time.
        """
        try:
            first = latest = await self._tools()
        except ServerError as error:
            if error.status is None:
                raise
            await asyncio.sleep(_TOOLS_WITHOUT_PLUGIN)
            return
        with suppress(TimeoutError):  # the build may have come before we first asked
            async with asyncio.timeout(_STALE_TOOLS_FOR if name in first.servers else _TOOLS_WITHIN):
                while latest.builds == first.builds and (may_be_stale or name not in latest.servers):
                    await asyncio.sleep(_TOOLS_POLL)
                    latest = await self._tools()

    async def _tools(self) -> _Tools:
        answer = await self._http.send(_PluginAnswer, "POST", "/api/rpc/opencode-rx/tools", {"input": {}})
        return answer.output

    async def remove_mcp(self, name: str) -> None:
        await self._http.request("DELETE", f"/api/experimental/mcp/{segment(name)}")

    async def _once_loaded(self, kind: type[T], path: str) -> T:
        """Reads a list that is incomplete while a fresh directory loads."""
        await until_loaded(self._http)
        return await data(self._http, kind, path)


def _agent(agent: AgentReply) -> ListedAgent:
    model = agent.model.name if agent.model else None
    return ListedAgent(agent.id, agent.grants, agent.mode != "primary", model, agent.mode != "subagent")


def _model(model: _Model) -> ListedModel:
    priced = any(cost.input or cost.output for cost in model.cost)
    able, efforts = model.capabilities, tuple(variant.id for variant in model.variants)
    return ListedModel(model.provider_id, model.id, priced, able.temperature, able.input, efforts)
