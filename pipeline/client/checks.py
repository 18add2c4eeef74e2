"""attrs fields that refuse a wrong value with an `OptionError`, which says what was wanted."""

import math
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from attrs import NOTHING, Attribute, field, fields_dict, validators
from attrs.validators import gt, instance_of, is_callable, lt, matches_re, not_

from opencode_rx.errors import OptionError

Validator = Callable[[Any, "Attribute[Any]", Any], Any]

IS_NUMBER: Validator = validators.and_(instance_of((int, float)), not_(instance_of(bool)))
IS_MAPPING: Validator = instance_of((Mapping,))
IS_WHOLE: Validator = validators.and_(instance_of(int), not_(instance_of(bool)))


def must_be(wanted: str, *checks: Validator, owner: str = "") -> Validator:
    """Returns a validator that runs `checks`. Its error quotes the value, unless the field hides its repr."""

    def validate(instance: object, option: "Attribute[Any]", value: object) -> None:
        try:
            validators.and_(*checks)(instance, option, value)
        except (TypeError, ValueError):
            unlike = f", not {value!r:.80}" if option.repr else ""
            raise OptionError(f"{owner}{option.name} must be {wanted}{unlike}.") from None

    return validate


def checked(wanted: str, *checks: Validator, default: Any = None, **more: Any) -> Any:
    """Returns a field whose value, unless it is None, must pass `checks`."""
    return field(default=default, validator=validators.optional(must_be(wanted, *checks)), **more)


def required(owner: str, wanted: str, *checks: Validator, default: Any = NOTHING, **more: Any) -> Any:
    """Returns a field of a class whose value must pass `checks`. `owner` names the class in an error."""
    return field(default=default, validator=must_be(wanted, *checks, owner=f"{owner}'s "), **more)


def text() -> Any:
    """Returns a field for text that is not blank."""
    return checked("some text", matches_re(r"(?s)\s*\S.*"))


def amount() -> Any:
    """Returns a field for a finite number above 0."""
    return checked("a number above 0", IS_NUMBER, gt(0), lt(math.inf))


def count() -> Any:
    """Returns a field for a whole number above 0."""
    return checked("a whole number above 0", IS_WHOLE, gt(0))


def function() -> Any:
    """Returns a field for a function."""
    return checked("a function", is_callable())


def check_text(value: object, what: str) -> None:
    """Refuses an argument that is blank, or is no text. `what` names it in the error."""
    if not isinstance(value, str) or not value.strip():
        raise OptionError(f"{what} must be some text.")


def known(given: Mapping[str, object], options: type) -> dict[str, Any]:
    """Returns the keyword arguments for the class `options`. None means the default."""
    names = fields_dict(options)
    for name in given:
        if name not in names:
            raise OptionError(f"There is no option {name}.{suggestion(name, names)}")
    return {name: value for name, value in given.items() if value is not None}


def suggestion(wrong: str, names: Mapping[str, object]) -> str:
    """Returns a sentence that suggests the `names` most like `wrong`, or nothing if none is like it."""
    near = get_close_matches(wrong[:200], names, 3)
    return f" Did you mean {' or '.join(near)}?" if near else ""
