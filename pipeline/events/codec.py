"""Events to flat JSON and back, without loss.

Values are checked against their declared types in both directions. An event that could not be read back is
therefore refused when it is written, before it can spoil a log.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, Literal, get_args, get_origin

import msgspec
from cattrs import Converter, override
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from cattrs.strategies import configure_tagged_union

from opencode_rx.errors import FormatError
from opencode_rx.events.content import Answer, Block, Scope
from opencode_rx.events.types import Event, UnknownEvent

_CLASSES: dict[str, type[Event]] = {cls.type: cls for cls in get_args(Event) if cls is not UnknownEvent}
_COMMON_FIELDS = ("type", "session_id", "root_session_id", "subagent_task_id", "origin", "time")

_OPTIONAL_TEXT = (str, type(None))
_LATEST = 2**53  # up to here, every store and JavaScript hold a whole number exactly

# The Python types that each plain annotation accepts. Left to itself, cattrs would coerce values: None to
# "None", and "false" to True.
_ACCEPTED: dict[Any, tuple[type, ...]] = {
    str: (str,),
    int: (int,),
    bool: (bool,),
    float: (float, int),
    Answer: (str, bool, int, float, list),
}


def to_dict(event: Event) -> dict[str, Any]:
    """Returns the event as a flat dict of JSON values.

    Raises `FormatError` if a field has the wrong type, such as a `time` that is a float.
    """
    try:
        scope = event.scope
        fields = {
            "type": event.type,
            "session_id": scope.session_id,
            "root_session_id": scope.root_session_id,
            "subagent_task_id": scope.subagent_task_id,
            "origin": scope.origin,
            **_writer(event.type)(event),
        }
        if not (
            isinstance(scope.origin, str)
            and isinstance(scope.session_id, _OPTIONAL_TEXT)
            and isinstance(scope.root_session_id, _OPTIONAL_TEXT)
            and isinstance(scope.subagent_task_id, _OPTIONAL_TEXT)
        ):
            raise TypeError("its scope holds something that is not text")
        if not -_LATEST <= (event.time or 0) <= _LATEST:
            raise TypeError(f"its time, {event.time}, is not milliseconds since 1970")
        return fields
    except (TypeError, AttributeError) as error:
        raise FormatError(f"A {type(event).__name__} cannot be written as JSON: {error}.") from error


def from_dict(data: dict[str, Any]) -> Event:
    """Builds the event that `to_dict` turned into `data`.

    A later release may have written it, so unknown fields are ignored, and an unknown type gives an
    `UnknownEvent`. Anything else that does not fit raises `FormatError`.
    """
    try:
        scope = _scope(data["session_id"], data["root_session_id"], data["subagent_task_id"], data["origin"])
        return _reader(data["type"])({**data, "scope": scope}, None)
    except KeyError as error:
        raise FormatError(f"Not an opencode-rx event: {error} is missing.") from error
    except Exception as error:  # cattrs raises a bare Exception for a wrong literal
        raise FormatError(f"Not an opencode-rx event: {error}.") from error


def to_json(event: Event) -> bytes:
    """Returns the event as one line of UTF-8 JSON, without the line end."""
    fields = to_dict(event)
    try:
        return msgspec.json.encode(fields)
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"A {type(event).__name__} cannot be written as JSON: {error}.") from error


def from_json(line: bytes | str) -> Event:
    """Builds the event that `to_json` turned into `line`. See `from_dict`."""
    try:
        return from_dict(msgspec.json.decode(line))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FormatError(f"Not an opencode-rx event: {error}.") from error


_scope = lru_cache(1024)(Scope)


@cache
def _writer(tag: str) -> Callable[[Any], dict[str, Any]]:
    if tag == UnknownEvent.type:
        return _write_unknown
    if tag not in _CLASSES:
        raise TypeError("it is not one of our events. Use oc.Custom for an event of your own")
    return make_dict_unstructure_fn(_CLASSES[tag], _converter(), scope=override(omit=True))


@lru_cache(256)
def _reader(tag: str) -> Callable[[dict[str, Any], Any], Event]:
    if tag in _CLASSES:
        return make_dict_structure_fn(_CLASSES[tag], _converter())
    return _read_unknown


def _write_unknown(event: UnknownEvent) -> dict[str, Any]:
    fields: dict[str, Any] = _converter().unstructure_attrs_asdict(event)
    if event.name in _CLASSES or not event.data.keys().isdisjoint(_COMMON_FIELDS):
        raise TypeError("it would be read back as another event. Use oc.Custom for an event of your own")
    return {"type": fields["name"], "time": fields["time"], **fields["data"]}


def _read_unknown(data: dict[str, Any], _: Any) -> Event:
    own = {name: value for name, value in data.items() if name not in _COMMON_FIELDS and name != "scope"}
    fields = {"scope": data["scope"], "time": data["time"], "name": data["type"], "data": own}
    return _converter().structure(fields, UnknownEvent)


@cache
def _converter() -> Converter:
    converter = Converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})
    for annotation, types in _ACCEPTED.items():
        for declared, accepted in ((annotation, types), (annotation | None, (*types, type(None)))):
            converter.register_structure_hook(declared, _only(*accepted))
            converter.register_unstructure_hook(declared, _only(*accepted))
    converter.register_structure_hook(Scope, _only(Scope))
    converter.register_unstructure_hook_factory(_is_literal, _one_of)
    # Free-form values are JSON already, and can be megabytes, so they are not copied.
    converter.register_structure_hook_func(lambda kind: kind == dict[str, Any], _only(dict))
    converter.register_unstructure_hook_func(lambda kind: kind == dict[str, Any], _only(dict))
    converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)
    configure_tagged_union(Block, converter, tag_generator=attrgetter("type"), tag_name="type")
    return converter


def _only(*types: type) -> Callable[..., Any]:
    """Returns a cattrs hook that passes values of these types on, and refuses all others."""

    def check(value: Any, _: Any = None) -> Any:
        if type(value) in types or (isinstance(value, types) and not isinstance(value, bool)):
            return value
        raise TypeError(f"expected {types[0].__name__}, got the {type(value).__name__} {value!r:.40}")

    return check


def _is_literal(annotation: Any) -> bool:
    origin: object = get_origin(annotation)
    return origin is Literal


def _one_of(literal: Any) -> Callable[[Any], Any]:
    """Returns a cattrs hook that passes the values of a `Literal` on, and refuses all others."""
    allowed = get_args(literal)

    def check(value: Any) -> Any:
        if value not in allowed:
            raise TypeError(f"expected one of {', '.join(allowed)}, got {value!r:.40}")
        return value

    return check
