"""Splits a stream of server-sent events, by the rules of the WHATWG standard.

Bytes go in, cut anywhere, and the data of each event comes out. We need none of an event's other fields.
"""

from codecs import BOM_UTF8
from collections.abc import Callable
from io import BytesIO
from operator import itemgetter

FRAME_LIMIT = 64 * 2**20
OVERSIZED = b"(oversized)"  # stands in for an event past the limit; compare it with `is`

Rewrite = Callable[[list[bytes]], list[bytes]]

_data_of_line: Callable[[bytes], bytes] = itemgetter(slice(len(b"data: "), -1))


class Parser:
    """Its time is linear in its input: bytes that wait for the end of their event are not scanned again.

    `rewrite` may shorten the lines of a chunk before they are parsed, if each of them is a whole event.
    """

    def __init__(self, limit: int = FRAME_LIMIT, rewrite: Rewrite | None = None) -> None:
        self._limit = limit
        self._rewrite = rewrite
        self._pending = bytearray()
        self._at_start = True
        self._after_cr = False
        self._skipping = False  # we are inside an event that is past the limit

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the data of each event that this chunk completes."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_lf(chunk)
        pending = self._pending
        if not pending and chunk.endswith(b"\n\n"):
            return self._events(chunk)
        scanned = max(len(pending) - 1, 0)
        pending += chunk
        if self._skipping:
            return self._skip()
        end = pending.rfind(b"\n\n", scanned)
        events = []
        if end >= 0:
            events = self._events(bytes(memoryview(pending)[: end + 2]))
            del pending[: end + 2]
        if len(pending) > self._limit + len(b"data: \n"):
            del pending[:-1]
            self._skipping, self._at_start = True, False
            events.append(OVERSIZED)
        return events

    def close(self) -> list[bytes]:
        """Returns a last event that lacks its blank line. Call it for a file, but not for a cut socket."""
        return self.feed(b"\n\n\n")

    def _with_lf(self, chunk: bytes) -> bytes:
        """Turns CRLF and CR into LF, even if a CRLF is split between two chunks."""
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _skip(self) -> list[bytes]:
        """Drops the rest of an oversized event, and parses what follows it."""
        _, found, rest = self._pending.partition(b"\n\n")
        if not found:
            del self._pending[:-1]
            return []
        after_cr = self._after_cr
        self._pending, self._skipping, self._after_cr = bytearray(), False, False
        events = self.feed(bytes(rest))
        self._after_cr = after_cr
        return events

    def _events(self, block: bytes) -> list[bytes]:
        """Parses whole events."""
        if self._at_start:
            block, self._at_start = block.removeprefix(BOM_UTF8), False
        events = self._plain_events(block) if len(block) <= self._limit else None
        if events is not None:
            return events
        found = (_data(event) for event in block.split(b"\n\n"))
        return [data if len(data) <= self._limit else OVERSIZED for data in found if data is not None]

    def _plain_events(self, block: bytes) -> list[bytes] | None:
        """Parses quickly what OpenCode sends: `data: ` lines and blank ones in turn. None for all else."""
        everything = BytesIO(block).readlines()
        lines = everything[::2]
        if everything[1::2].count(b"\n") != len(lines):
            return None
        if self._rewrite:
            lines = self._rewrite(lines)
        if min(lines)[:6] == max(lines)[:6] == b"data: ":  # then so do all that sort between them
            return list(map(_data_of_line, lines))
        return None


def _data(event: bytes) -> bytes | None:
    fields = (line.partition(b":") for line in event.split(b"\n"))
    lines = [value.removeprefix(b" ") for name, _, value in fields if name == b"data"]
    return b"\n".join(lines) if lines else None
