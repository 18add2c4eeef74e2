"""Server-sent events by the WHATWG rules: bytes in any chunking, out comes the data of each event."""

from codecs import BOM_UTF8
from io import BytesIO

FRAME_LIMIT = 64 * 2**20
OVERSIZED = b"(oversized)"  # stands in for an event past the limit; known by identity


class Parser:
    """Linear in its input: bytes that wait for the end of their event are not scanned again."""

    def __init__(self, limit: int = FRAME_LIMIT) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._first = True
        self._after_cr = False
        self._skipping = False

    def feed(self, chunk: bytes) -> list[bytes]:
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
            self._skipping, self._first = True, False
            events.append(OVERSIZED)
        return events

    def close(self) -> list[bytes]:
        """The event that lacks its blank line. A file's last one counts; a socket's is cut short."""
        return self.feed(b"\n\n\n")

    def _with_lf(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _skip(self) -> list[bytes]:
        _, found, rest = self._pending.partition(b"\n\n")
        if not found:
            del self._pending[:-1]
            return []
        self._pending, self._skipping, after_cr = bytearray(), False, self._after_cr
        self._after_cr = False
        events = self.feed(bytes(rest))
        self._after_cr = after_cr
        return events

    def _events(self, block: bytes) -> list[bytes]:
        if self._first:
            block, self._first = block.removeprefix(BOM_UTF8), False
        lines = BytesIO(block).readlines()
        if len(block) <= self._limit and _are_plain(lines):
            return [line[6:-1] for line in lines[::2]]
        found = (_data(event) for event in block.split(b"\n\n"))
        return [data if len(data) <= self._limit else OVERSIZED for data in found if data is not None]


def _are_plain(lines: list[bytes]) -> bool:
    """Whether `data: ` lines and blank ones take turns, which is all that OpenCode sends."""
    heads = lines[::2]
    return lines[1::2].count(b"\n") == len(heads) and min(heads)[:6] == max(heads)[:6] == b"data: "


def _data(event: bytes) -> bytes | None:
    fields = (line.partition(b":") for line in event.split(b"\n"))
    lines = [value.removeprefix(b" ") for name, _, value in fields if name == b"data"]
    return b"\n".join(lines) if lines else None
