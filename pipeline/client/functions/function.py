"""A Python function as a tool: its name, its schema, and calling it with the arguments of a model."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, get_type_hints

import msgspec
from attrs import frozen

from opencode_rx.client.functions.shapes import (
    Schema,
    Shape,
    hoist,
    is_pydantic,
    shape_of,
    to_json,
    with_definitions,
)
from opencode_rx.client.permissions.rules import NAMES, group_of
from opencode_rx.errors import Error, OptionError

NAME_LIMIT = 50  # providers allow a tool 64 characters, and OpenCode puts the MCP server's name in front


class ToolError(Error):
    """Raise it in a function to tell the model why its call failed. The model reads no other exception."""


@frozen
class Function:
    """A function that a model can call. `Function.of` reads all of it from the signature."""

    name: str
    description: str
    schema: Schema
    _body: Callable[..., Any]
    _shapes: dict[str, Shape]
    _context_parameter: str | None

    @classmethod
    def of(cls, body: Callable[..., Any], context: type | None = None, name_limit: int = NAME_LIMIT) -> Self:
        """Reads the signature of `body`. Raises `OptionError` if it cannot be a tool.

        A parameter of the type `context` is filled in by us, and the model does not see it.
        """
        plain = body.func if isinstance(body, partial) else body
        name = _name_of(plain, name_limit)
        shapes: dict[str, Shape] = {}
        required, context_parameter = [], None
        for parameter in _parameters(body, plain):
            if parameter.annotation is context:
                context_parameter = parameter.name
                continue
            shapes[parameter.name] = shape_of(parameter.annotation)
            if parameter.default is parameter.empty:
                required.append(parameter.name)
        description = inspect.getdoc(plain) or name
        return cls(name, description, _object(shapes, required), body, shapes, context_parameter)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Returns the model's arguments as Python values. Raises `ToolError` if they do not fit."""
        faults = [f"unknown field `{name}`" for name in arguments if name not in self._shapes]
        faults += [f"`{name}` is missing" for name in self.schema["required"] if name not in arguments]
        parsed = {}
        for name in arguments.keys() & self._shapes.keys():
            try:
                parsed[name] = self._shapes[name].parse(arguments[name])
            except ValueError as error:
                faults.append(f"`{name}`: {error}")
        if faults:
            raise ToolError(f"Bad arguments for {self.name}: {'; '.join(sorted(faults)):.2000}.")
        return parsed

    async def call(self, parsed: dict[str, Any], context: object = None) -> str:
        """Calls the function and returns the text for the model. One that is not async runs in a thread."""
        if self._context_parameter:
            parsed = {**parsed, self._context_parameter: context}
        if inspect.iscoroutinefunction(self._body):
            output = self._body(**parsed)
        else:
            output = await asyncio.to_thread(self._body, **parsed)
        if inspect.isawaitable(output):  # a plain decorator around an async function returns one too
            output = await output
        return _text(output)


def as_functions(given: Iterable[Callable[..., Any] | Function]) -> tuple[Function, ...]:
    """Reads the option `functions`."""
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise OptionError(f"functions must be a list of functions, not {given!r:.80}.")
    found: dict[str, Function] = {}
    for each in given:
        function = each if isinstance(each, Function) else Function.of(each)
        if function.name in found or group_of(function.name) != function.name:
            raise OptionError(f"There is already a tool named {function.name}. Rename the function.")
        found[function.name] = function
    return tuple(found.values())


def _name_of(function: object, limit: int) -> str:
    name = getattr(function, "__name__", "")
    if not callable(function) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or len(name) > limit:
        raise OptionError(
            f"A tool is a function whose name is a letter, then ASCII letters, digits and '_', "
            f"{limit} at most. {function!r:.80} is not."
        )
    if name in NAMES:
        raise OptionError(f"There is already a tool named {name}. Rename the function.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise OptionError(f"{name} is a generator. A tool must return its whole result.")
    return name


def _parameters(body: Callable[..., Any], plain: Callable[..., Any]) -> list[inspect.Parameter]:
    """Returns the parameters that are left to fill in, with their annotations evaluated."""
    try:
        hints = get_type_hints(plain, include_extras=True)
        signature = inspect.signature(body)
    except (NameError, TypeError, ValueError) as error:
        raise OptionError(f"Cannot read the signature of {plain.__name__}: {error}.") from error
    bound = body.keywords if isinstance(body, partial) else {}  # the model must not override these
    parameters = [each for each in signature.parameters.values() if each.name not in bound]
    for each in parameters:
        which = f"The parameter {each.name} of {plain.__name__}"
        if each.name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise OptionError(f"{which} needs a type annotation, and must be one that is passed by name.")
        if is_pydantic(each.default) and not hasattr(each.default, "model_dump"):
            raise OptionError(f"{which} has a Field as its default. Write Annotated[..., Field(...)].")
    return [each.replace(annotation=hints[each.name]) for each in parameters]


def _object(shapes: dict[str, Shape], required: list[str]) -> Schema:
    definitions: Schema = {}
    properties = {name: hoist(shape.schema, definitions) for name, shape in shapes.items()}
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return with_definitions(schema, definitions)


def _text(output: object) -> str:
    """Never fails: the function has done its work by now, and an error would invite a repeat."""
    if isinstance(output, str):
        return output
    try:
        return msgspec.json.encode(to_json(output)).decode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return repr(output)
