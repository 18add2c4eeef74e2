"""Reads the table of prices that `--prices` names."""

import json
import re
from pathlib import Path
from typing import Any

from opencode_rx.errors import OptionError
from opencode_rx.events.prices import Prices, Rate

_RATES = {"input": "input", "output": "output", "cacheread": "cache_read", "cachewrite": "cache_write"}
_WRAPPERS = ("provider", "providers", "models", "cost")  # the levels of OpenCode's own configuration
_DOLLARS = re.compile(r"\s*\$?(\d*\.?\d+)\s*")


def read_prices(path: Path) -> Prices:
    """Returns the prices in a JSON file, or raises `OptionError` with what is wrong in it."""
    import json5  # people write these files by hand, with comments and trailing commas

    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
        table = _entry(json5.loads(text, allow_duplicate_keys=False), "the table")
        if not table:
            raise OptionError("it is empty.")
        return Prices(table)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path} must map each model to its input and output rates: {error}") from error


def _entry(value: Any, name: str) -> Any:
    """Converts one level of the file: a `Rate` if it names any rate, and otherwise the levels below it."""
    if not isinstance(value, dict):
        raise OptionError(f"{name} has {json.dumps(value):.40} where `input` and `output` should be.")
    fields = {re.sub(r"[\s_-]", "", key.lower()): entry for key, entry in value.items()}
    if fields.keys() & _RATES:
        return _rate(fields, name)
    for wrapper in _WRAPPERS:
        if isinstance(fields.get(wrapper), dict):
            return _entry(fields[wrapper], name)
    return {key: _entry(entry, repr(key)) for key, entry in value.items()}


def _rate(fields: dict[str, Any], name: str) -> Rate:
    cache = fields.get("cache")
    if isinstance(cache, dict):  # 2.x writes `cache: {read, write}`
        del fields["cache"]
        fields |= {f"cache{key.lower()}": rate for key, rate in cache.items()}
    for key in fields:
        if key not in _RATES:
            raise OptionError(f"{name} has {key!r}, but the rates are {', '.join(_RATES.values())}.")
    for key in ("input", "output"):
        if key not in fields:
            raise OptionError(f"{name} has no `{key}`.")
    try:
        return Rate(**{_RATES[key]: _number(rate) for key, rate in fields.items()})
    except OptionError as error:
        raise OptionError(f"see {name}. {error}") from error


def _number(rate: Any) -> Any:
    """Converts a figure that was typed in quotes, such as "$0.40". `Rate` refuses any other text."""
    typed = _DOLLARS.fullmatch(rate) if isinstance(rate, str) else None
    return float(typed[1]) if typed else rate
