"""Turns the JSON values of a file into frames. Each value's keys tell which form it has."""

from collections.abc import Iterator
from types import ModuleType

from attrs import evolve
from msgspec import Raw, Struct, field
from msgspec.json import Decoder, decode

from opencode_rx.events.codec import from_dict
from opencode_rx.protocol.control import Malformed
from opencode_rx.protocol.decode import StreamDecoder
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.lenient_json import loads, mend
from opencode_rx.protocol.past import Member, tree_frames
from opencode_rx.protocol.printed import PrintedRun
from opencode_rx.protocol.v1 import history as v1
from opencode_rx.protocol.v2 import history as v2
from opencode_rx.sources.saved import SavedEvent
from opencode_rx.sources.trees import trees

# What JSON with these keys is, when we could not play it.
_STRANGERS = {
    ("info", "messages"): "an export in a form that we do not know ({reason})",
    ("timestamp", "sessionID"): "the output of `opencode run` in a form that we do not know ({reason})",
    ("type", "root_session_id"): "our own events, but changed ({reason})",
    ("info", "parts"): "a list from OpenCode's REST interface. Use `opencode export`",
    ("data", "cursor"): "a list from OpenCode's REST interface. Use `opencode export`",
    ("id", "title"): "a list of sessions, with no messages. Use `opencode export`",
    ("_tag", "message"): "an error that OpenCode answered with, {text:.200}",
    ("name", "data"): "an error that OpenCode answered with, {text:.200}",
}


class _Keys(Struct):
    """The keys that tell one form from another. Each is empty if it is absent."""

    type: str | None = None
    properties: Raw = Raw()
    data: Raw = Raw()
    payload: Raw = Raw()
    timestamp: Raw = Raw()
    printed_session: Raw = field(default=Raw(), name="sessionID")
    root_session_id: Raw = Raw()
    info: Raw = Raw()
    messages: list[Raw] | None = None


_KEYS = Decoder(_Keys)


def is_raw_event(value: bytes) -> bool:
    """Whether JSON is an event as a server sends it, bare or in the wrapper of `/global/event`."""
    return _is_raw_event(_keys(value))


class JsonValues:
    """Takes the values of one file in order."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._reader = StreamDecoder(origin)
        self._run = PrintedRun()
        self._exports: dict[str, Member] = {}
        self.stranger: str | None = None  # what the first value that we could not play seems to be

    def feed(self, values: list[bytes]) -> list[Frame]:
        """Returns the frames of these values. One that cannot be played gives a warning."""
        frames = []
        for value in values:
            try:
                frames += self._frames(value)
            except (ValueError, RecursionError) as error:
                self.stranger = self.stranger or _describe(value, str(error))
                frames.append(Frame(body=Malformed("malformed", f"Skipped a malformed line: {error}")))
        return self._with_origin(frames)

    def close(self) -> Iterator[list[Frame]]:
        """Yields what is left. Exports come last, since a session's subagents may follow it in the file."""
        yield self._with_origin(self._run.close())
        for tree in trees([member.info for member in self._exports.values()]).values():
            members = [self._exports[info.id] for info in tree]
            members[0].info = evolve(tree[0], parent_id=None)
            yield self._with_origin(tree_frames(members, polled=False))

    def _frames(self, value: bytes) -> list[Frame]:
        keys = _keys(value)
        if keys.info and keys.messages is not None:
            member = _exported(keys.info, keys.messages)
            self._exports[member.info.id] = member
            return []
        if keys.type and keys.root_session_id:
            saved = loads(value)
            saved.pop("seq", None)  # which `tail` adds
            return [Frame(body=SavedEvent(from_dict(saved)))]
        if keys.type and keys.timestamp and keys.printed_session:
            return self._run.feed(value)
        if _is_raw_event(keys):
            return self._reader.feed(b"data: %b\n\n" % value.translate(None, b"\r\n"))
        raise ValueError("it is no event")

    def _with_origin(self, frames: list[Frame]) -> list[Frame]:
        for frame in frames:
            frame.origin = self._origin
        return frames


def _keys(value: bytes) -> _Keys:
    try:
        return _KEYS.decode(value)
    except ValueError:
        return _KEYS.decode(mend(value))


def _exported(session: Raw, messages: list[Raw]) -> Member:
    """Reads what `opencode export` prints: one session with all its turns, and without its subagents."""
    has_parts = any(_KEYS.decode(message).info for message in messages[:1])
    version: ModuleType = v1 if has_parts else v2
    info = version.session_info(decode(mend(bytes(session)), type=version.SessionInfo))
    stored = [decode(mend(bytes(message)), type=version.Stored) for message in messages]
    return Member(info, version.turns(info.id, stored, info.created))


def _is_raw_event(keys: _Keys) -> bool:
    return bool(keys.properties or keys.data) if keys.type else bool(keys.payload)


def _describe(value: bytes, reason: str) -> str:
    """Says what a JSON value that we cannot play seems to be."""
    try:
        keys = loads(value).keys()
    except (ValueError, AttributeError, RecursionError):
        return f"JSON that we cannot read ({reason})"
    for signs, description in _STRANGERS.items():
        if keys >= set(signs):
            return description.format(reason=reason, text=value.decode(errors="replace"))
    if not keys:
        return "an empty JSON object"
    return f"JSON of another kind, with the keys {', '.join(list(keys)[:8]):.200}"
