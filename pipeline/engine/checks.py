"""Checks what callers send, before any of it is stored. It often comes straight from a browser.

Each function returns its value in the form to store, or raises `Invalid`. `what` names the value there.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from opencode_rx.client.functions.shapes import shape_of
from opencode_rx.engine.errors import Invalid
from opencode_rx.engine.types import Agent, Attachment
from opencode_rx.errors import OptionError
from opencode_rx.events.content import Answer, Question

TEXT_LIMIT = 1_000_000  # characters
JSON_LIMIT = 8 << 20  # bytes
FILES_LIMIT = 32 << 20  # bytes in one message
_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "text": ((str,), "text"),
    "choice": ((str,), "text"),
    "choices": ((list,), "a list of texts"),
    "number": ((int, float), "a number"),
    "integer": ((int,), "a whole number"),
    "boolean": ((bool,), "true or false"),
}


def chosen_id(what: str, value: object) -> str:
    """Checks an id that the caller chose for a new run or thread."""
    if not (isinstance(value, str) and _ID.fullmatch(value)):
        raise Invalid(f"{what} is 1 to 128 letters, digits, '_', '.', ':' and '-', unlike {value!r:.60}.")
    return value


def known_id(what: str, value: object) -> str:
    """Checks an id to look up, which the engine or OpenCode may have made."""
    return text(what, value, limit=256)


def optional_name(what: str, value: object) -> str | None:
    """Checks the name of something that only OpenCode knows, such as a command."""
    return None if value is None else known_id(what, value)


def text(what: str, value: object, limit: int = TEXT_LIMIT, *, blank: bool = False) -> str:
    """Checks a text of up to `limit` characters. Only with `blank` may it be empty."""
    if not isinstance(value, str) or not (blank or value.strip()):
        raise Invalid(f"{what} must be some text.")
    if len(value) > limit:
        raise Invalid(f"{what} has {len(value):,} characters, and the limit is {limit:,}.")
    return str(json(what, value))


def json(what: str, value: object) -> Any:
    """Returns `value` as any process will read it from the store."""
    try:
        encoded = msgspec.json.encode(value)
        if len(encoded) <= JSON_LIMIT:
            return msgspec.json.decode(encoded)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Invalid(f"{what} cannot be stored as JSON: {error}.") from None
    raise Invalid(f"{what} may take {JSON_LIMIT >> 20} MiB as JSON.")


def agent(given: Agent | None) -> Agent:
    """Checks a run's agent. None stands for the default one."""
    if given is None:
        return Agent()
    if not isinstance(given, Agent):
        raise Invalid(f"agent must be an Agent, not {given!r:.60}.")
    if given.name is not None:
        known_id("The agent's name", given.name)
    text("The agent's system prompt", "" if given.system is None else given.system, blank=True)
    return given


def output_schema(output_type: object) -> dict[str, Any] | None:
    """Returns the JSON Schema of a run's `output_type`. Unlike a class, any process can read that back."""
    if output_type is None:
        return None
    try:
        return dict(json("output_type", shape_of(output_type).schema))
    except OptionError as error:
        raise Invalid(str(error)) from None


def attachments(given: Iterable[Attachment]) -> list[Attachment]:
    """Checks the files of one message."""
    files = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(file, Attachment) and isinstance(file.content, bytes) for file in files):
        raise Invalid("Each file must be an Attachment, with a name and bytes.")
    if sum(len(file.content) + len(text("A file's name", file.name, 255)) for file in files) > FILES_LIMIT:
        raise Invalid(f"A message's files may take {FILES_LIMIT >> 20} MiB in all.")
    return files


def answers(questions: Sequence[Question], given: object) -> dict[str, Answer]:
    """Checks that each answer fits its question, and fills in the defaults."""
    if not isinstance(given, Mapping):
        raise Invalid("Answers map each question's id to its answer.")
    ids = [question.id for question in questions]
    for id in given:
        if id not in ids:
            raise Invalid(f"There is no question {id!r:.60}. The ids are {', '.join(ids)}.")
    found = {question.id: _answer(question, given.get(question.id)) for question in questions}
    return {id: answer for id, answer in found.items() if answer is not None}


def _answer(question: Question, given: Any) -> Answer | None:
    what = f"The answer to {question.id}"
    value = question.default if given is None else given
    if value in (None, "", []) and question.required:
        raise Invalid(f"{what} is required.")
    if value is None:
        return None
    kinds, wanted = _TYPES[question.kind]
    if type(value) not in kinds:
        raise Invalid(f"{what} must be {wanted}.")
    if isinstance(value, str | list):
        _check_picks(what, question, [value] if isinstance(value, str) else value)
    elif not isinstance(value, bool):
        _check_bounds(what, question, value)
    checked: Answer = value
    return checked


def _check_picks(what: str, question: Question, picks: list[str]) -> None:
    values = [option.value for option in question.options]
    for pick in picks:
        if text(what, pick, blank=True) not in values and values and not question.custom:
            raise Invalid(f"{what} must be among {', '.join(map(repr, values))}.")


def _check_bounds(what: str, question: Question, number: float) -> None:
    low = -math.inf if question.minimum is None else question.minimum
    high = math.inf if question.maximum is None else question.maximum
    if not (low <= number <= high and abs(number) <= 2**53):
        raise Invalid(f"{what} must be a number from {max(low, -(2**53)):g} to {min(high, 2**53):g}.")
