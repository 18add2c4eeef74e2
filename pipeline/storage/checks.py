"""Checks of a store's arguments. Making them before the back end is called makes all stores refuse alike."""

from collections.abc import Mapping, Sequence

from opencode_rx.errors import FormatError, OptionError
from opencode_rx.events.codec import to_json
from opencode_rx.events.types import BaseEvent, Event

_LARGEST = 2**53  # up to here, Redis's Lua and JavaScript are exact
_LONGEST_NAME = 4096
_LARGEST_APPEND = 500_000_000  # Redis takes 512 MB in one argument


def check_name(name: object) -> None:
    """Refuses what cannot be the name of a stream, record, account or writer."""
    if not (isinstance(name, str) and len(name) <= _LONGEST_NAME and _is_unicode(name)):
        raise OptionError(f"A name is valid Unicode of up to 4,096 characters, not {name!r:.60}.")


def check_count(what: str, count: object) -> None:
    """Refuses what is neither None nor a whole number that every store can hold."""
    if count is not None and not (type(count) is int and 0 <= count <= _LARGEST):
        raise OptionError(f"`{what}` is a whole number from 0 to 2**53, not {count!r}.")


def check_batch(batch: object) -> None:
    """Refuses what is not a writer's name and a number."""
    match batch:
        case (writer, int(number)):
            check_name(writer)
            check_count("batch", number)
        case _:
            raise OptionError(f"`batch` is a writer's name and a whole number, not {batch!r:.60}.")


def check_ttl(ttl: object) -> None:
    """Refuses what is neither None nor a positive number of seconds."""
    if ttl is not None and not (isinstance(ttl, int | float) and 0 < ttl < 1e10):
        raise OptionError(f"`ttl` is a positive number of seconds, or None for ever, not {ttl!r}.")


def check_amounts(amounts: Mapping[str, int]) -> None:
    """Refuses amounts that would not add up exactly."""
    for name, amount in amounts.items():
        check_name(name)
        if type(amount) is not int or abs(amount) > _LARGEST:
            raise OptionError("Amounts are whole numbers within 2**53: count money in a small unit.")


def check_marks(marks: Mapping[str, tuple[str, str]]) -> None:
    """Refuses marks that are not text. They are checked all at once, because an append can have many."""
    try:
        "".join([key + expected + new for key, (expected, new) in marks.items()]).encode()
    except (TypeError, ValueError):
        raise OptionError("`marks` maps text to a pair of texts: the expected value and the new.") from None


def lines_of(events: Sequence[Event]) -> list[bytes]:
    """Returns the JSON of each event. Raises `FormatError` for one that could not be read back."""
    try:
        lines = list(map(to_json, events))
    except FormatError:
        for event in events:
            if not isinstance(event, BaseEvent):
                kind = type(event).__name__
                raise OptionError(f"A stream holds events, not values of the type {kind}.") from None
        raise
    if sum(map(len, lines)) > _LARGEST_APPEND:
        raise OptionError("One append holds at most 500 MB of events. Append fewer at a time.")
    return lines


def _is_unicode(text: str) -> bool:
    """Tells whether the text is free of lone surrogates, which UTF-8 cannot hold."""
    return text.isascii() or text.encode(errors="replace").decode() == text
