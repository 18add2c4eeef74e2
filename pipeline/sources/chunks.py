"""Frames from bytes that the user has got some other way."""

from typing import Any

from opencode_rx.protocol.decode import Reader
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator


def parse(origin: str = "") -> Operator[bytes, Frame]:
    """Chunks of an event stream, cut anywhere, to frames."""
    return operator(lambda out: _Parse(out, origin))


class _Parse(Stage):
    def __init__(self, out: Routes, origin: str) -> None:
        super().__init__(out)
        self._reader = Reader(origin)

    @on(bytes, bytearray, memoryview)
    def _chunk(self, chunk: Any) -> None:
        for frame in self._reader.feed(bytes(chunk)):
            self.emit(frame)

    def close(self) -> None:
        for frame in self._reader.close():
            self.emit(frame)
