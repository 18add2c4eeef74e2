"""The slash commands that a server has in one directory. `Prompts` runs them."""

from abc import ABC, abstractmethod

from opencode_rx.client.api.http import Http
from opencode_rx.client.inputs.commands import Command, Definition


class Commands(ABC):
    """Lists the commands, and reads what each one does."""

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    async def listed(self) -> list[Command]:
        """Returns the commands."""

    @abstractmethod
    async def definition(self, name: str) -> Definition:
        """Returns the definition of one of the listed commands."""
