"""A transcript for people: live and in colour on a terminal, and plain text anywhere else."""

import asyncio
import sys
from collections.abc import Sequence
from typing import TextIO

from opencode_rx.events.types import Event
from opencode_rx.sinks.console.transcript import Line, Transcript


class Console:
    """Writes to `file`, by default standard output, and leaves it open."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file or sys.stdout
        self._transcript = Transcript()
        self._screen = None
        if self._file.isatty():
            from opencode_rx.sinks.console.screen import Screen

            self._screen = Screen(self._file)

    async def write(self, events: Sequence[Event]) -> None:
        await self._show(self._transcript.add(events))

    async def close(self) -> None:
        await self.make_room()

    async def make_room(self) -> None:
        """Ends the open lines and takes the live view away until the next write, as for a prompt."""
        await self._show(self._transcript.end_lines())
        if self._screen:
            self._screen.clear()

    async def _show(self, lines: list[Line]) -> None:
        if lines or self._screen:
            # A pager or Ctrl-S blocks the write, which must not stop the loop.
            await asyncio.to_thread(self._print, lines)

    def _print(self, lines: list[Line]) -> None:
        if self._screen:
            self._screen.show(lines, self._transcript.status(), self._transcript.progress())
        else:
            self._file.write("".join([f"{line}\n" for line in lines]))
            self._file.flush()
