"""Frames of our own making: what a source knows besides the stream. Clocks reach the core this way."""

from typing import TYPE_CHECKING

from opencode_rx.events.content import Failure, Status
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.frames import Body

if TYPE_CHECKING:
    from opencode_rx.protocol.tracker.session import Session
    from opencode_rx.protocol.tracker.sessions import Sessions


class Gap(Body):
    """Frames may be missing here."""

    name = "gap"
    control = True
    kind: str
    message: str

    def apply_to_all(self, sessions: "Sessions") -> None:
        sessions.warn(self.kind, self.message)
        for session in sessions:
            session.cut()


class Malformed(Gap):
    name = "malformed"


class Halt(Body):
    """Ends the session's open turn, or with no session every open turn: its server will not."""

    name = "halt"
    control = True
    status: Status
    failure: Failure | None

    def apply(self, session: "Session") -> None:
        session.halt(self.status, self.failure)

    def apply_to_all(self, sessions: "Sessions") -> None:
        sessions.halt(self.status, self.failure)
        if self.failure:
            sessions.warn(self.failure.kind, self.failure.message)


class Root(Body):
    """The session is the top of all that follows, whatever parent it has."""

    name = "root"

    def apply(self, session: "Session") -> None:
        session.pinned = True


class Known(Body):
    """Opens a snapshot of the session. `past` has the ids of the last turn that it leaves out."""

    name = "snapshot.session"
    notable = True
    parent_id: str | None = None
    title: str | None = None
    past: frozenset[str] = frozenset()
    whole: bool = False  # it leaves nothing out

    def kin(self) -> tuple[str, str] | None:
        return (self.parent_id, self.session_id) if self.parent_id and self.session_id else None

    def apply(self, session: "Session") -> None:
        session.describe(self.parent_id, self.title, quietly=session.title is None and not self.whole)
        if self.whole and not session.seen:
            session.meter.start()
        session.seen.update(dict.fromkeys(self.past))


class OpenPart(Body):
    """A part that has begun. REST does not show its text before it ends."""

    name = "snapshot.part"
    message_id: str
    part_id: str
    thinking: bool

    def apply(self, session: "Session") -> None:
        if step := session.steps.get(self.message_id):
            step.part(self.part_id, self.thinking)


class Total(Body):
    """The session's spend so far. The last of a snapshot is the baseline where there is none."""

    name = "snapshot.total"
    usage: Usage
    last: bool

    def apply(self, session: "Session") -> None:
        session.meter.read(self.usage, baseline=self.last)


class Over(Body):
    """The turn whose last message is this one has ended, though the server stored no word of it."""

    name = "snapshot.over"
    message_id: str

    def apply(self, session: "Session") -> None:
        if session.turn and session.turn.last == self.message_id:
            session.conclude()


class State(Body):
    """Closes a snapshot of the session. The session may have moved on while it was read."""

    name = "snapshot.state"
    busy: bool  # before the read, or after
    asks: frozenset[str]
    polled: bool  # the clock asked for this snapshot, so it is at least a second after the last

    def apply(self, session: "Session") -> None:
        for call in list(session.calls.values()):
            call.look_for_child()
        if self.busy:
            session.asks.listed(self.asks, presume=self.polled)
            session.busy()
        else:
            session.wind_up()
            if self.polled:
                session.tick(idle=True)
