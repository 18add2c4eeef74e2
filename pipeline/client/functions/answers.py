"""Typed answers: what the model is told about them, and reading one from its last message.

The answer is plain text that holds JSON. That needs no tool and no port, so it works under any rules and on
a server anywhere. The `format` of OpenCode 1.x is no help: it validates nothing, and 2.x ignores it.
"""

import re
from typing import Any

import msgspec

from opencode_rx.client.functions.shapes import Shape

_CODE_BLOCK = re.compile(r"^ *```[\w ]*\r?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def instructions(shape: Shape) -> str:
    """Returns the addition to the system prompt that asks for a typed answer."""
    return (
        "A program reads your final message. When you have done the task, answer with one JSON value that "
        f"fits this JSON Schema, and with nothing else:\n{msgspec.json.encode(shape.schema).decode()}"
    )


def correction(fault: str) -> str:
    """Returns the prompt that sends a wrong answer back."""
    return (
        f"Your answer could not be used: {fault:.2000}\n"
        "Answer again, with only one JSON value that fits the JSON Schema in your instructions."
    )


def read_answer(text: str, shape: Shape) -> Any:
    """Returns the value in a message's last code block, or else in all of it. Raises `ValueError`."""
    blocks = _CODE_BLOCK.findall(text)
    try:
        return shape.parse(msgspec.json.decode(blocks[-1] if blocks else text))
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
