"""Turns the bytes of an event stream into frames, whichever version of OpenCode sent them."""

from collections.abc import Callable

from msgspec import ValidationError

from opencode_rx.protocol.control import Malformed
from opencode_rx.protocol.delta_runs import join_runs
from opencode_rx.protocol.dialect import Other, TextPiece
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.lenient_json import loads, loads_with_halves, mend
from opencode_rx.protocol.sse import FRAME_LIMIT, OVERSIZED, Parser
from opencode_rx.protocol.v1.wire import V1
from opencode_rx.protocol.v2.wire import V2


class StreamDecoder:
    """Decodes one stream.

    Each frame is first decoded in the dialect of the frame before it, which nearly always works. Only a frame
    that fails is examined, to see whether it is of the other dialect, of an unknown type, or malformed.

    `lean` is for frames that only the mapping will see. A run of one part's deltas in a chunk then becomes
    one frame, and a frame may lack its `origin` and `raw`.
    """

    def __init__(self, origin: str, *, lean: bool = False) -> None:
        self._origin = origin
        self._lean = lean
        self._parser = Parser(rewrite=join_runs if lean else None)
        self._decode: Callable[[bytes], Frame] = _undecided

    def feed(self, chunk: bytes) -> list[Frame]:
        """Returns the frames that this chunk completes."""
        return self._frames(self._parser.feed(chunk))

    def close(self) -> list[Frame]:
        """Returns the last frame of a file that does not end in a blank line."""
        return self._frames(self._parser.close())

    def _frames(self, events: list[bytes]) -> list[Frame]:
        origin, decode = self._origin, self._decode
        frames: list[Frame] = []
        if self._lean:
            try:
                frames.extend(map(decode, events))
                return frames
            except (ValueError, RecursionError):  # the loop below goes on from the frame that failed
                events = events[len(frames) :]
        for raw in events:
            try:
                frame = decode(raw)
            except (ValueError, RecursionError):
                if not raw.strip():  # some proxies send empty events to keep a connection alive
                    continue
                frame, decode = self._unusual(raw), self._decode
            frame.origin = origin
            frame.raw = raw
            frames.append(frame)
        return frames

    def _unusual(self, raw: bytes) -> Frame:
        if raw is OVERSIZED:
            return Frame(body=Malformed("oversized", f"Skipped a frame of over {FRAME_LIMIT >> 20} MiB."))
        try:
            return self._examine(raw)
        except RecursionError:
            return Frame(body=Malformed("too_deep", "Skipped a frame whose JSON is nested too deeply."))
        except ValueError as error:
            return Frame(body=Malformed("malformed", f"Skipped a malformed frame: {error}"))

    def _examine(self, raw: bytes) -> Frame:
        event = loads(raw)
        wrapped = isinstance(event, dict) and "type" not in event and "payload" in event  # `/global/event`
        event = event["payload"] if wrapped else event
        if not isinstance(event, dict) or not isinstance(event.get("type"), str):
            raise ValueError("it has no type")
        is_v1 = V1.key in event or (V2.key not in event and event["type"] in V1.mapped)
        dialect = V1 if is_v1 else V2
        self._decode = dialect.decode_wrapped if wrapped else dialect.decode
        if event["type"] not in dialect.mapped:
            return Frame(body=Other.of(event.get(dialect.key)))
        try:
            frame = self._decode(mend(raw).encode())
        except ValidationError as error:
            raise ValueError(f"{event['type']}: {error}") from error
        if isinstance(frame.body, TextPiece):  # the other half of its emoji may be in the next one
            whole = loads_with_halves(raw)
            frame.body.delta = (whole["payload"] if wrapped else whole)[dialect.key]["delta"]
        return frame


def _undecided(raw: bytes) -> Frame:
    """Stands for the decoder until the first frame has shown the dialect."""
    raise ValueError
