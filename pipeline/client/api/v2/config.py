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

    async def amendments(self, client: Client) -> dict[str, Any]:
        settings = self._settings
        config: dict[str, Any] = {}
        unlisted = await self._unlisted(client)
        if unlisted:
            providers = await data(client.http, list[_Provider], "/api/provider")
            packages = {provider.id: provider.package for provider in providers}
            package = packages.get(settings.owner or "") or _COMPATIBLE
            config["providers"] = {settings.owner: {"package": package, "models": {unlisted: _UNLISTED}}}
        if settings.skills:
            config["skills"] = [str(self._folder / "skills")]
        return config
