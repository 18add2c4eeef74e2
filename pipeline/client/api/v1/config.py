"""`Settings` as the configuration of 1.x."""

from typing import Any

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.config import Config
from opencode_rx.client.api.v1.replies import Configuration

# What we assume of a model that only `base_url` knows.
_UNLISTED = {"temperature": True, "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]}}


class V1Config(Config):
    def initial(self) -> dict[str, Any]:
        access = self._settings.access(self._folder)
        return {"provider": {self._settings.owner: {"options": access}}} if access else {}

    async def amendments(self, client: Client) -> dict[str, Any]:
        settings = self._settings
        config: dict[str, Any] = {}
        unlisted = await self._unlisted(client)
        if unlisted:
            config["provider"] = {settings.owner: {"models": {unlisted: _UNLISTED}}}
        if settings.skills:
            theirs = (await client.http.read(Configuration, "/config")).skills
            config["skills"] = {"paths": [*theirs.paths, str(self._folder / "skills")]}  # it replaces theirs
        return config
