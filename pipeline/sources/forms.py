"""Reads each form in which people keep OpenCode's output, and says what any other file seems to be.

The first line that is not chatter decides how the text is split: as an event stream, as JSON Lines, or
as one JSON document. Each JSON value then says for itself what it is.
"""

import re
from collections.abc import Iterator
from itertools import chain

import msgspec
from attrs import evolve
from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from opencode_rx.errors import FormatError
from opencode_rx.events.codec import from_dict
from opencode_rx.protocol.control import Malformed
from opencode_rx.protocol.decode import Reader
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.lenient_json import loads, mend
from opencode_rx.protocol.past import Member, tree_frames
from opencode_rx.protocol.printed import PrintedRun
from opencode_rx.protocol.v1 import history as v1
from opencode_rx.protocol.v2 import history as v2
from opencode_rx.sources.saved import SavedEvent
from opencode_rx.sources.trees import trees

DOCUMENT_LIMIT = 2**30  # bytes of one JSON document, which must be read whole
_PREAMBLE = 2**20  # bytes that may come before the first frame, such as the headers of `curl -i`
_LONGEST_START = 64  # bytes of what `_START` matches, which a chunk's end may cut
_START = re.compile(rb'(?:^|(?<=\r))[ \t]*(data:|\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
_FORMS = (
    "A recording is OpenCode's event stream, or the output of `opencode export`, "
    "`opencode run --format json` or `opencode-rx --json`."
)
_SIGNATURES = {
    rb"SQLite format 3": "an SQLite database. Read OpenCode's own with `from_history` or `replay --session`",
    rb"PK\x03\x04": "a zip archive. Unpack it first",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed, but not just once with gzip. Unpack it first",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"%PDF": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"\s*<(?i:!doctype html|html)": "a web page, which OpenCode sends for a route that its version lacks",
    rb"# .*\*\*Session ID": "a Markdown transcript, which has too little to play. Use `opencode export`",
}


def read(chunks: Iterator[bytes], name: str, origin: str) -> Iterator[list[Frame]]:
    """Yields the frames of UTF-8 text in any form, or raises `FormatError`."""
    head, start = b"", None
    for chunk in chunks:
        searched = max(head.rfind(b"\n", 0, -_LONGEST_START), 0)
        head += chunk
        start = _START.search(head, searched)
        if start or len(head) > _PREAMBLE:
            break
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, head[:4096], re.DOTALL):
            raise _refusal(name, kind)
    if start is None:
        raise _refusal(name, _plain(head))
    rest = chain([head[start.start(1) :]], chunks)
    values = _Values(origin)
    batches = _stream(rest, origin) if start[1] == b"data:" else values.read(rest, name)

    opening: list[Frame] = []
    for batch in batches:
        opening += batch
        if not all(map(_is_noise, batch)):
            yield opening
            yield from batches
            return
        if len(opening) > 1000:
            break
    if start[1] == b"data:":
        raise _refusal(name, "an event stream, but not OpenCode's")
    raise _refusal(name, values.stranger or "JSON that holds nothing")


def _refusal(name: str, kind: str) -> FormatError:
    return FormatError(f"{name} is not a recording of OpenCode: it seems to be {kind}. {_FORMS}")


def _plain(head: bytes) -> str:
    """Says what a file with no signature and no JSON seems to be."""
    if b"\0" in head:
        return "binary data"
    if not head.strip():
        return "empty"
    return f"text of another kind, which begins {head.strip()[:40].decode(errors='replace')!r}"


def _is_noise(frame: Frame) -> bool:
    """Whether a frame could as well have come from a file that is not OpenCode's at all."""
    if isinstance(frame.body, Malformed):
        return frame.body.kind == "malformed"
    return bool(frame.raw) and not _KEYS.decode(mend(frame.raw)).is_raw_event


def _stream(chunks: Iterator[bytes], origin: str) -> Iterator[list[Frame]]:
    reader = Reader(origin)
    yield from map(reader.feed, chunks)
    yield reader.close()


class _Keys(Struct):
    """The keys that tell one kind of JSON value from another. Each is empty if it is absent."""

    type: str | None = None
    properties: Raw = Raw()
    data: Raw = Raw()
    payload: Raw = Raw()
    timestamp: Raw = Raw()
    opencodes_session: Raw = field(default=Raw(), name="sessionID")
    root_session_id: Raw = Raw()
    info: Raw = Raw()
    messages: list[Raw] | None = None

    @property
    def is_raw_event(self) -> bool:
        """Whether this is an event as a server sends it, bare or in the wrapper of `/global/event`."""
        return bool(self.properties or self.data) if self.type else bool(self.payload)


_KEYS, _RAW, _ARRAY = Decoder(_Keys), Decoder(Raw), Decoder(list[Raw])


