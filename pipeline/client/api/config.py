"""How the options of `launch` become the server's configuration."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from opencode_rx.client.api.base import Client
from opencode_rx.client.inputs import models
from opencode_rx.client.launch_options import Settings


class Config(ABC):
    """Writes `settings` as one version's configuration. The files that it refers to go in `folder`."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings = settings
        self._folder = folder

    @abstractmethod
    def initial(self) -> dict[str, Any]:
        """Returns the part that is known before the server starts."""

    async def amendments(self, client: Client) -> dict[str, Any]:
        """Returns the part that only a running server can tell us to add: a model that it does not know."""
        settings = self._settings
        if not (settings.base_url and settings.model):
            return {}
        if models.candidates(settings.model, settings.provider, await client.catalog.models()):
            return {}
        return await self._with_model(client, models.split(settings.model, settings.provider)[1])

    @abstractmethod
    async def _with_model(self, client: Client, id: str) -> dict[str, Any]:
        """Returns the configuration of a model that only `base_url` knows."""
