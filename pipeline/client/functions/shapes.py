"""Turns a Python type, or a JSON Schema, into a schema for the model and a check of what the model sends."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, get_args

import msgspec
from attrs import frozen

from opencode_rx.errors import OptionError

if TYPE_CHECKING:
    from referencing import Resource

Schema = dict[str, Any]


@frozen
class Shape:
    """A JSON Schema, and the function that makes a Python value from JSON that fits it.

    `parse` raises `ValueError` for JSON that does not fit, with a message that is meant for the model.
    """

    schema: Schema
    parse: Callable[[Any], Any]


def shape_of(kind: object) -> Shape:
    """Returns the shape of a type or of a JSON Schema. Raises `OptionError` if JSON cannot express it."""
    if isinstance(kind, Shape):
        return kind
    if isinstance(kind, Mapping):
        return _from_schema(kind)
    try:
        return _from_pydantic(kind) if is_pydantic(kind) else _from_msgspec(kind)
    except (TypeError, NameError, RuntimeError) as error:
        raise OptionError(f"{kind!r:.80} is not a type that JSON can express: {error}") from error


def to_json(value: object) -> Any:
    """Returns `value` as plain JSON. An object that has no JSON form becomes its `str`."""

    def convert(unknown: Any) -> Any:
        if hasattr(unknown, "model_dump"):
            return unknown.model_dump(mode="json", by_alias=True)
        return str(unknown)

    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=convert))


def is_pydantic(kind: object) -> bool:
    """Whether `kind`, or a type or constraint inside it, is one that only pydantic can check."""
    module = kind.__module__ if isinstance(kind, type) else type(kind).__module__
    if module.startswith(("pydantic", "annotated_types")) or hasattr(kind, "__pydantic_core_schema__"):
        return True
    return any(map(is_pydantic, get_args(kind)))


def _from_pydantic(kind: Any) -> Shape:
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter(kind)

    def parse(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except ValidationError as error:
            faults = [_located(fault["msg"], *fault["loc"]) for fault in error.errors()[:10]]
            raise ValueError("; ".join(faults)) from None

    return Shape(adapter.json_schema(), parse)


def _from_msgspec(kind: Any) -> Shape:
    """Covers the standard types, dataclasses, attrs classes and TypedDicts, with pydantic models inside."""
    models: dict[type, Shape] = {}
    definitions: Schema = {}

    def describe(model: type) -> Schema:
        if issubclass(model, PurePath):
            models[model] = Shape({"type": "string"}, lambda given: model(msgspec.convert(given, str)))
        elif is_pydantic(model):
            models[model] = _from_pydantic(model)
        else:
            raise TypeError(f"it holds a {model.__name__}.")
        return hoist(models[model].schema, definitions)

    def parse(value: Any) -> Any:
        return msgspec.convert(value, kind, dec_hook=lambda model, given: models[model].parse(given))

    schema = hoist(msgspec.json.schema(kind, schema_hook=describe), definitions)
    return Shape(with_definitions(schema, definitions), parse)


def _from_schema(given: Mapping[str, Any]) -> Shape:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    registry: Registry[Any] = Registry()  # an empty one, so that no `$ref` is fetched from the network
    try:
        schema = msgspec.json.decode(msgspec.json.encode(dict(given)))
        jsonschema.Draft202012Validator({"properties": {"$schema": {"type": "string"}}}).validate(schema)
        draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        draft.check_schema(schema)
        root = DRAFT202012.detect(schema).create_resource(schema)
        _check_references(root, registry.resolver_with_root(root))
    except (jsonschema.SchemaError, jsonschema.ValidationError) as error:
        raise OptionError(f"This is no JSON Schema: {_located(error.message, *error.path)}.") from None
    except Unresolvable as error:
        raise OptionError(f"The schema refers to {error.ref!r}, which is not a part of it.") from None
    except (TypeError, RecursionError) as error:
        raise OptionError(f"This is no JSON Schema: {error}.") from None
    validator = draft(schema, registry=registry, format_checker=draft.FORMAT_CHECKER)

    def parse(value: Any) -> Any:
        fault = jsonschema.exceptions.best_match(validator.iter_errors(value))
        if fault:
            raise ValueError(_located(fault.message, *fault.absolute_path))
        return value

    return Shape(schema, parse)


def _check_references(resource: "Resource[Any]", resolver: Any) -> None:
    """Resolves each `$ref` now. A validator would do so only after the model has been paid."""
    with suppress(KeyError, TypeError):
        resolver.lookup(resource.contents["$ref"])
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


def hoist(schema: Schema, definitions: Schema) -> Schema:
    """Returns `schema` without its `$defs`, which join `definitions`, so that it can be part of another."""
    for name, definition in schema.get("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise OptionError(f"Two different types are named {name}. Rename one of them.")
    return {key: value for key, value in schema.items() if key != "$defs"}


def with_definitions(schema: Schema, definitions: Schema) -> Schema:
    """Returns `schema` with the `$defs` that `hoist` collected."""
    return {**schema, "$defs": definitions} if definitions else schema


def _located(fault: str, *path: str | int) -> str:
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"{fault:.300} - at `${where}`" if where else f"{fault:.300}"
