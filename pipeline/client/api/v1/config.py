"""`Settings` as the configuration of 1.x."""

from typing import Any

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.config import Config

# What we assume of a model that only `base_url` knows.
_UNLISTED = {"temperature": True, "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]}}


class V1Config(Config):
    def initial(self) -> dict[str, Any]:
        access = self._settings.access(self._folder)
        return {"provider": {self._settings.owner: {"options": access}}} if access else {}

    async def _with_model(self, client: Client, id: str) -> dict[str, Any]:
        return {"provider": {self._settings.owner: {"models": {id: _UNLISTED}}}}
