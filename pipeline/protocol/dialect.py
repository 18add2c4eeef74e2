"""A dialect is a table from a version's event types to the bodies that map them."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Union

from msgspec import defstruct, field
from msgspec.json import Decoder

from opencode_rx.events.content import Todo
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.frames import Body, Frame, Wire

if TYPE_CHECKING:
    from opencode_rx.protocol.tracker.sessions import Sessions

B = TypeVar("B", bound=Body)
DEPTH_LIMIT = 200


class Dialect:
    def __init__(self, key: str, noise: str) -> None:
        """`key` names the body in the envelope. `noise` lists frequent types, to be passed over quickly."""
        self.key = key
        self.mapped: set[str] = set()
        quiet = ("body", Other, field(default_factory=Other, name=key))
        self._frames = [_envelope(name, [quiet]) for name in noise.split()]

    def on(self, name: str) -> Callable[[type[B]], type[B]]:
        def register(body: type[B]) -> type[B]:
            body.name = name
            fields: list[Any] = [("body", body, field(name=self.key))]
            if "event_id" in body.__struct_fields__:
                self._frames.append(_envelope(name, [*fields, ("id", str, "")], __post_init__=_pass_id))
            else:
                self._frames.append(_envelope(name, fields))
            self.mapped.add(name)
            return body

        return register

    @cached_property
    def decode(self) -> Callable[[bytes], Frame]:
        return Decoder(Union[*self._frames]).decode

    @cached_property
    def decode_wrapped(self) -> Callable[[bytes], Frame]:
        decode: Callable[[bytes], Any] = Decoder(
            defstruct("Wrapper", [("payload", Union[*self._frames])])
        ).decode
        return lambda raw: decode(raw).payload


def _envelope(name: str, fields: list[Any], **methods: Any) -> Any:
    return defstruct(
        "Frame", fields, bases=(Frame,), namespace=methods, tag_field="type", tag=name, kw_only=True
    )


def _pass_id(frame: Any) -> None:
    frame.body.event_id = frame.id


class Other(Body):
    """Of a type that we do not map."""

    @classmethod
    def of(cls, data: Any) -> "Other":
        session_id = data.get("sessionID") if isinstance(data, dict) else None
        return cls(session_id=session_id if isinstance(session_id, str) else None)

    def apply_to_all(self, sessions: "Sessions") -> None:
        pass


class TextPiece(Body):
    delta: str


class Cache(Wire):
    read: int = 0
    write: int = 0


class Tokens(Wire):
    """OpenCode's buckets are disjoint, where ours have subsets."""

    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = field(default_factory=Cache)
    total: int | None = None

    def usage(self, cost: float | None, *, overlap: bool = False) -> Usage:
        """OpenCode says 0 both where the provider gave no figures and where it has no price."""
        read, write = self.cache.read, self.cache.write
        taken, given = self.input + read + write, self.output + (0 if overlap else self.reasoning)
        if not (taken or given):
            return Usage(cost_usd=cost) if cost else UNKNOWN
        return Usage(taken, given, read, write, self.reasoning, cost or None, bool(cost))


class Option(Wire):
    label: str
    value: str | None = None
    description: str | None = None


def todos(items: Any) -> tuple[Todo, ...] | None:
    """The list in a tool's free-form metadata, if it is one."""
    match items:
        case [*_] if all(isinstance(item, dict) for item in items):
            return tuple(
                Todo(text(item, "content") or "", text(item, "status") or "", text(item, "priority"))
                for item in items
            )
    return None


def text(values: dict[str, Any] | None, key: str) -> str | None:
    """A string in free-form JSON."""
    value = values.get(key) if values else None
    return value if isinstance(value, str) else None


def check_depth(value: Any, room: int = DEPTH_LIMIT) -> None:
    """Free-form JSON that ends up in an event must stay shallow enough for any sink to encode."""
    if not room:
        raise RecursionError
    for item in value.values() if type(value) is dict else value or ():
        if type(item) is dict or type(item) is list:
            check_depth(item, room - 1)
