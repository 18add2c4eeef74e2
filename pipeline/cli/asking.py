"""Approvals and questions, put to the person at the terminal."""

import asyncio
import json
import math
import os
import sys
import termios
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import click

from opencode_rx import ApprovalRequested, Event, Question, Reject, UserInputRequest, sinks
from opencode_rx.events.content import Answer
from opencode_rx.events.types import Ask
from opencode_rx.sinks.base import Sink
from opencode_rx.terminal import inert, one_line

_YES, _NO = ("y", "yes"), ("n", "no")
_HINTS = {
    "choices": "Numbers, with commas between",
    "boolean": "y or n",
    "number": "A number",
    "integer": "A whole number",
}


def attended() -> bool:
    """Tells whether a person at a terminal can answer."""
    return sys.stdin.isatty() and sys.stderr.isatty()


class Asker:
    """Puts a run's asks to the terminal.

    It is also a sink around the command's output. That way an ask appears after the events that led to it,
    and nothing is printed while the person answers.
    """

    def __init__(self, output: Sink) -> None:
        self._output = output
        self._console = output if isinstance(output, sinks.Console) and sys.stdout.isatty() else None
        self._screen = asyncio.Condition()  # held by whoever prints
        self._due: set[str] = set()  # the asks whose place in the output has come

    async def write(self, events: Sequence[Event]) -> None:
        async with self._screen:
            await self._output.write([e for e in events if not (self._console and isinstance(e, Ask))])
            self._due.update(event.request_id for event in events if isinstance(event, Ask))
            self._screen.notify_all()

    async def close(self) -> None:
        await self._output.close()

    async def approve(self, ask: ApprovalRequested) -> bool | Reject:
        async with self._screen_for(ask):
            _say(f"{ask.action} needs approval")
            for line in _details(ask):
                click.echo("  " + inert(line).replace("\n", "\n  "), err=True)
            said = await _read("y to allow, n to refuse, or say what to do instead")
        if said.lower() in _YES:
            return True
        return Reject("The user refused this." if said.lower() in ("", *_NO) else said)

    async def answer(self, ask: UserInputRequest) -> dict[str, Answer] | Reject:
        async with self._screen_for(ask):
            given = {question.id: await _put(question) for question in ask.questions}
        answers = {id: answer for id, answer in given.items() if answer is not None}
        return answers or Reject("The user skipped the question.")

    @asynccontextmanager
    async def _screen_for(self, ask: Ask) -> AsyncIterator[None]:
        """Waits until the output has reached `ask`, and keeps the screen for the length of the block."""
        async with self._screen:
            await self._screen.wait_for(lambda: ask.request_id in self._due)
            if self._console:
                await self._console.make_room()
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead was not meant for this ask
            yield


def _details(ask: ApprovalRequested) -> list[str]:
    """Returns all that is being approved, uncut."""
    lines = [resource for resource in ask.resources if resource != "*"]
    for name, value in ask.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if text not in ask.resources:
            lines.append(f"{name}: {text}")
    return lines


async def _put(question: Question) -> Answer | None:
    """Asks until the answer fits. If the person skips the question, returns its default."""
    _say(question.text)
    for number, option in enumerate(question.options, 1):
        about = option.description and f": {option.description}"
        click.echo(f"  {number}. {one_line(option.label + about)}", err=True)
    hint = _HINTS.get(question.kind, "Its number" if question.options else "Your answer")
    if question.options and question.custom:
        hint += ", or your own words"
    while True:
        said = await _read(f"{hint}; Enter skips")
        if not said:
            return question.default
        with suppress(ValueError):
            return understand(question, said)


def understand(question: Question, said: str) -> Answer:
    """Reads what was typed as an answer to `question`, and raises `ValueError` if it is none."""
    match question.kind:
        case "boolean" if said.lower() in _YES + _NO:
            return said.lower() in _YES
        case "number" | "integer":
            number = int(said) if question.kind == "integer" else float(said)
            low, high = question.minimum, question.maximum
            if math.isfinite(number) and (low is None or low <= number) and (high is None or number <= high):
                return number
        case "choices":
            return [_choice(question, part.strip()) for part in said.split(",") if part.strip()]
        case "choice" | "text":
            return _choice(question, said)
    raise ValueError(said)


def _choice(question: Question, said: str) -> str:
    numbers = {str(number): option.value for number, option in enumerate(question.options, 1)}
    known = {option.label.casefold(): option.value for option in question.options} | numbers
    if question.options and not question.custom and said.casefold() not in known:
        raise ValueError(said)
    return known.get(said.casefold(), said)


def _say(heading: str) -> None:
    click.echo(click.style("? ", fg="magenta") + click.style(inert(heading), bold=True), err=True)


async def _read(hint: str) -> str:
    """Reads one line. Unlike `input` in a thread, it can be cancelled when the ask is settled elsewhere."""
    click.secho(f"  {hint} > ", dim=True, nl=False, err=True)
    loop, typed, line = asyncio.get_running_loop(), asyncio.Event(), b""
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
        line = os.read(sys.stdin.fileno(), 1 << 16)
        return line.decode(sys.stdin.encoding, "replace").strip()
    finally:
        loop.remove_reader(sys.stdin)
        if not line.endswith(b"\n"):
            click.echo(err=True)
