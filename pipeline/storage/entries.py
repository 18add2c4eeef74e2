"""From stored JSON to entries."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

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
            # Format 1 let a time with a fraction in.
            fields = msgspec.json.decode(line)
            return from_dict({**fields, "time": int(fields["time"])})
        return WarningEvent(Scope(), None, "malformed", f"A stored event cannot be read. {error}")
