"""A frame: one message of a server's stream, decoded only as far as the mapping needs."""

from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct, field, to_builtins

from opencode_rx.protocol.lenient_json import loads

if TYPE_CHECKING:
    from opencode_rx.protocol.tracker.activity import Activity
    from opencode_rx.protocol.tracker.session import Session
    from opencode_rx.protocol.tracker.sessions import Sessions


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join("ID" if word == "id" else word.title() for word in rest)


class Wire(Struct, rename=_camel, gc=False):
    """The fields that we read of one of a server's JSON objects. All others are skipped."""


class Body(Wire, kw_only=True):
    """What a frame says. Each type of each dialect has a subclass, which maps it."""

    name: ClassVar[str] = ""
    control: ClassVar[bool] = False  # passes every filter
    notable: ClassVar[bool] = False  # has `kin` or `mark`: asking every delta would be slow

    session_id: str | None = None

    def apply(self, session: "Session") -> None:
        """Tells the session that the frame names."""

    def apply_to_all(self, sessions: "Sessions") -> None:
        """Tells a server's sessions, when the frame names none."""
        sessions.warn("malformed", f"A {self.name} frame names no session.")

    def kin(self) -> tuple[str, str] | None:
        """The parent and the child, if the frame reveals such a pair."""
        return None

    def mark(self, activity: "Activity", time: int | None) -> None:
        """Notes how far the session's turn has come, for the repair of a later gap."""


class Frame(Struct, kw_only=True, gc=False):
    body: Body
    time: int | None = field(default=None, name="created")
    origin: str = field(default="", name="-origin")  # ours, so under names that no server sends
    raw: bytes = field(default=b"", name="-raw")  # the JSON as it came; empty in a frame of our own

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag or self.body.name or self._event()["type"])

    @property
    def session_id(self) -> str | None:
        return self.body.session_id

    @property
    def parent_id(self) -> str | None:
        """The session's parent, where the frame announces it."""
        kin = self.body.kin()
        return kin[0] if kin and kin[1] == self.session_id else None

    @property
    def data(self) -> Any:
        """All that the server said: the `properties` of 1.x or the `data` of 2.x. Decoded at each use."""
        if not self.raw or self.body.name == "malformed":
            return to_builtins(self.body)
        event = self._event()
        return event.get("properties", event.get("data", event))

    def _event(self) -> Any:
        event = loads(self.raw)
        return event if "type" in event else event["payload"]
