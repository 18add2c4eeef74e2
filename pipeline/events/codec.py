"""Events to flat JSON and back, without loss.

Values are checked against their declared types in both directions. An event that could not be read back is
therefore refused when it is written, before it can spoil a log.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, Literal, get_args, get_origin

import msgspec
from cattrs import Converter, override
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from cattrs.strategies import configure_tagged_union

from opencode_rx.errors import FormatError
from opencode_rx.events.content import Answer, Block, Scope
from opencode_rx.events.deltas import DraftDelta
from opencode_rx.events.types import Event, TextDelta, Thinking, UnknownEvent

_CLASSES: dict[str, type[Event]] = {cls.type: cls for cls in get_args(Event) if cls is not UnknownEvent}
_COMMON_FIELDS = ("type", "session_id", "root_session_id", "subagent_task_id", "origin", "time")

_CONTAINERS = (dict, list, tuple)
_DEEPEST = 700  # this leaves a reader room for its own calls, under Python's limit of 1,000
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
    shortcut = _DeltaFields.of(event) if type(event) in _DELTAS else None
    fields = shortcut or to_dict(event)
    try:
        line = msgspec.json.encode(fields)
        if len(line) > 2 * _DEEPEST and _depth(fields) > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        return line
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"A {type(event).__name__} cannot be written as JSON: {error}.") from error


def from_json(line: bytes | str) -> Event:
    """Builds the event that `to_json` turned into `line`. See `from_dict`."""
    try:
        if isinstance(line, bytes) and line.startswith(_DELTA_STARTS):
            return _decode_delta(line).event()
        return from_dict(msgspec.json.decode(line))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FormatError(f"Not an opencode-rx event: {error}.") from error


def _depth(value: object) -> int:
    """Returns how deeply the value's lists and dicts are nested."""
    depth, level = 0, [value]
    while level:
        depth += 1
        inside = [each.values() if isinstance(each, dict) else each for each in level]
        members = chain.from_iterable(each for each in inside if isinstance(each, Iterable))
        level = [each for each in members if isinstance(each, _CONTAINERS)]
    return depth


class _DeltaFields(msgspec.Struct, gc=False):
    """The JSON of a delta. Four events in five are deltas, and this way takes a third of the time."""

    type: Literal["text_delta", "thinking"]
    session_id: str | None
    root_session_id: str | None
    subagent_task_id: str | None
    origin: str
    time: int | None
    text: str
    part_id: str
    offset: int

    @staticmethod
    def of(delta: Any) -> "_DeltaFields | None":
        """Returns the fields of a delta that is plainly right. `to_dict` judges any other."""
        scope, time = delta.scope, delta.time
        if not (type(scope) is Scope and type(time) is type(delta.offset) is int and 0 <= time <= _LATEST):
            return None
        session, root, task = scope.session_id, scope.root_session_id, scope.subagent_task_id
        text, part = delta.text, delta.part_id
        if not (type(session) is type(root) is type(scope.origin) is type(text) is type(part) is str):
            return None
        if task is not None and type(task) is not str:
            return None
        return _DeltaFields(delta.type, session, root, task, scope.origin, time, text, part, delta.offset)

    def event(self) -> Event:
        """Returns the delta that has these fields."""
        delta: Any = DraftDelta()
        delta.scope = _scope(self.session_id, self.root_session_id, self.subagent_task_id, self.origin)
        delta.time, delta.text, delta.part_id, delta.offset = self.time, self.text, self.part_id, self.offset
        delta.__class__ = TextDelta if self.type == "text_delta" else Thinking
        event: Event = delta
        return event


_DELTAS = TextDelta, Thinking
_DELTA_STARTS = b'{"type":"text_delta",', b'{"type":"thinking",'
_decode_delta = msgspec.json.Decoder(_DeltaFields).decode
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
