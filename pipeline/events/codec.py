"""Events to flat JSON and back, without loss.

Values are checked against their declared types in both directions. An event that could not be read back is
therefore refused when it is written, before it can spoil a log.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import chain
from typing import Any, Union, get_args

import msgspec
from msgspec import convert
from msgspec.structs import astuple

from opencode_rx.errors import FormatError
from opencode_rx.events.content import Scope
from opencode_rx.events.shapes import read_shape, shaper
from opencode_rx.events.types import Event, UnknownEvent

_CLASSES: dict[str, type] = {cls.type: cls for cls in get_args(Event) if cls is not UnknownEvent}
_COMMON_FIELDS = ("type", "session_id", "root_session_id", "subagent_task_id", "origin", "time")

_CONTAINERS = (dict, list, tuple)
_DEEPEST = 700  # this leaves a reader room for its own calls, under Python's limit of 1,000
_UNFIT = (TypeError, ValueError, AttributeError, RecursionError, msgspec.MsgspecError)

_encode = msgspec.json.encode
_scope = lru_cache(1024)(Scope)  # so that the events of a session share one


def to_dict(event: Event) -> dict[str, Any]:
    """Returns the event as a flat dict of JSON values.

    Raises `FormatError` if a field has the wrong type, such as a `time` that is a float.
    """
    try:
        fields: dict[str, Any] = msgspec.to_builtins(_shaper(event.type)(event))
    except _UNFIT as error:
        raise _unwritable(event, error) from error
    return fields


def to_json(event: Event) -> bytes:
    """Returns the event as one line of UTF-8 JSON, without the line end."""
    try:
        fields = _shaper(event.type)(event)
        line = _encode(fields)
        if len(line) > 2 * _DEEPEST and _depth(msgspec.to_builtins(fields)) > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
    except _UNFIT as error:
        raise _unwritable(event, error) from error
    return line


def from_dict(data: dict[str, Any]) -> Event:
    """Builds the event that `to_dict` turned into `data`.

    A later release may have written it, so unknown fields are ignored, and an unknown type gives an
    `UnknownEvent`. Anything else that does not fit raises `FormatError`.
    """
    try:
        tag = data["type"]
        if tag in _CLASSES:
            return _event(convert(data, read_shape(_CLASSES[tag])))
        own = {name: value for name, value in data.items() if name not in _COMMON_FIELDS}
        fields = {**data, "type": UnknownEvent.type, "name": tag, "data": own}
        return _event(convert(fields, read_shape(UnknownEvent)))
    except KeyError as error:
        raise FormatError(f"Not an opencode-rx event: {error} is missing.") from error
    except _UNFIT as error:
        raise FormatError(f"Not an opencode-rx event: {error}.") from error


def from_json(line: bytes | str) -> Event:
    """Builds the event that `to_json` turned into `line`. See `from_dict`."""
    try:
        try:
            return _event(_decoder()(line))
        except msgspec.ValidationError:  # the type may be one of a later release
            return from_dict(msgspec.json.decode(line))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FormatError(f"Not an opencode-rx event: {error}.") from error


@cache
def _shaper(tag: str) -> Callable[[Event], object]:
    if tag == UnknownEvent.type:
        shaped = shaper(UnknownEvent)
        return lambda event: _as_it_came(shaped(event))
    if tag not in _CLASSES:
        raise TypeError("it is not one of our events. Use oc.Custom for an event of your own")
    return shaper(_CLASSES[tag])


def _as_it_came(unknown: Any) -> dict[str, Any]:
    if unknown.name in _CLASSES or not unknown.data.keys().isdisjoint(_COMMON_FIELDS):
        raise TypeError("it would be read back as another event. Use oc.Custom for an event of your own")
    common = {name: getattr(unknown, name) for name in _COMMON_FIELDS[1:]}
    return {"type": unknown.name, **common, **unknown.data}


def _unwritable(event: Event, cause: Exception) -> FormatError:
    return FormatError(f"A {type(event).__name__} cannot be written as JSON: {cause}.")


def _depth(value: object) -> int:
    """Returns how deeply the value's lists and dicts are nested."""
    depth = 0
    level: list[Any] = [value]
    while level:
        depth += 1
        members = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in members if isinstance(each, _CONTAINERS)]
    return depth


@cache
def _decoder() -> Callable[[bytes | str], Any]:
    shapes = tuple(map(read_shape, _CLASSES.values()))
    return msgspec.json.Decoder(Union[shapes]).decode  # noqa: UP007


def _event(parsed: Any) -> Event:
    """Builds an event from its shape."""
    values = astuple(parsed)
    event: Event = parsed.event_class(_scope(*values[:4]), *values[4:])
    return event
