"""From stored JSON to entries."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from opencode_rx.errors import FormatError
from opencode_rx.events.codec import from_dict, from_json
from opencode_rx.events.content import Scope
from opencode_rx.events.types import Event, WarningEvent
from opencode_rx.storage.types import Entry

_entry = partial(tuple.__new__, Entry)  # `Entry._make`, without a Python call for each event


def entries(first: int, lines: Sequence[bytes]) -> list[Entry]:
    """Parses consecutive events, of which the first has the number `first`."""
    return list(map(_entry, enumerate(map(stored_event, lines), first)))


def stored_event(line: bytes | str) -> Event:
    """Parses one event. One that cannot be read becomes a warning, so that it hides no other."""
    try:
        return from_json(line)
    except FormatError as error:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return from_dict(_mended(msgspec.json.decode(line)))
        return WarningEvent(Scope(), None, "malformed", f"A stored event cannot be read. {error}")


def _mended(fields: dict[str, Any]) -> dict[str, Any]:
    """Mends what format 1 let into an event that was made by hand: a fraction of time, or a numeric id."""
    mended = {**fields, "origin": ""}
    if fields["time"] is not None:
        mended["time"] = int(fields["time"])
    for name in Scope.__match_args__:
        if fields[name] is not None:
            mended[name] = str(fields[name])
    return mended
