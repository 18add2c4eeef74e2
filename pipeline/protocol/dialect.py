"""What the two versions' dialects share: the table of frame types, and the shapes that both send.

A dialect is a table from a version's frame types to the bodies that map them. From it msgspec builds one
decoder, which picks the body by the frame's `type` and skips every field that the body does not declare.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar, Union

from msgspec import defstruct, field
from msgspec.json import Decoder

from opencode_rx.events.content import InnerCall, Todo
from opencode_rx.protocol.frames import Body, Frame, Wire
from opencode_rx.protocol.spend import Tokens as Tokens
from opencode_rx.protocol.tool_kinds import kind_of
from opencode_rx.protocol.tracker.call import Call, Outcome, Returned
from opencode_rx.protocol.tracker.sessions import Tracker

B = TypeVar("B", bound=Body)
DEPTH_LIMIT = 200


class Location(Wire):
    """Where 2.x says that a session works."""

    directory: str | None = None


class Dialect:
    """The frame types of one version.

    `key` is the field of a frame that holds its body. `noise` lists frequent types that we do not map, which
    the decoder then passes over quickly. Other unknown types are passed over too, but slowly.
    """

    def __init__(self, key: str, noise: str) -> None:
        self.key = key
        self.mapped: set[str] = set()
        ignored = ("body", Other, field(default_factory=Other, name=key))
        self._frames = [_frame_class(name, [ignored]) for name in noise.split()]

    def on(self, name: str) -> Callable[[type[B]], type[B]]:
        """Returns a decorator that makes a class the body of the frames of this type.

        A body that declares `event_id` or `frame_location` gets the `id` or `location` of its frame there.
        """

        def register(body: type[B]) -> type[B]:
            body.name = name
            fields: list[Any] = [("body", body, field(name=self.key))]
            methods = {}
            if "event_id" in body.__struct_fields__:
                fields.append(("id", str, ""))
                methods["__post_init__"] = _pass_id
            elif "frame_location" in body.__struct_fields__:
                fields.append(("location", Location | None, None))
                methods["__post_init__"] = _pass_location
            self._frames.append(_frame_class(name, fields, **methods))
            self.mapped.add(name)
            return body

        return register

    @cached_property
    def decode(self) -> Callable[[bytes], Frame]:
        """Decodes one frame's JSON."""
        return Decoder(Union[*self._frames]).decode

    @cached_property
    def decode_wrapped(self) -> Callable[[bytes], Frame]:
        """Decodes a frame of 1.x's `/global/event`, which wraps each in a `payload`."""
        wrapper = defstruct("Wrapper", [("payload", Union[*self._frames])])
        decode: Callable[[bytes], Any] = Decoder(wrapper).decode
        return lambda raw: decode(raw).payload


def _frame_class(name: str, fields: list[Any], **methods: Any) -> Any:
    return defstruct(
        "Frame", fields, bases=(Frame,), namespace=methods, tag_field="type", tag=name, kw_only=True
    )


def _pass_id(frame: Any) -> None:
    frame.body.event_id = frame.id


def _pass_location(frame: Any) -> None:
    frame.body.frame_location = frame.location


class Other(Body):
    """The body of a frame whose type we do not map."""

    @classmethod
    def of(cls, data: Any) -> "Other":
        """Builds one from JSON of any shape, keeping the session's id if there is one."""
        return cls(session_id=text(data, "sessionID") if isinstance(data, dict) else None)

    def apply_to_all(self, tracker: Tracker) -> None:
        pass


class TextPiece(Body):
    """The body of a delta of text or reasoning."""

    delta: str


class Option(Wire):
    """One choice of a question."""

    label: str
    value: str | None = None
    description: str | None = None


def returned(
    call: Call, outcome: Outcome, output: str, metadata: dict[str, Any] | None, time: int | None
) -> Returned:
    """Describes the end of a call, with what its tool put in the free-form `metadata`."""
    metadata = metadata or {}
    code = metadata.get("exit")
    items = todos(metadata.get("todos")) if call.name == "todowrite" and outcome == "ok" else None
    answers = _answers(metadata["answers"]) if "answers" in metadata else None
    calls = _inner_calls(metadata["toolCalls"]) if "toolCalls" in metadata else ()
    return Returned(outcome, output, time, code if type(code) is int else None, calls, items, answers)


def _answers(rows: Any) -> list[list[str]]:
    return [[choice for choice in _list(row) if isinstance(choice, str)] for row in _list(rows)]


def _inner_calls(calls: Any) -> tuple[InnerCall, ...]:
    """The tools that the model's code called, in the code mode of 2.x."""
    found = []
    for call in _list(calls):
        if isinstance(call, dict):
            input = call["input"] if isinstance(call.get("input"), dict) else {}
            found.append(InnerCall(text(call, "tool") or "", input, call.get("status") != "completed"))
    return tuple(found)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def resources(action: str, patterns: Iterable[str], arguments: dict[str, Any]) -> tuple[str, ...]:
    """Returns what an ask is about. For the shell, the whole line comes first.

    The server lists only the commands that it finds in the line, without `cd` or redirections.
    """
    line = text(arguments, "command")
    if line and kind_of(action) == "shell":
        return tuple(dict.fromkeys([line, *patterns]))
    return tuple(patterns)


def todos(items: Any) -> tuple[Todo, ...] | None:
    """Reads a todo list from free-form JSON, or returns None if that is not one."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return None
    return tuple(
        [
            Todo(text(item, "content") or "", text(item, "status") or "", text(item, "priority"))
            for item in items
        ]
    )


def text(values: dict[str, Any] | None, key: str) -> str | None:
    """Returns the value of a key in free-form JSON, if that is a string."""
    value = values.get(key) if values else None
    return value if isinstance(value, str) else None


def check_depth(value: Any, room: int = DEPTH_LIMIT) -> None:
    """Raises `RecursionError` for free-form JSON that is nested too deeply for every sink to encode."""
    if not room:
        raise RecursionError
    items = value.values() if type(value) is dict else value
    for item in items or ():
        if type(item) is dict or type(item) is list:
            check_depth(item, room - 1)
