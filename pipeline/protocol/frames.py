"""A frame: one message of a server's stream, decoded only as far as the mapping needs."""

from typing import Any, ClassVar

from msgspec import Struct, field, to_builtins
from reactivex import Observable

from opencode_rx.protocol.lenient_json import loads
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.sessions import Tracker


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join("ID" if word == "id" else word.title() for word in rest)


class Wire(Struct, rename=_camel, gc=False):
    """The fields that we read of one of a server's JSON objects. All others are skipped."""


class Body(Wire, kw_only=True):
    """What a frame says. Each type of frame has a subclass, whose `apply` reports it to the tracker."""

    name: ClassVar[str] = ""
    control: ClassVar[bool] = False  # with no session id, the frame passes every filter
    notable: ClassVar[bool] = False  # it overrides `kin` or `mark`, which are too slow to call on every delta

    session_id: str | None = None

    def apply(self, session: Session) -> None:
        """Reports the frame to the session that it names."""

    def apply_to_all(self, tracker: Tracker) -> None:
        """Reports a frame that names no session."""
        tracker.warn("malformed", f"A {self.name} frame names no session.")

    def kin(self) -> tuple[str, str] | None:
        """Returns the ids of a parent and its child, if the frame reveals such a pair."""
        return None

    def mark(self, activity: Activity, time: int | None) -> None:
        """Notes how far the session's turn has come, so that a live source can repair a later gap."""


class Frame(Struct, kw_only=True, gc=False):
    """One message from a server, or from a source about its server. `op.standard()` turns frames into events.

    Attributes:
        time: When the server sent it, in milliseconds since 1970, if the server says.
        origin: The server or file that it came from.
        raw: Its JSON as it came. Empty in a frame that a source made.
    """

    body: Body
    time: int | None = field(default=None, name="created")
    origin: str = field(default="", name="-origin")  # we set these two, so their names are not the server's
    raw: bytes = field(default=b"", name="-raw")

    @property
    def type(self) -> str:
        """The server's name for this type of frame, such as `message.updated`."""
        return str(self.__struct_config__.tag or self.body.name or self._event()["type"])

    @property
    def session_id(self) -> str | None:
        """The session that the frame is about, if any."""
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


class FrameSource(Observable[Frame]):
    """One server's frames, with a cheaper form for subscribers that only want the events.

    `batches` is the same stream as lists of lean frames, which `decode.py` describes.
    """

    def __init__(self, origin: str, frames: Observable[Frame], batches: Observable[list[Frame]]) -> None:
        super().__init__(lambda observer, scheduler: frames.subscribe(observer, scheduler=scheduler))
        self.origin = origin
        self.batches = batches
