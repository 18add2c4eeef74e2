"""Reads a request's JSON body, within limits that keep one client from stalling the others.

Decoding blocks the event loop, and its cost follows the number of values far more than the number of
bytes: a large file is one string, while 30 MB of empty arrays take seconds. So a body is limited in both,
and both are counted while it arrives.
"""

from collections.abc import AsyncIterable
from typing import TypeVar

import msgspec

from opencode_rx.engine import Invalid, Refused

T = TypeVar("T")

LIMIT = 1 << 20  # bytes
LIMIT_WITH_FILES = 32 << 20
MAX_VALUES = 200_000
MAX_FILES = 100


class TooLarge(Refused):
    """The request's body is past a limit."""

    code = "too_large"


class StrictBody(msgspec.Struct, forbid_unknown_fields=True):
    """The base of our own request bodies.

    An unknown field is an error, because a misspelt `thread_id` would otherwise start a new thread.
    """


async def read(chunks: AsyncIterable[bytes], limit: int) -> bytes:
    """Returns the whole body, or raises `TooLarge` as soon as it passes `limit` bytes or `MAX_VALUES`."""
    kept = []
    size = 0
    values = _ValueCounter()
    async for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise TooLarge(f"The body of this request may take {limit >> 20} MiB at most.")
        values.feed(chunk)
        if values.count > MAX_VALUES:
            raise TooLarge(f"The body of a request may hold {MAX_VALUES:,} JSON values at most.")
        kept.append(chunk)
    return b"".join(kept).removeprefix(b"\xef\xbb\xbf")


def parse(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Decodes JSON as `shape`, or raises `Invalid` with the field that does not fit."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"The body is not what this route takes: {error!s:.200}.") from error


class _ValueCounter:
    """Counts the values in JSON without decoding it: one for each `,`, `[` and `{` outside a string."""

    def __init__(self) -> None:
        self.count = 0
        self._in_string = False
        self._escape = b""  # a backslash whose character is in the next chunk

    def feed(self, chunk: bytes) -> None:
        text = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if text.endswith(b"\\") else b""
        # Each quote that is left opens or closes a string, so every second piece is outside one.
        pieces = text.split(b'"')
        outside = b"".join(pieces[self._in_string :: 2])
        self.count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if len(pieces) % 2 == 0:
            self._in_string = not self._in_string
