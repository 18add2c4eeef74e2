"""The public API explains itself in an editor: it has docstrings, and its signatures name public types."""

import importlib
import inspect
import sys
import typing

import attrs
import pytest
import reactivex

MODULES = [
    importlib.import_module(f"opencode_rx{name}")
    for name in ("", ".operators", ".sinks", ".stores", ".engine", ".web", ".testing")
]
EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if inspect.isclass(getattr(module, name)) or inspect.isfunction(getattr(module, name))
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("opencode_rx")


def callables():
    """Yields each exported class and function, and each public method and property of those classes."""
    for name, thing in EXPORTED.items():
        yield name, thing
        for attribute, member in inspect.getmembers_static(thing) if inspect.isclass(thing) else ():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if (
                inspect.isfunction(function)
                and is_ours(function)
                and not attribute.startswith(("_", "test_"))
            ):
                yield f"{name}.{attribute}", function


def classes_in(annotation):
    if isinstance(annotation, list):  # the parameters of a Callable
        for each in annotation:
            yield from classes_in(each)
        return
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin) and is_ours(origin):
        yield origin
    yield from classes_in(list(typing.get_args(annotation)))


def signature_of(thing):
    """Returns the annotations that a caller sees, by name."""
    if inspect.isclass(thing) and not (attrs.has(thing) or typing.is_typeddict(thing)):
        return {}  # many classes are made by the library alone, and their constructors are not public
    # A module may import these for the type checker alone, to keep its own import quick.
    names = {"Observable": reactivex.Observable} | {
        name.split(".")[-1]: each for name, each in EXPORTED.items()
    }
    try:
        hints = typing.get_type_hints(thing, localns=names | vars(sys.modules[thing.__module__]))
    except NameError as error:
        pytest.fail(f"{thing.__qualname__} names {error.name}, which is not exported.")
    return {name: annotation for name, annotation in hints.items() if not name.startswith("_")}


def test_everything_public_has_a_docstring():
    def explained(name, thing):
        if inspect.isclass(thing):
            return thing.__doc__
        owner, _, member = name.rpartition(".")
        return thing.__doc__ or (owner in EXPORTED and inspect.getdoc(getattr(EXPORTED[owner], member)))

    unexplained = [name for name, thing in callables() if not explained(name, thing)]
    assert not unexplained, ", ".join(unexplained)


def test_every_type_in_a_public_signature_is_exported():
    hidden = {
        f"{kind.__module__}.{kind.__name__}": name
        for name, thing in callables()
        for kind in classes_in(list(signature_of(thing).values()))
        if kind not in EXPORTED.values()
    }
    assert not hidden, "; ".join(f"{kind} in {name}" for kind, name in hidden.items())
