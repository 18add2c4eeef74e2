"""The environment and the configuration that a launched server starts with."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from opencode_rx.errors import OptionError

Config = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]
"""OpenCode configuration, or a function from the major version to it."""

Env = Mapping[str, str | None]
"""Changes to an environment, where None removes a variable."""

_CONTENT = "OPENCODE_CONFIG_CONTENT"
# The lists that a later layer of configuration extends, where it would replace any other.
_ADDITIVE = {"instructions", "permissions", "plugin", "plugins", "skills"}


def environment(changes: Env) -> dict[str, str]:
    """Returns our environment with `changes`. Our own variables stay out, since the model's shell gets it."""
    changed = {**os.environ, **changes}
    return {
        name: value
        for name, value in changed.items()
        if value is not None and not name.startswith("OPENCODE_RX_")
    }


def holding(secret: str | None, changes: Env) -> list[str]:
    """Returns the names of the variables in the server's environment whose value is `secret`."""
    if not secret:
        return []
    return [name for name, value in environment(changes).items() if str(value).strip() == secret.strip()]


def configured(env: Mapping[str, str], config: Mapping[str, Any]) -> dict[str, str]:
    """Returns `env` with `config` laid over the inline configuration that it already has."""
    try:
        return {**env, _CONTENT: msgspec.json.encode(overlay(_inline(env), config)).decode()}
    except TypeError as error:
        raise OptionError(f"The configuration is not JSON: {error}.") from error


def for_version(config: Config | None, major: int) -> Mapping[str, Any]:
    """Returns what `config` says for that major version."""
    if callable(config):
        return config(major)
    return config or {}


def overlay(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two layers of configuration as OpenCode does, with `over` as the later one."""
    merged = dict(base)
    for key, new in over.items():
        old = merged.pop(key, None)  # among the rules of 1.x the later key wins, so the new keys go last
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
        cause = f" ({error})" if error else ""
        raise OptionError(f"{_CONTENT} is not a JSON object{cause}.")
    return content
