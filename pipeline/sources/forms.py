"""Reads each form in which people keep OpenCode's output, and says what any other file seems to be.

The first line that is not chatter decides how the text is split: as an event stream, as JSON Lines, or
as one JSON document. `json_values` takes it from there.
"""

import re
from collections.abc import Iterator
from itertools import chain

from msgspec import Raw
from msgspec.json import Decoder

from opencode_rx.errors import FormatError
from opencode_rx.protocol.control import Malformed
from opencode_rx.protocol.decode import StreamDecoder
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.lenient_json import mend
from opencode_rx.sources.json_values import JsonValues, is_raw_event

DOCUMENT_LIMIT = 2**30  # bytes of one JSON document, which must be read whole
_PREAMBLE = 2**20  # bytes that may come before the first frame, such as the headers of `curl -i`
_LONGEST_START = 64  # bytes of what `_START` matches, which a chunk's end may cut
_NOTICE = rb"(?:Exporting session: \w+)?"  # which some releases print before an export, with no line end
_START = re.compile(rb"(?:^|(?<=\r))" + _NOTICE + rb'[ \t]*(data:|\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
_FENCE = b"```"  # ends what was pasted from a chat
_PATIENCE = 1000  # frames that we cannot use, before we conclude that the file is not OpenCode's
_RAW, _ARRAY = Decoder(Raw), Decoder(list[Raw])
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
    head = _from_the_start(chunks, name)
    text, values = chain([head], chunks), JsonValues(origin)
    is_stream = head.startswith(b"data:")
    batches = _stream(text, origin) if is_stream else _json(text, name, values)

    opening: list[Frame] = []  # held back until one frame shows that the file is OpenCode's
    for batch in batches:
        opening += batch
        if not all(map(_is_noise, batch)):
            yield opening
            yield from batches
            return
        if len(opening) > _PATIENCE:
            break
    if is_stream:
        raise _refusal(name, "an event stream, but not OpenCode's")
    raise _refusal(name, values.stranger or "JSON with no session in it")


def _from_the_start(chunks: Iterator[bytes], name: str) -> bytes:
    """Reads up to the first line that begins a frame or JSON, and returns what it has read from there."""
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
    return head[start.start(1) :]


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
    return bool(frame.raw) and not is_raw_event(frame.raw)


def _stream(chunks: Iterator[bytes], origin: str) -> Iterator[list[Frame]]:
    reader = StreamDecoder(origin)
    yield from map(reader.feed, chunks)
    yield reader.close()


def _json(chunks: Iterator[bytes], name: str, values: JsonValues) -> Iterator[list[Frame]]:
    """Yields the frames of JSON Lines as the lines come, or those of a document once it is whole."""
    blocks = _whole_lines(chunks, name)
    first = next(blocks)
    blocks = chain([first], blocks)
    if _are_json_lines(first.splitlines()[:2]):
        for block in blocks:
            yield values.feed([line for line in block.splitlines() if line.strip() not in (b"", _FENCE)])
    else:
        yield from map(values.feed, _document(blocks, name))
    yield from values.close()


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


def _are_json_lines(lines: list[bytes]) -> bool:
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
        values = _split(text.rstrip().removesuffix(_FENCE))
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
