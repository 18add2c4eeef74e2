"""A frame that carries one of our own events, so that saved events can go through the usual operators."""

from opencode_rx.events.types import Delegation, Event
from opencode_rx.protocol.frames import Body
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.sessions import Tracker


class SavedEvent(Body):
    """An event that was mapped earlier. The mapping hands it on as it is."""

    name = "saved"
    control = notable = True
    event: Event

    def __post_init__(self) -> None:
        self.session_id = self.event.session_id

    def kin(self) -> tuple[str, str] | None:
        event = self.event
        if isinstance(event, Delegation) and event.session_id:
            return event.session_id, event.child_session_id
        if event.root_session_id and event.session_id and event.root_session_id != event.session_id:
            return event.root_session_id, event.session_id
        return None

    def apply(self, session: Session) -> None:
        session.out[type(self.event)](self.event)

    def apply_to_all(self, tracker: Tracker) -> None:
        tracker.out[type(self.event)](self.event)
