"""A transcript for people: live and in colour on a terminal, and plain text anywhere else."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from opencode_rx.events.types import Event
from opencode_rx.sinks.console.transcript import Line, Transcript

REPORT_EVERY = 1.0  # seconds between two lines of a running command's output, where there is no live view


class Console:
    """Prints a transcript to `file`, by default standard output, and leaves the file open.

    Example:
        await oc.drain(run.events, sinks.Console())
    """

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file or sys.stdout
        self._transcript = Transcript()
        self._printing = asyncio.Lock()
        self._reporter: asyncio.Task[None] | None = None
        self._screen = None
        if self._file.isatty():
            from opencode_rx.sinks.console.screen import Screen

            self._screen = Screen(self._file)

    async def write(self, events: Sequence[Event]) -> None:
        """Prints the lines that these events complete."""
        await self._show(self._transcript.add(events))
        if not self._screen and not self._reporter and self._transcript.commands:
            self._reporter = asyncio.create_task(self._report_commands())

    async def close(self) -> None:
        """Prints the lines that are still open."""
        if self._reporter:
            self._reporter.cancel()
        await self.make_room()

    async def make_room(self) -> None:
        """Ends the open lines and takes the live view away until the next write, as a prompt needs."""
        await self._show(self._transcript.end_lines())
        if self._screen:
            self._screen.clear()

    async def _report_commands(self) -> None:
        """Prints what running commands last said, so that a long one shows signs of life in a CI log."""
        with suppress(OSError):  # the reader has gone, as the next write will report
            while self._transcript.commands:
                await asyncio.sleep(REPORT_EVERY)
                await self._show(self._transcript.latest_output())
        self._reporter = None

    async def _show(self, lines: list[Line]) -> None:
        if lines or self._screen:
            async with self._printing:
                # A pager or Ctrl-S blocks the write, which must not stop the loop.
                await asyncio.to_thread(self._print, lines)

    def _print(self, lines: list[Line]) -> None:
        if self._screen:
            self._screen.show(lines, self._transcript.status(), self._transcript.progress())
        else:
            self._file.write("".join([f"{line}\n" for line in lines]))
            self._file.flush()
