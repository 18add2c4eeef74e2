"""Events to flat JSON and back, without loss."""

from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, get_args

import msgspec
from cattrs import Converter, override
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from cattrs.strategies import configure_tagged_union

from opencode_rx.errors import FormatError
from opencode_rx.events.content import Answer, Block, Scope
from opencode_rx.events.types import Event

_CLASSES: dict[str, type[Event]] = {cls.type: cls for cls in get_args(Event)}
_scope = lru_cache(1024)(Scope)


def _exactly(*kinds: type) -> Callable[[Any, Any], Any]:
    """cattrs would coerce: None to "None", and "false" to True."""

    def check(value: Any, _: Any) -> Any:
        if type(value) not in kinds:
            raise TypeError(f"expected {kinds[0].__name__}, got {type(value).__name__}")
        return value

    return check


@cache
def _converter() -> Converter:
    converter = Converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})
    for kinds in ((str,), (int,), (bool,), (float, int)):
        converter.register_structure_hook(kinds[0], _exactly(*kinds))
        converter.register_structure_hook(kinds[0] | None, _exactly(*kinds, type(None)))
    converter.register_structure_hook(Answer, _exactly(str, bool, int, float, list))
    converter.register_structure_hook(Answer | None, _exactly(str, bool, int, float, list, type(None)))
    converter.register_structure_hook(Scope, _exactly(Scope))
    # Free-form values are JSON already, and can be megabytes: they are not copied.
    converter.register_structure_hook_func(lambda kind: kind == dict[str, Any], _exactly(dict))
    converter.register_unstructure_hook_func(lambda kind: kind == dict[str, Any], lambda value: value)
    configure_tagged_union(Block, converter, tag_generator=attrgetter("type"), tag_name="type")
    return converter


@cache
def _writer(tag: str) -> Callable[[Event], dict[str, Any]]:
    return make_dict_unstructure_fn(_CLASSES[tag], _converter(), scope=override(omit=True))


@cache
def _reader(tag: str) -> Callable[[dict[str, Any], Any], Event]:
    if tag not in _CLASSES:
        raise ValueError(f"unknown type {tag!r}; a newer opencode-rx may have written it")
    return make_dict_structure_fn(_CLASSES[tag], _converter())


def to_dict(event: Event) -> dict[str, Any]:
    """The event as a flat dict of JSON values."""
    scope = event.scope
    return {
        "type": event.type,
        "session_id": scope.session_id,
        "root_session_id": scope.root_session_id,
        "subagent_task_id": scope.subagent_task_id,
        "origin": scope.origin,
        **_writer(event.type)(event),
    }


def from_dict(data: dict[str, Any]) -> Event:
    """The inverse of `to_dict`. Unknown fields are ignored."""
    try:
        scope = _scope(data["session_id"], data["root_session_id"], data["subagent_task_id"], data["origin"])
        return _reader(data["type"])({**data, "scope": scope}, None)
    except KeyError as error:
        raise FormatError(f"Not an opencode-rx event: {error} is missing.") from error
    except Exception as error:  # cattrs raises a bare Exception for a wrong literal
        raise FormatError(f"Not an opencode-rx event: {error}.") from error


def to_json(event: Event) -> bytes:
    """One line of UTF-8 JSON, without the line end."""
    return msgspec.json.encode(to_dict(event))


def from_json(line: bytes | str) -> Event:
    try:
        return from_dict(msgspec.json.decode(line))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FormatError(f"Not an opencode-rx event: {error}.") from error
