"""The agents, models, skills and MCP servers of 1.x."""

import asyncio
from contextlib import suppress

from opencode_rx.client.api.catalog import LOAD_WITHIN, Catalog, McpStatus
from opencode_rx.client.api.http import segment
from opencode_rx.client.api.v1.replies import AgentReply, Configuration
from opencode_rx.client.inputs import mcp
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.inputs.models import ListedModel
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.permissions.matching import ListedAgent
from opencode_rx.errors import ServerError
from opencode_rx.protocol.frames import Wire

_LOADED_ON_FIRST_USE = ("/config/providers", "/agent", "/skill", "/mcp", "/experimental/tool/ids")

_NO_TIMEOUT = 2**31 - 1  # milliseconds. By default, a call of an MCP tool fails after a minute.


class _Cost(Wire):
    input: float
    output: float


class _Capabilities(Wire):
    temperature: bool
    input: dict[str, bool]


class _Model(Wire):
    cost: _Cost
    capabilities: _Capabilities
    variants: dict[str, object] | None = None


class _Provider(Wire):
    id: str
    models: dict[str, _Model]


class _Providers(Wire):
    providers: list[_Provider]


class _Skill(Wire):
    name: str
    location: str
    description: str | None = None


class V1Catalog(Catalog):
    async def load(self) -> None:
        """The server remembers a load that was interrupted, and then fails every turn in the directory."""
        loads = [self._http.request("GET", path) for path in _LOADED_ON_FIRST_USE]
        with suppress(TimeoutError):
            async with asyncio.timeout(LOAD_WITHIN):
                await asyncio.gather(*loads, return_exceptions=True)

    async def lacks_directory(self) -> bool:
        """Lists the directory's files, because most other routes accept any path."""
        try:
            await self._http.request("GET", "/file", path=".")
        except ServerError as error:
            return error.status == 500
        return False

    async def agents(self) -> list[ListedAgent]:
        return [_agent(agent) for agent in await self._http.read(list[AgentReply], "/agent")]

    async def models(self) -> list[ListedModel]:
        providers = (await self._http.read(_Providers, "/config/providers")).providers
        return [_model(each.id, id, model) for each in providers for id, model in each.models.items()]

    async def default_model(self) -> str | None:
        return (await self._http.read(Configuration, "/config")).model or None

    async def skills(self) -> list[ListedSkill]:
        listed = await self._http.read(list[_Skill], "/skill")
        return [ListedSkill(skill.name, skill.description or "", skill.location) for skill in listed]

    async def mcp(self) -> dict[str, str | None]:
        servers = await self._http.read(dict[str, McpStatus], "/mcp")
        return {name: status.fault for name, status in servers.items()}

    async def add_mcp(self, name: str, server: Mcp) -> None:
        config = {**mcp.config(server), "timeout": _NO_TIMEOUT}
        await self._http.request("POST", "/mcp", {"name": name, "config": config})

    async def until_offered(self, name: str, *, may_be_stale: bool) -> None:
        """There is nothing to wait for: 1.x takes the tools in as it connects."""

    async def remove_mcp(self, name: str) -> None:
        await self._http.request("POST", f"/mcp/{segment(name)}/disconnect")


def _agent(agent: AgentReply) -> ListedAgent:
    model = agent.model.name if agent.model else None
    return ListedAgent(agent.name, agent.grants, agent.mode != "primary", model, agent.mode != "subagent")


def _model(provider: str, id: str, model: _Model) -> ListedModel:
    priced = bool(model.cost.input or model.cost.output)
    reads = tuple(kind for kind, can in model.capabilities.input.items() if can)
    return ListedModel(
        provider, id, priced, model.capabilities.temperature, reads, tuple(model.variants or ())
    )
