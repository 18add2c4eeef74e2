"""The environment and configuration that a launched server starts with."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from opencode_rx.errors import OptionError

Config = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]
Env = Mapping[str, str | None]

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_ADDITIVE = {
    "instructions",
    "permissions",
    "plugin",
    "plugins",
    "skills",
}  # lists to which a later layer adds


def environment(changes: Env) -> dict[str, str]:
    """Ours with `changes`, where None removes. The model's shell can read it, so our secrets stay out."""
    changed = {**os.environ, **changes}
    return {k: v for k, v in changed.items() if v is not None and not k.startswith("OPENCODE_RX_")}


def configured(env: Mapping[str, str], config: Mapping[str, Any]) -> dict[str, str]:
    """`env` with `config` laid over the inline configuration that it already has."""
    if not config:
        return dict(env)
    try:
        return {**env, _CONTENT: msgspec.json.encode(overlay(_inline(env), config)).decode()}
    except TypeError as error:
        raise OptionError(f"The configuration is not JSON: {error}.") from error


def for_version(config: Config | None, major: int) -> Mapping[str, Any]:
    return config(major) if callable(config) else config or {}


def overlay(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, new in over.items():
        old = merged.pop(key, None)  # in 1.x rules the later key wins, so `over`'s keys go last
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            new = overlay(old, new)
        elif key in _ADDITIVE and isinstance(old, list) and isinstance(new, list):
            new = old + new
        merged[key] = new
    return merged


def _inline(env: Mapping[str, str]) -> dict[str, Any]:
    if not env.get(_CONTENT):
        return {}
    import json5  # OpenCode allows comments and trailing commas

    content, error, _ = json5.parse(env[_CONTENT])
    if error or not isinstance(content, dict):
        raise OptionError(f"{_CONTENT} is not a JSON object{f' ({error})' if error else ''}.")
    return content
