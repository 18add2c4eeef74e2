"""What a server has to offer in one directory."""

from abc import ABC, abstractmethod

from opencode_rx.client.api.http import Http
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.inputs.models import ListedModel
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.permissions.matching import ListedAgent
from opencode_rx.protocol.frames import Wire

LOAD_WITHIN = 6  # seconds that stopping a run waits for a directory to load


class McpStatus(Wire):
    """How the connection to an MCP server stands, in the form that both versions give."""

    status: str
    error: str | None = None

    @property
    def fault(self) -> str | None:
        """What is wrong with the server, or None if it is connected."""
        if self.status == "connected":
            return None
        return self.error or self.status


class Catalog(ABC):
    """Lists the agents, models, skills and MCP servers of a directory."""

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    async def load(self) -> None:
        """Waits until an abort can no longer harm what the server loads for a directory's first turn."""

    @abstractmethod
    async def lacks_directory(self) -> bool:
        """Tells whether the server cannot open the directory. In doubt, it says no."""

    @abstractmethod
    async def agents(self) -> list[ListedAgent]:
        """Lists the agents, the default one first."""

    @abstractmethod
    async def models(self) -> list[ListedModel]:
        """Lists the models of the providers that the server can call."""

    @abstractmethod
    async def default_model(self) -> str | None:
        """Returns the configured model as `provider/model`, if there is one."""

    @abstractmethod
    async def skills(self) -> list[ListedSkill]:
        """Lists the skills."""

    @abstractmethod
    async def mcp(self) -> dict[str, str | None]:
        """Returns, for each MCP server, what is wrong with it, or None if it is connected."""

    @abstractmethod
    async def add_mcp(self, name: str, server: Mcp) -> None:
        """Adds or replaces an MCP server. `mcp` then tells whether it has connected."""

    @abstractmethod
    async def until_offered(self, name: str, *, may_be_stale: bool) -> None:
        """Waits until the next prompt will have the tools of an MCP server that has just connected.

        `may_be_stale` says that an earlier server of that name may have had other tools.
        """

    @abstractmethod
    async def remove_mcp(self, name: str) -> None:
        """Disconnects an MCP server, and takes its tools away."""
