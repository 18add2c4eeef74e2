"""Typed answers: what the model is told about them, and reading one from its last message.

The answer is plain text that holds JSON. That needs no tool and no port, so it works under any rules and on
a server anywhere. The `format` of OpenCode 1.x is no help: it validates nothing, and 2.x ignores it.
"""

import re
from typing import Any

import msgspec

from opencode_rx.client.functions.shapes import Shape
from opencode_rx.errors import Error
from opencode_rx.events.types import Result, UserMessage

INVALID = "invalid_output"  # the kind of failure, if no answer fits

_AGAIN = "Answer again, with only one JSON value that fits the JSON Schema in your instructions."
_CODE_BLOCK = re.compile(r"^ *```[\w ]*\r?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


class OutputError(Error):
    """A run has no value, because it did not complete or no answer fitted. `result` is how it ended."""

    def __init__(self, result: Result) -> None:
        reason = f" {result.error.message}" if result.error else ""
        super().__init__(f"The run ended as {result.status}, with no value.{reason}")
        self.result = result


def instructions(shape: Shape) -> str:
    """Returns the addition to the system prompt that asks for a typed answer."""
    return (
        "A program reads your final message. When you have done the task, answer with one JSON value that "
        f"fits this JSON Schema, and with nothing else:\n{msgspec.json.encode(shape.schema).decode()}"
    )


def correction(fault: str) -> str:
    """Returns the prompt that sends a wrong answer back."""
    return f"{fault}\n{_AGAIN}"


def is_correction(message: UserMessage) -> bool:
    """Tells whether a message is one that `correction` made."""
    return message.synthetic and message.text.endswith(_AGAIN)


def read_answer(text: str, shape: Shape) -> Any:
    """Returns the value in a message's last code block, or else in all of it. Raises `ValueError`."""
    blocks = _CODE_BLOCK.findall(text)
    try:
        return shape.parse(msgspec.json.decode(blocks[-1] if blocks else text))
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
