"""A recorded stream, such as `curl -N` saves."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterator
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from io import BufferedReader, TextIOBase
from itertools import chain
from threading import Thread
from typing import BinaryIO

from reactivex import Observable, abc, defer, from_iterable

from opencode_rx.errors import FormatError, OptionError
from opencode_rx.protocol.control import Malformed
from opencode_rx.protocol.decode import Reader
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.bridge import Pace, observe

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
    reader, chunks = Reader(origin), _chunks(source, name)
    yield _opening(reader, chunks, name)
    yield from map(reader.feed, chunks)
    yield reader.close()


def _opening(reader: Reader, chunks: Iterator[bytes], name: str) -> list[Frame]:
    """Reads until a sound frame shows that this is a recording."""
    frames: list[Frame] = []
    size, promising = 0, False
    for chunk in chain(chunks, [b""]):
        frames += reader.feed(chunk) if chunk else reader.close()
        if any(type(frame.body) is not Malformed or frame.body.kind != "malformed" for frame in frames):
            return frames
        size, promising = size + len(chunk), promising or b"data:" in chunk
        if size > _PREAMBLE and (frames or not promising):  # else its first frame may be a huge one
            break
    raise FormatError(
        f"{name} is not a recording of OpenCode's event stream: "
        'it has no UTF-8 line like `data: {"type": ...}`.'
    )


def _chunks(source: Source, name: str) -> Iterator[bytes]:
    try:
        with open(source, "rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as file:
            if isinstance(file, TextIOBase):
                raise OptionError(f"Open {name} in binary mode, or give its path.")
            # Unbuffered, a pipe gives what it has, and so a live stream is not held up.
            read = file.raw.read if isinstance(file, BufferedReader) and not file.seekable() else file.read
            while chunk := read(_CHUNK):
                yield chunk
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror or error}.") from error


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
