"""What a server has to offer in one directory."""

from abc import ABC, abstractmethod

from opencode_rx.client.api.http import Http
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.client.inputs.models import Model
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.permissions.matching import Agent

LOAD_WITHIN = 6  # seconds that stopping a run waits for a directory to load


class Catalog(ABC):
    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    async def load(self) -> None:
        """Returns when an abort can no longer harm what the server loads for a directory's first turn."""

    @abstractmethod
    async def lacks_directory(self) -> bool:
        """False if in doubt."""

    @abstractmethod
    async def agents(self) -> list[Agent]:
        """The default comes first."""

    @abstractmethod
    async def models(self) -> list[Model]:
        """Those of the providers that the server can call."""

    @abstractmethod
    async def default_model(self) -> str | None: ...

    @abstractmethod
    async def skills(self) -> list[ListedSkill]: ...

    @abstractmethod
    async def mcp(self) -> dict[str, str | None]:
        """For each MCP server, what is wrong with it, or None if it is connected."""

    @abstractmethod
    async def add_mcp(self, name: str, server: Mcp) -> None:
        """Adds or replaces a server. If it connects, the next prompt has its tools."""
