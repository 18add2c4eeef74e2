"""The scripted model as OpenCode sees it: a provider, its models and their prices."""

from typing import Any

from opencode_rx.events.usage import Usage
from opencode_rx.testing.steps import Tokens

_INPUT, _OUTPUT, _CACHE_READ = 3, 15, 0.3  # dollars a million tokens
_LARGE, _SMALL = {"context": 200_000, "output": 8000}, {"context": 40_000, "output": 2000}
_LEAD = {"mode": "subagent", "description": "A subagent that may delegate in its turn"}


def config(url: str, major: int) -> dict[str, Any]:
    """Returns the configuration that makes the model at `url` the default of that major version."""
    access = {"baseURL": url, "apiKey": "scripted"}
    return {"model": "scripted/priced", "share": "disabled", **(_v1(access) if major == 1 else _v2(access))}


def _v1(access: dict[str, str]) -> dict[str, Any]:
    price = {"input": _INPUT, "output": _OUTPUT, "cache_read": _CACHE_READ}
    able = {"tool_call": True, "reasoning": True, "temperature": True, "attachment": True}
    models = _models(price, **able, modalities={"input": ["text", "image", "pdf"], "output": ["text"]})
    return {
        "provider": {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": access, "models": models}},
        "agent": {"lead": {**_LEAD, "permission": {"task": "allow"}}},
        # Older releases refuse this key at the top level, and pass over it here.
        "experimental": {"subagent_depth": 3},
    }


def _v2(access: dict[str, str]) -> dict[str, Any]:
    models = _models({"input": _INPUT, "output": _OUTPUT, "cache": {"read": _CACHE_READ}})
    package = "@opencode/ai/providers/openai-compatible"
    return {
        "providers": {"scripted": {"package": package, "settings": access, "models": models}},
        "agents": {"lead": _LEAD},
        "experimental": {"todo": True, "subagent_depth": 3},
    }


def _models(price: dict[str, Any], **common: Any) -> dict[str, Any]:
    return {
        "priced": {**common, "limit": _LARGE, "cost": price},
        "unpriced": {**common, "limit": _LARGE},
        "small": {**common, "limit": _SMALL, "cost": price},
    }


def bill(model: str, tokens: Tokens) -> Usage:
    """Returns the true usage and cost of a call."""
    fresh = tokens.input - tokens.cache_read
    price = (fresh * _INPUT + tokens.cache_read * _CACHE_READ + tokens.output * _OUTPUT) / 1e6
    cost = price if model in ("priced", "small") else None
    return Usage(tokens.input, tokens.output, tokens.cache_read, 0, tokens.reasoning, cost, cost is not None)