class _Values:
    """Turns JSON values into frames."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._reader = Reader(origin)
        self._run = PrintedRun()
        self._exports: dict[str, Member] = {}
        self.stranger: str | None = None  # what the first value that we could not use seems to be

    def read(self, chunks: Iterator[bytes], name: str) -> Iterator[list[Frame]]:
        """Yields the frames of JSON Lines as the lines come, or those of a document once it is whole."""
        blocks = _whole_lines(chunks, name)
        first = next(blocks)
        if _is_a_line_of_its_own(first.splitlines()[:2]):
            batches = (block.splitlines() for block in chain([first], blocks))
        else:
            batches = _document(chain([first], blocks), name)
        for values in batches:
            yield self._stamped([frame for value in values if value.strip() for frame in self._frames(value)])
        yield self._stamped(self._run.close())
        yield from map(self._stamped, self._play_exports())

    def _frames(self, value: bytes) -> list[Frame]:
        try:
            keys = (
                _KEYS.decode(value) if value.isascii() and b"\\ud" not in value else _KEYS.decode(mend(value))
            )
            if keys.info and keys.messages is not None:
                self._keep_export(value, keys.messages)
                return []
            if keys.type and keys.root_session_id:
                saved = loads(value)
                saved.pop("seq", None)  # which `tail` adds
                return [Frame(body=SavedEvent(from_dict(saved)))]
            if keys.type and keys.timestamp and keys.opencodes_session:
                return self._run.feed(value)
            if keys.is_raw_event:
                return self._reader.feed(b"data:%b\n\n" % value.translate(None, b"\r\n"))
            reason = "it is no event"
        except (ValueError, RecursionError) as error:
            reason = str(error)
        self.stranger = self.stranger or _stranger(value, reason)
        return [Frame(body=Malformed("malformed", f"Skipped a malformed line: {reason}"))]

    def _keep_export(self, value: bytes, messages: list[Raw]) -> None:
        has_parts = bool(messages) and bool(_KEYS.decode(messages[0]).info)
        export = msgspec.json.decode(mend(value), type=v1.Export if has_parts else v2.Export)
        member = export.member()
        self._exports[member.info.id] = member

    def _play_exports(self) -> Iterator[list[Frame]]:
        """Plays the exports last, since a file can hold those of a session and of its subagents."""
        for tree in trees([member.info for member in self._exports.values()]).values():
            members = [self._exports[info.id] for info in tree]
            members[0].info = evolve(tree[0], parent_id=None)
            yield tree_frames(members, polled=False)

    def _stamped(self, frames: list[Frame]) -> list[Frame]:
        for frame in frames:
            frame.origin = self._origin
        return frames


def _whole_lines(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Cuts the text anew, so that no line is split between two blocks."""
    pending = bytearray()
    for chunk in chunks:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            yield bytes(pending + chunk[:end])
            pending.clear()
        pending += chunk[end:]
        _check_size(pending, name)
    if pending:
        yield bytes(pending)


def _is_a_line_of_its_own(lines: list[bytes]) -> bool:
    """Whether the text is JSON Lines. Its first line may be broken, if the second is not."""
    if lines[0].startswith(b"["):
        return False
    return any(line.startswith(b"{") and line.rstrip().endswith(b"}") for line in lines)


def _document(blocks: Iterator[bytes], name: str) -> Iterator[list[bytes]]:
    """Yields, a few at a time, the JSON values that follow one another in the text or in its array."""
    text = bytearray()
    for block in blocks:
        text += block
        _check_size(text, name)
    try:
        values = _split(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{name} seems to be JSON that is damaged or cut short: {error}.") from error
    for start in range(0, len(values), 1000):
        yield [bytes(value) for value in values[start : start + 1000]]


def _split(text: bytearray) -> list[Raw]:
    try:
        outer = _RAW.decode_lines(text)
    except ValueError:
        outer = _RAW.decode_lines(mend(bytes(text)))
    return [each for value in outer for each in (_ARRAY.decode(value) if _is_array(value) else [value])]


def _is_array(value: Raw) -> bool:
    return memoryview(value)[0] == ord("[")


def _check_size(text: bytearray, name: str) -> None:
    if len(text) > DOCUMENT_LIMIT:
        raise FormatError(f"{name} holds a JSON document of over {DOCUMENT_LIMIT >> 30} GiB. Use JSON Lines.")


def _stranger(value: bytes, reason: str) -> str:
    """Says what a JSON value that we cannot play seems to be."""
    try:
        keys = list(loads(value).keys())
    except (ValueError, AttributeError, RecursionError):
        return f"JSON that we cannot read ({reason})"
    if "info" in keys and "messages" in keys:
        return f"an export in a form that we do not know ({reason})"
    if ("info" in keys and "parts" in keys) or ("data" in keys and "cursor" in keys):
        return "a list from OpenCode's REST interface. Use `opencode export`"
    if "id" in keys and "title" in keys:
        return "a list of sessions, with no messages. Use `opencode export`"
    if "_tag" in keys or keys == ["name", "data"]:
        return f"an error that OpenCode answered with, {value.decode(errors='replace'):.200}"
    return f"JSON of another kind, with the keys {', '.join(keys[:8]):.200}"
