"""A recorded stream, such as `curl -N` saves."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from threading import Thread
from typing import BinaryIO

from reactivex import Observable, abc, defer, from_iterable

from opencode_rx.errors import FormatError
from opencode_rx.flow import Pace, observe
from opencode_rx.frames import Frame
from opencode_rx.opencode.notes import Malformed
from opencode_rx.sources.decode import Reader

Source = str | os.PathLike[str] | BinaryIO
_CHUNK = 2**18
_PREAMBLE = 2**20  # a recording has its first `data:` well before this many bytes


def from_file(source: Source, *, origin: str | None = None) -> Observable[Frame]:
    """The frames of a file, by path or opened in binary. The origin is by default its name.

    Under `iterate` and `drain` it is read off the event loop, at its consumer's pace.
    A plain `subscribe` reads it then and there.
    """
    name = (
        os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "file"))
    )

    def batches() -> Generator[list[Frame], None, None]:
        return _batches(source, name, origin or name)

    def frames(scheduler: abc.SchedulerBase) -> Observable[Frame]:
        if isinstance(scheduler, Pace):
            return observe(lambda: _off_the_loop(batches()), waits=True)
        return from_iterable(frame for batch in batches() for frame in batch)

    return defer(frames)


def _batches(source: Source, name: str, origin: str) -> Generator[list[Frame], None, None]:
    reader, size = Reader(origin), 0
    doubtful: list[Frame] | None = []  # held until a sound frame shows that this is a recording
    for chunk in _chunks(source, name):
        frames = reader.feed(chunk) if chunk else reader.close()
        if doubtful is None:
            yield frames
        elif any(type(frame.body) is not Malformed or frame.body.kind != "malformed" for frame in frames):
            yield doubtful + frames
            doubtful = None
        else:
            doubtful += frames
            size = -(2**63) if b"data: {" in chunk and not doubtful else size + len(chunk)
            if not chunk or size > _PREAMBLE or len(doubtful) > 1000:
                raise FormatError(
                    f"{name} is not a recording of OpenCode's event stream: "
                    'it has no UTF-8 line like `data: {"type": ...}`.'
                )


def _chunks(source: Source, name: str) -> Generator[bytes, None, None]:
    """The last is empty. A pipe gives what it has, so that a live stream is not held up."""
    try:
        with open(source, "rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as file:
            read: Callable[[int], bytes] = getattr(getattr(file, "raw", file), "read")  # noqa: B009
            while chunk := read(_CHUNK):
                yield chunk
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror or error}.") from error
    yield b""


async def _off_the_loop(batches: Generator[list[Frame], None, None]) -> AsyncGenerator[list[Frame], None]:
    def step(done: Future[list[Frame] | None]) -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(next(batches, None))
            except Exception as error:
                done.set_exception(error)

    try:
        while True:
            done: Future[list[Frame] | None] = Future()
            Thread(target=step, args=[done], daemon=True).start()  # a pool's would block exit on a quiet pipe
            if (batch := await asyncio.wrap_future(done)) is None:
                return
            yield batch
    finally:
        with suppress(ValueError):  # it is in mid-read
            batches.close()
