"""One session's share of a stream."""

from collections.abc import Callable
from typing import TypeVar

from reactivex import Observable

from opencode_rx.events.types import BaseEvent, Delegation
from opencode_rx.protocol.control import Root
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Routes, Stage, on, operator

T = TypeVar("T")


def for_session(session_id: str) -> Callable[[Observable[T]], Observable[T]]:
    """Keeps the frames or events of a session and its descendants, and those about the stream as a whole.

    Given frames and the id of a subagent's session, it makes that session the root.
    """
    return operator(lambda out: ForSession(out, session_id))


class ForSession(Stage):
    def __init__(self, out: Routes, session_id: str) -> None:
        super().__init__(out)
        self._id = session_id
        self._descendants: Recent[str | None, None] = Recent(65_536)

    @on(Frame)
    def _frame(self, frame: Frame) -> None:
        body = frame.body
        kin = body.kin() if body.notable else None
        if kin:
            parent, child = kin
            if parent == self._id or parent in self._descendants:
                self._descendants.put(child, None)
            elif child == self._id == body.session_id:
                self.emit(Frame(body=Root(session_id=child), origin=frame.origin))
        id = body.session_id
        if id == self._id or id in self._descendants or (body.control and id is None):
            self.out[type(frame)](frame)

    @on(BaseEvent)
    def _event(self, event: BaseEvent) -> None:
        id = event.session_id
        if id is None or self._id in (id, event.root_session_id) or id in self._descendants:
            if isinstance(event, Delegation):
                self._descendants.put(event.child_session_id, None)
            self.emit(event)
