"""Draws the transcript on a terminal: in colour, wrapped, and above a live view of what is under way."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from threading import RLock, Thread
from typing import TextIO
from zlib import crc32

from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.text import Text

from opencode_rx.sinks.console.transcript import Line

FRAME = 1 / 20  # seconds between two frames of the live view
_LABELS = ("blue", "green", "yellow", "magenta", "cyan")


class Screen:
    """A terminal, with finished lines above and the live view below."""

    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file)
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None
        # Rich's own refresh can redraw in the middle of a print, which then erases a finished line.
        self._drawing = RLock()

    def show(self, lines: list[Line], status: list[Line], progress: str | None) -> None:
        """Prints `lines` for good, and replaces the live view. Without `progress` there is none."""
        with self._drawing:
            if progress is None:
                self.clear()
            else:
                self._spinner.text = Text(progress, "dim")
                room = max(self._console.height - 2, 1)  # what scrolls away cannot be erased
                self._pin(Group(self._draw(list(self._rows(status[-room:]))[-room:]), self._spinner))
            if lines:
                self._console.print(self._draw(self._rows(lines)), crop=False)

    def clear(self) -> None:
        """Takes the live view away."""
        with self._drawing:
            if self._live:
                self._live.stop()
                self._live = None  # started again, it would erase as many rows as it last had

    def _pin(self, view: Group) -> None:
        if self._live:
            self._live.update(view)
            return
        self._live = Live(
            view,
            console=self._console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=sys.stdout.isatty(),  # the program's own output goes above the view
            redirect_stderr=sys.stderr.isatty(),
        )
        self._live.start(refresh=True)
        Thread(target=self._animate, args=[self._live], daemon=True).start()

    def _animate(self, live: Live) -> None:
        with suppress(OSError):  # the terminal has gone, as the next write will report
            while live.is_started:
                time.sleep(FRAME)
                with self._drawing:
                    if live.is_started:
                        live.refresh()

    def _draw(self, rows: Iterable[list[tuple[str, str]]]) -> Segments:
        style = self._console.get_style
        return Segments(Segment(text, style(name) if name else None) for row in rows for text, name in row)

    def _rows(self, lines: Iterable[Line]) -> Iterator[list[tuple[str, str]]]:
        width = self._console.width
        for gutter, label, mark, text, style in lines:
            mark = mark and mark + " "
            colour = _LABELS[crc32(label.encode()) % len(_LABELS)]
            lead = [(gutter, "dim"), (label, colour), (mark, style)]
            indent = Text(label + mark).cell_len
            for row in self._wrap(text, max(width - len(gutter) - indent, 10)):
                yield [*lead, (row, "" if mark and style != "dim" else style), ("\n", "")]
                lead = [(gutter.replace("├─", "│ "), "dim"), (" " * indent, "")]

    def _wrap(self, text: str, width: int) -> list[str]:
        if len(text) <= width // 2 and "\t" not in text:  # even in double-width characters, it fits
            return [text]
        return [row.plain for row in Text(text).wrap(self._console, width, tab_size=4)]
