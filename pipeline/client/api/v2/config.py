"""`Settings` as the configuration of 2.x."""

from typing import Any

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.config import Config
from opencode_rx.client.launch_options import Settings

_COMPATIBLE = "@opencode/ai/providers/openai-compatible"
_UNLISTED = {"capabilities": {"tools": True, "input": ["text", "image", "pdf"], "output": ["text"]}}


class V2Config(Config):
    def initial(self) -> dict[str, Any]:
        settings, folder = self._settings, self._folder
        access = settings.access(folder)
        return {"providers": {settings.owner: {"settings": access}}} if access else {}

    async def amendments(self, client: Client) -> dict[str, Any]:
        settings, folder = self._settings, self._folder
        providers = await _providers(client, settings) if settings.base_url or settings.sampling else {}
        config = {"providers": providers, "skills": settings.skills and [str(folder / "skills")]}
        return {key: value for key, value in config.items() if value}


async def _providers(client: Client, settings: Settings) -> dict[str | None, dict[str, Any]]:
    unlisted = settings.unlisted(await client.catalog.models())
    packages = {
        p["id"]: p.get("package") for p in (await client.http.request("GET", "/api/provider"))["data"]
    }
    providers: dict[str | None, dict[str, Any]] = {}
    if unlisted:
        package = packages[settings.owner] = packages.get(settings.owner) or _COMPATIBLE
        providers[settings.owner] = {"package": package, "models": {unlisted: _UNLISTED}}
    for id, package in packages.items() if settings.sampling else ():
        providers.setdefault(id, {})["body"] = _body(package or "", settings.sampling)
    return providers


def _body(package: str, sampling: dict[str, float]) -> dict[str, Any]:
    """2.x has no setting for sampling, only fields to add to the provider's own request."""
    camel = {name.replace("top_p", "topP"): value for name, value in sampling.items()}
    if package.endswith(("/google", "/google-vertex", "/gemini")):
        return {"generationConfig": camel}
    return {"inferenceConfig": camel} if package.endswith("/amazon-bedrock") else dict(sampling)
