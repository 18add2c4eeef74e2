"""`Settings` as the configuration of 2.x."""

from typing import Any

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.config import Config
from opencode_rx.client.api.v2.http import data
from opencode_rx.protocol.frames import Wire

# What we assume of a provider and a model that only `base_url` knows.
_COMPATIBLE = "@opencode/ai/providers/openai-compatible"
_UNLISTED = {"capabilities": {"tools": True, "input": ["text", "image", "pdf"], "output": ["text"]}}


class _Provider(Wire):
    id: str
    package: str | None = None


class V2Config(Config):
    def initial(self) -> dict[str, Any]:
        access = self._settings.access(self._folder)
        return {"providers": {self._settings.owner: {"settings": access}}} if access else {}

    async def _with_model(self, client: Client, id: str) -> dict[str, Any]:
        owner = self._settings.owner
        providers = await data(client.http, list[_Provider], "/api/provider")
        package = next((each.package for each in providers if each.id == owner), None) or _COMPATIBLE
        return {"providers": {owner: {"package": package, "models": {id: _UNLISTED}}}}
