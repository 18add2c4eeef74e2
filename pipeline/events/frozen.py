"""The decorator of the events, and of the values that they carry.

To its users such a class is a frozen attrs class: `attrs.evolve`, `attrs.asdict` and cattrs all take it.
Underneath it is a msgspec `Struct`. That is built in a tenth of the time, and the garbage collector does not
walk it, which matters to a program that holds the events of a thousand runs. It also means that a
cycle of references through such a value is never freed, so use this only for plain data.
"""

from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
from msgspec import NODEFAULT, Struct, structs


class _AttrsFields:
    """Describes a class to attrs when that first asks. To describe them all at import would be slow."""

    def __get__(self, instance: object, cls: type[Struct]) -> Any:
        return _attrs_fields(cls)


@cache
def _attrs_fields(cls: type[Struct]) -> Any:
    fields = {field.name: _attrs_field(field) for field in structs.fields(cls)}
    return attrs.fields(attrs.make_class(cls.__name__, fields, repr=False, eq=False))


def _attrs_field(field: structs.FieldInfo) -> Any:
    if field.default_factory is not NODEFAULT:
        return attrs.field(type=field.type, factory=field.default_factory)
    return attrs.field(type=field.type, default=attrs.NOTHING if field.required else field.default)


class _Frozen(Struct, frozen=True, gc=False):
    __attrs_attrs__ = _AttrsFields()


def _refuse_change(*_: object) -> NoReturn:
    raise attrs.exceptions.FrozenInstanceError


if TYPE_CHECKING:  # type checkers allow `attrs.evolve` only on a class that attrs has decorated
    from attrs import frozen as frozen
else:

    def frozen(cls):
        """Returns the class as a frozen `Struct`, which refuses a change with the error that attrs has."""
        if not issubclass(cls, _Frozen):
            body = dict(vars(cls))
            del body["__dict__"], body["__weakref__"]
            # The kinds of block in a message have a `type`, by which msgspec tells them apart in JSON.
            cls = type(_Frozen)(cls.__name__, (_Frozen,), body, tag=body.get("type"))
        cls.__setattr__ = cls.__delattr__ = _refuse_change
        return cls
