"""Frames from the bytes of a stream that the user reads in some way of their own."""

from typing import Any

from opencode_rx.protocol.decode import StreamDecoder
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator


def parse(origin: str = "") -> Operator[bytes, Frame]:
    """Turns the chunks of an event stream, cut anywhere, into frames that have this `origin`.

    Example:
        reactivex.of(recorded_bytes).pipe(oc.parse(), op.standard()).subscribe(print)
    """
    return operator(lambda out: _Parse(out, origin))


class _Parse(Stage):
    def __init__(self, out: Routes, origin: str) -> None:
        super().__init__(out)
        self._reader = StreamDecoder(origin)

    @on(bytes, bytearray, memoryview)
    def _chunk(self, chunk: Any) -> None:
        for frame in self._reader.feed(bytes(chunk)):
            self.emit(frame)

    def close(self) -> None:
        for frame in self._reader.close():
            self.emit(frame)
