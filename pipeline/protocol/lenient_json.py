"""Reads JSON as JavaScript writes it, where a string cut inside an emoji ends in half a surrogate pair."""

import json
import re
from typing import Any

import msgspec

_HALF = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


def mend(raw: bytes) -> str:
    """Returns `raw` with U+FFFD for each lone surrogate escape and each byte that is not UTF-8."""
    return _HALF.sub(lambda found: "\ufffd" if found[1] else found[0], raw.decode(errors="replace"))


def loads(raw: bytes) -> Any:
    """Decodes JSON, mending it first if a strict decoder refuses it."""
    try:
        return msgspec.json.decode(raw)
    except ValueError:
        return msgspec.json.decode(mend(raw))


def loads_with_halves(raw: bytes) -> Any:
    """Decodes JSON and keeps lone surrogates, for a caller that can pair them with what comes next."""
    return json.loads(raw.decode(errors="replace"))
