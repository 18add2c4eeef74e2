"""A sink that writes each event as one line of JSON."""

import asyncio
import io
import os
import sys
from collections.abc import Sequence
from typing import IO, Any

from opencode_rx.events.codec import to_json
from opencode_rx.events.types import Event


class JsonLines:
    """Writes each event as a line of JSON, by default to standard output.

    A path is appended to. A file that is already open is written to, and left open.
    """

    def __init__(self, target: str | os.PathLike[str] | IO[Any] | None = None) -> None:
        self._target = sys.stdout if target is None else target
        self._opened: IO[bytes] | None = None

    async def write(self, events: Sequence[Event]) -> None:
        """Writes and flushes the events. It does so in a thread, so that a full pipe stalls no other sink."""
        await asyncio.to_thread(self._write, b"\n".join([*map(to_json, events), b""]))

    def _write(self, lines: bytes) -> None:
        file = self._file()
        if isinstance(file, io.TextIOWrapper):  # JSON is UTF-8, whatever the locale says
            file.flush()
            file = file.buffer
        file.write(lines.decode() if isinstance(file, io.TextIOBase) else lines)
        file.flush()

    def _file(self) -> IO[Any]:
        if not isinstance(self._target, str | os.PathLike):
            return self._target
        if self._opened is None:
            self._opened = open(self._target, "ab")  # noqa: SIM115
            if self._opened.seekable() and self._opened.tell() and _last_byte(self._target) != b"\n":
                self._opened.write(b"\n")  # a crash cut the last line; it must not spoil the next
        return self._opened

    async def close(self) -> None:
        """Closes the file, if this sink opened it."""
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        if self._file() is self._opened:  # so the file exists, even with no event
            opened, self._opened = self._file(), None
            opened.close()


def _last_byte(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read()
