"""All the sessions of one server. Those at rest are forgotten, oldest first, so that memory stays flat."""

from collections.abc import Iterator

from opencode_rx.events.content import Failure, Scope, Status
from opencode_rx.events.types import WarningEvent
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import TRUNCATED
from opencode_rx.rx.stage import Routes

AT_REST_LIMIT = 4096
OPEN_LIMIT = 20_000
_CROWDED = Failure("too_many_turns", f"Gave up on the oldest of over {OPEN_LIMIT:,} open turns.")


class Tracker:
    """The sessions of one server, in the order in which they last began a turn."""

    def __init__(self, origin: str, out: Routes) -> None:
        self.by_id: dict[str, Session] = {}
        self._origin = origin
        self.out = out
        self._sweep_at = AT_REST_LIMIT

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self.by_id.values()))

    def session(self, id: str) -> Session:
        """Returns the session with this id, which is added if it is new."""
        session = self.by_id.get(id)
        if session is None:
            if len(self.by_id) > self._sweep_at:
                self._sweep()
            session = self.by_id[id] = Session(id, self._origin, self.out, self.session, self._move_to_end)
        return session

    def warn(self, kind: str, message: str) -> None:
        """Emits a warning about the stream as a whole."""
        self.out[WarningEvent](WarningEvent(Scope(origin=self._origin), None, kind, message))

    def give_up(self, status: Status, failure: Failure | None) -> None:
        """Ends every open turn. Children go first, so that a root's result holds all that they spent."""
        for session in sorted(self, key=lambda session: len(session.lineage()), reverse=True):
            session.give_up(status, failure)

    def close(self) -> None:
        """The stream has ended. Warns of the turns that this cuts off, and ends them."""
        for session in self:
            if session.turn and session.turn.is_busy:
                session.warn(TRUNCATED.kind, TRUNCATED.message)
            elif session.work.parts and not session.seen:
                session.warn("joined_late", "The stream holds only pieces of a message that began before it.")
        self.give_up("failed", TRUNCATED)

    def _move_to_end(self, session: Session) -> None:
        self.by_id.pop(session.id, None)
        self.by_id[session.id] = session

    def _sweep(self) -> None:
        working = [session for session in self if session.turn]
        for session in working[:-OPEN_LIMIT]:
            session.halt("failed", _CROWDED)
        at_rest = [session for session in self if not session.turn and not session.running]
        for session in at_rest[:-AT_REST_LIMIT]:
            del self.by_id[session.id]
        self._sweep_at = len(self.by_id) + AT_REST_LIMIT // 4
