"""The shape of each event's JSON, derived from the event's class.

A shape is a msgspec struct with the fields of the class, except that the scope is spread out and the type
is a tag. With it, msgspec checks, writes and parses an event without a Python call for each field.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import or_
from sys import float_info
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from msgspec import Meta, Struct, ValidationError, convert, defstruct, field
from msgspec.structs import FieldInfo, astuple, fields

from opencode_rx.events.content import Answer, Scope

_LATEST = 2**53  # up to here, every store and JavaScript hold a whole number exactly
_Time = Annotated[int, Meta(ge=-_LATEST, le=_LATEST)]
_Finite = Annotated[float, Meta(ge=-float_info.max, le=float_info.max)]
_SCOPE: list[Any] = [(each.name, each.type) for each in fields(Scope)]  # type: ignore[arg-type]


@cache
def read_shape(cls: Any) -> type[Struct]:
    """Returns the shape to parse an event into. It has defaults, since old events lack the newer fields."""
    own = [(each.name, each.type, _default(each)) for each in fields(cls)[1:]]
    return defstruct(cls.__name__, _SCOPE + own, tag=cls.type, namespace={"event_class": cls}, gc=False)


def shaper(cls: Any) -> Callable[[Any], Struct]:
    """Returns a function that puts an event of this class in its shape, and checks every value inside it."""
    own = [("time", _Time | None), *_checked_fields(cls)[2:]]
    shape = defstruct(cls.__name__, _SCOPE + own, tag=cls.type, gc=False)
    row = defstruct(cls.__name__, _SCOPE + own, array_like=True, gc=False)
    # Passing the keyword doubles the time of a check, so only a class with structs inside it gets it.
    is_nested = any(_holds_struct(annotation) for _, annotation in own)
    check: Any = partial(convert, from_attributes=True) if is_nested else convert

    def shaped(event: Any) -> Struct:
        try:
            return shape(*astuple(check(astuple(event.scope) + astuple(event)[1:], row)))
        except (ValidationError, TypeError):  # a check by name is slower, but its error names the field
            return convert(event, shape, from_attributes=True)

    return shaped


def _default(info: FieldInfo) -> Any:
    return field(default_factory=info.default_factory) if callable(info.default_factory) else info.default


def _checked_fields(cls: Any) -> list[tuple[str, Any]]:
    return [(each.name, _checked(each.type)) for each in fields(cls)]


@cache
def _checked(annotation: Any) -> Any:
    """Puts copies in the place of our own classes, whose instances msgspec would pass on unchecked."""
    origin = get_origin(annotation)
    if hasattr(annotation, "__struct_fields__"):
        tag = annotation.__struct_config__.tag
        return defstruct(annotation.__name__, _checked_fields(annotation), tag=tag, gc=False)
    if origin is tuple:
        return list[_checked(get_args(annotation)[0])]  # type: ignore[misc]
    if origin is UnionType or origin is Union:
        return reduce(or_, map(_checked, get_args(annotation)))
    if annotation == dict[str, Answer]:  # JSON turns NaN and infinity into null, which is no answer
        return dict[str, str | bool | int | _Finite | list[str]]
    return dict if annotation == dict[str, Any] else annotation  # JSON turns a key that is a number into text


def _holds_struct(annotation: Any) -> bool:
    return hasattr(annotation, "__struct_fields__") or any(map(_holds_struct, get_args(annotation)))
