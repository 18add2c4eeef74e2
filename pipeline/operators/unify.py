from opencode_rx.events.types import Event
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.tracker.sessions import Tracker
from opencode_rx.rx.stage import Handler, Operator, Routes, Stage, on, operator


def unify() -> Operator[Frame, Event]:
    """Frames of either version, from any number of servers, to events."""
    return operator(Unify)


class Unify(Stage):
    def __init__(self, out: Routes) -> None:
        super().__init__(out)
        self._servers: dict[str, Tracker] = {}

    def entrance(self) -> Handler:
        return self._frame  # one call fewer for each frame

    @on(object)
    def _frame(self, frame: Frame) -> None:
        try:
            body = frame.body
            session = self._servers[frame.origin].by_id[body.session_id]  # type: ignore[index]
        except (KeyError, AttributeError):
            if not isinstance(frame, Frame):
                self.emit(frame)
                return
            if frame.origin not in self._servers:
                self._servers[frame.origin] = Tracker(frame.origin, self.out)
            if body.session_id is None:
                body.apply_to_all(self._servers[frame.origin])
                return
            session = self._servers[frame.origin].session(body.session_id)
        if frame.time:
            session.time = frame.time
        body.apply(session)

    def close(self) -> None:
        for sessions in self._servers.values():
            sessions.close()
