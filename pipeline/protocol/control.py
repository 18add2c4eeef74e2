"""Frames of our own making, by which a source tells the tracker what it knows besides the stream.

That is how gaps, clocks and whatever was read over REST reach code that does no I/O.
"""

from opencode_rx.events.content import Failure, FileChange, Status
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.frames import Body
from opencode_rx.protocol.tracker.part import PartKey
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.sessions import Tracker


class Gap(Body):
    """Frames may be missing here."""

    name = "gap"
    control = True
    kind: str
    message: str

    def apply_to_all(self, tracker: Tracker) -> None:
        tracker.warn(self.kind, self.message)
        for session in tracker:
            session.frames_lost()


class Malformed(Gap):
    """A frame could not be read, and was skipped."""

    name = "malformed"


class Halt(Body):
    """Ends the session's open turn without the server's word. With no session, ends every open turn."""

    name = "halt"
    control = True
    status: Status
    failure: Failure | None

    def apply(self, session: Session) -> None:
        session.halt(self.status, self.failure)

    def apply_to_all(self, tracker: Tracker) -> None:
        tracker.give_up(self.status, self.failure)
        if self.failure:
            tracker.warn(self.failure.kind, self.failure.message)


class Root(Body):
    """The session is the top of all that follows, whatever parent it has."""

    name = "root"

    def apply(self, session: Session) -> None:
        session.pin()


class Changes(Body):
    """All that the session's open turn has changed, read over REST. It replaces what the stream told."""

    name = "changes"
    changes: tuple[FileChange, ...]

    def apply(self, session: Session) -> None:
        if session.turn:
            session.changes.replace(self.changes)


class ShellOutput(Body):
    """All that a running shell of 2.x has printed so far, which the server does not stream."""

    name = "shell.output"
    shell_id: str
    output: str

    def apply(self, session: Session) -> None:
        for call in session.work.calls.values():
            if call.shell_id == self.shell_id:
                call.printed(self.output)


class Known(Body):
    """Opens a snapshot of the session: what the server has stored of it."""

    name = "snapshot.session"
    notable = True
    parent_id: str | None = None
    title: str | None = None
    past: frozenset[str] = frozenset()  # the message ids of the last turn that the snapshot leaves out
    whole: bool = False  # it leaves nothing out
    directory: str | None = None
    announce: bool = False  # emit the title even if it was given before the snapshot's first turn
    past_ended: int = 0  # when the turn that it leaves out ended
    as_of: int | None = None  # when the session's description last changed

    def kin(self) -> tuple[str, str] | None:
        return (self.parent_id, self.session_id) if self.parent_id and self.session_id else None

    def apply(self, session: Session) -> None:
        is_old_news = session.title is None and not (self.whole or self.announce)
        session.describe(self.parent_id, self.title, self.directory, quietly=is_old_news, as_of=self.as_of)
        if self.whole and not session.seen:
            session.born()
            session.meter.start()
        session.skip_past(self.past, self.past_ended)


class OpenPart(Body):
    """A part that has begun. REST does not show its text before it ends."""

    name = "snapshot.part"
    message_id: str
    part: PartKey
    thinking: bool

    def apply(self, session: Session) -> None:
        step = session.work.steps.get(self.message_id)
        if step:
            session.work.part_of(step, self.part, thinking=self.thinking)


class Total(Body):
    """The session's spend so far. The last one of a snapshot is the baseline for a meter that has none."""

    name = "snapshot.total"
    usage: Usage
    last: bool

    def apply(self, session: Session) -> None:
        session.meter.read(self.usage, baseline=self.last)
        if not session.turn:
            session.pay_for_title()


class Over(Body):
    """The turn whose last message is this one has ended, though the server stored no word of that."""

    name = "snapshot.over"
    message_id: str

    def apply(self, session: Session) -> None:
        if session.turn and session.turn.last_step == self.message_id:
            session.conclude()


class State(Body):
    """Closes a snapshot of the session. The session may have moved on while it was read."""

    name = "snapshot.state"
    busy: bool  # before the read, or after it
    asks: frozenset[str]  # the ids of those that are pending
    polled: bool  # a clock asked for this snapshot, so it comes at least a second after the last

    def apply(self, session: Session) -> None:
        for call in list(session.work.calls.values()):
            session.look_for_child(call)
        if self.busy:
            session.asks.compare(self.asks, polled=self.polled)
            session.busy()
        else:
            session.wind_up()
            if self.polled:
                session.tick(found_idle=True)
