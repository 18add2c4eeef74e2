"""The shape of each event's JSON, derived from the event's class.

A shape is a msgspec struct with the fields of the class, except that the scope is spread out and the type
is a tag. With it, msgspec checks, writes and parses an event without a Python call for each field.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import attrgetter, or_
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import attrs
from msgspec import Meta, Struct, ValidationError, convert, defstruct, field
from msgspec.structs import astuple

from opencode_rx.events.content import Block, Scope

_LATEST = 2**53  # up to here, every store and JavaScript hold a whole number exactly
_Time = Annotated[int, Meta(ge=-_LATEST, le=_LATEST)]
_SCOPE = [(each.name, each.type) for each in attrs.fields(Scope)]


def shaper(cls: type) -> Callable[[Any], Struct]:
    """Returns a function that puts an event of this class in its shape, and checks every value inside it."""
    own = _written_fields(cls)[1:]
    own[0] = "time", _Time | None
    shape = _shape(cls, _SCOPE + own)
    row = defstruct(cls.__name__, _SCOPE + own, array_like=True, gc=False)
    values_of = attrgetter(*[f"scope.{name}" for name, _ in _SCOPE], *[name for name, _ in own])
    # Passing the keyword doubles the time of a check, and only a value of one of our classes needs it.
    check = partial(convert, from_attributes=True) if any(_nests(kind) for _, kind in own) else convert

    def shaped(event: Any) -> Struct:
        try:
            return shape(*astuple(check(values_of(event), row)))
        except ValidationError:  # checking by name takes twice as long, but its error names the field
            return convert(event, shape, from_attributes=True)

    return shaped


@cache
def read_shape(cls: type) -> type[Struct]:
    """Returns the shape to parse JSON into. It has defaults, since old events lack the newer fields."""
    fields: list[Any] = [(each.name, _read(each.type), _default(each)) for each in attrs.fields(cls)]
    return _shape(cls, _SCOPE + fields[1:] if fields[0][0] == "scope" else fields)


def _shape(cls: type, fields: list[Any]) -> type[Struct]:
    tag = getattr(cls, "type", None)
    return defstruct(cls.__name__, fields, tag=tag, namespace={"source": cls}, gc=False)


def _written_fields(cls: type) -> list[tuple[str, Any]]:
    return [(each.name, _written(each.type)) for each in attrs.fields(cls)]


@cache
def _written(annotation: Any) -> Any:
    """Puts shapes in the place of our own classes, whose instances msgspec would pass on unchecked."""
    origin = get_origin(annotation)
    if attrs.has(annotation):
        return _shape(annotation, _written_fields(annotation))
    if origin is tuple:
        return list[_written(get_args(annotation)[0])]  # type: ignore[misc]
    if origin is UnionType or origin is Union:
        return _union(_written, annotation)
    return dict if annotation == dict[str, Any] else annotation  # JSON turns a key that is a number into text


def _nests(annotation: Any) -> bool:
    """Tells whether a written field can hold one of our classes."""
    return hasattr(annotation, "source") or any(map(_nests, get_args(annotation)))


def _read(annotation: Any) -> Any:
    """msgspec builds our own classes by itself, but it needs shapes to tell the kinds of block apart."""
    if annotation == tuple[Block, ...]:
        return list[_union(read_shape, Block)]  # type: ignore[misc]
    return annotation


def _union(change: Callable[[Any], Any], union: Any) -> Any:
    return reduce(or_, map(change, get_args(union)))


def _default(attribute: Any) -> Any:
    if attribute.default is attrs.NOTHING:
        return field()
    factory = getattr(attribute.default, "factory", None)
    return field(default_factory=factory) if factory else attribute.default
