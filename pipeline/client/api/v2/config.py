"""`Settings` as the configuration of 2.x."""

from pathlib import Path
from typing import Any

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.v2.catalog import Catalog
from opencode_rx.client.launch_options import Settings

_COMPATIBLE = "@opencode/ai/providers/openai-compatible"
_UNLISTED = {"capabilities": {"tools": True, "input": ["text", "image", "pdf"], "output": ["text"]}}


def initial(settings: Settings, folder: Path) -> dict[str, Any]:
    access = settings.access(folder)
    return {"providers": {settings.owner: {"settings": access}}} if access else {}


async def amendments(http: Http, settings: Settings, folder: Path) -> dict[str, Any]:
    """What depends on the user's own configuration, which only the running server knows."""
    providers = await _providers(http, settings) if settings.base_url or settings.sampling else {}
    config = {"providers": providers, "skills": settings.skills and [str(folder / "skills")]}
    return {key: value for key, value in config.items() if value}


async def _providers(http: Http, settings: Settings) -> dict[str | None, dict[str, Any]]:
    unlisted = settings.unlisted(await Catalog(http).models())
    packages = {p["id"]: p.get("package") for p in (await http.request("GET", "/api/provider"))["data"]}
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
