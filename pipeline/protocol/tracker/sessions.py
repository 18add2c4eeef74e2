"""All the sessions of one server. Those at rest are forgotten, oldest first."""

from collections.abc import Iterator

from opencode_rx.events.content import Failure, Scope, Status
from opencode_rx.events.types import WarningEvent
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import TRUNCATED
from opencode_rx.rx.stage import Routes

AT_REST_LIMIT = 4096
OPEN_LIMIT = 20_000
_CROWDED = Failure("too_many_turns", f"Gave up on the oldest of over {OPEN_LIMIT:,} open turns.")


class Sessions:
    def __init__(self, origin: str, out: Routes) -> None:
        self.origin = origin
        self.out = out
        self.by_id: dict[str, Session] = {}
        self._sweep_at = AT_REST_LIMIT

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self.by_id.values()))

    def get(self, id: str) -> Session:
        if (session := self.by_id.get(id)) is None:
            if len(self.by_id) > self._sweep_at:
                self._sweep()
            session = self.by_id[id] = Session(self, id)
        return session

    def touch(self, session: Session) -> None:
        self.by_id.pop(session.id, None)
        self.by_id[session.id] = session

    def warn(self, kind: str, message: str) -> None:
        self.out[WarningEvent](WarningEvent(Scope(origin=self.origin), None, kind, message))

    def halt(self, status: Status, failure: Failure | None) -> None:
        """Children go first, so that a root's result holds all that they spent."""
        for session in sorted(self, key=lambda session: len(session.lineage()), reverse=True):
            turn = session.turn or session.stray
            if turn and (turn.said or turn.looks_finished or (turn.idle and not session.steps)):
                session.conclude()
            session.halt(status, failure)

    def close(self) -> None:
        for session in self:
            if session.turn and not (session.turn.idle or session.turn.said):
                session.warn(TRUNCATED.kind, TRUNCATED.message)
            elif session.parts and not session.seen:
                session.warn("joined_late", "The stream holds only pieces of a message that began before it.")
        self.halt("failed", TRUNCATED)

    def _sweep(self) -> None:
        open = [session for session in self if session.turn]
        for session in open[:-OPEN_LIMIT]:
            session.halt("failed", _CROWDED)
        for session in [session for session in self if not session.turn and not session.running][
            :-AT_REST_LIMIT
        ]:
            del self.by_id[session.id]
        self._sweep_at = len(self.by_id) + AT_REST_LIMIT // 4
