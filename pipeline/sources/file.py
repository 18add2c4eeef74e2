"""A file as a source: a recorded stream, an export, or the output of a command."""

import codecs
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from io import BufferedReader, TextIOBase
from itertools import chain
from typing import BinaryIO

from reactivex import Observable

from opencode_rx.errors import FormatError, OptionError
from opencode_rx.protocol.frames import Frame
from opencode_rx.sources import forms
from opencode_rx.sources.blocking import Batches, from_blocking

Source = str | os.PathLike[str] | BinaryIO
_CHUNK = 2**18
_GZIP = b"\x1f\x8b"


def from_file(source: Source, *, origin: str | None = None) -> Observable[Frame]:
    """Returns the frames of a file, which is given by its path or opened in binary.

    The file holds OpenCode's event stream (as `data:` lines, JSON Lines or an array), or the output of
    `opencode export`, of `opencode run --format json` or of our own `--json`. It may be in gzip, and in
    UTF-16. Any other file fails with a `FormatError` that says what it seems to be.

        await drain(from_file("turn.sse").pipe(op.standard()), sinks.Console())

    Under `iterate` and `drain` it is read off the event loop, at its consumer's pace. A plain
    `subscribe` reads it then and there. The `origin` of its events is by default its name.
    """
    name = (
        os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "file"))
    )

    def batches() -> Batches:
        head, chunks = _peek(_chunks(source, name))
        if head.startswith(_GZIP):
            head, chunks = _peek(_unzipped(chunks, name))
        encoding = json.detect_encoding(head)
        if encoding != "utf-8":
            chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
        yield from forms.read(chunks, name, origin or name)

    return from_blocking(batches)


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


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Returns enough of the first bytes to tell their encoding, and all the chunks again."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 4:
            break
    return head, chain([head], chunks)


def _unzipped(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Decompresses gzip in pieces of bounded size."""
    unzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        for chunk in chunks:
            while chunk:
                if unzip.eof:  # `gzip >>` appends a member, and a tape or `dd` pads the last with zeros
                    chunk = chunk.lstrip(b"\0")
                    if not chunk:
                        break
                    unzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
                yield unzip.decompress(chunk, _CHUNK)
                chunk = unzip.unused_data if unzip.eof else unzip.unconsumed_tail
        yield unzip.flush()
    except zlib.error as error:
        raise FormatError(f"{name} is a damaged gzip file: {error}.") from error
    if not unzip.eof:
        raise FormatError(f"{name} is a gzip file that was cut short.")
