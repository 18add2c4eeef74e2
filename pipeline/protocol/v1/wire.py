"""The frames of 1.x that are about a session as a whole, and the dialect with all of its frames."""

from typing import Any

from opencode_rx.protocol.dialect import todos
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.sessions import Tracker
from opencode_rx.protocol.v1.asks import PermissionAsked as PermissionAsked, QuestionAsked as QuestionAsked
from opencode_rx.protocol.v1.messages import MessageUpdated as MessageUpdated, PartUpdated as PartUpdated
from opencode_rx.protocol.v1.shapes import V1 as V1, Problem, SessionInfo


@V1.on("server.heartbeat")
class Heartbeat(Body):
    """Comes every ten seconds or more, and so serves as a clock."""

    control = True

    def apply_to_all(self, tracker: Tracker) -> None:
        for session in tracker:
            session.tick()


@V1.on("session.updated")
class SessionUpdated(Body):
    notable = True
    info: SessionInfo

    def __post_init__(self) -> None:
        self.session_id = self.info.id

    def kin(self) -> tuple[str, str] | None:
        return (self.info.parent_id, self.info.id) if self.info.parent_id else None

    def apply(self, session: Session) -> None:
        info = self.info
        session.advance(info.time.updated)
        session.describe(info.parent_id, info.real_title, info.directory)


@V1.on("session.created")
class SessionCreated(SessionUpdated):
    def apply(self, session: Session) -> None:
        info = self.info
        session.advance(info.time.updated)
        session.describe(info.parent_id, info.real_title, info.directory, quietly=True)
        session.born(info.time.created)


class Status(Wire):
    """Whether a session is `idle`, `busy`, or waits for a `retry`."""

    type: str
    attempt: int = 1
    message: str = ""
    next: float | None = None


@V1.on("session.status")
class SessionStatus(Body):
    notable = True
    status: Status

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.status_changed(is_idle=self.status.type == "idle")

    def apply(self, session: Session) -> None:
        status = self.status
        if status.type == "idle":
            session.idle()
        else:
            session.busy()
        if status.type == "retry":
            session.retry(status.attempt, status.message, status.next)


@V1.on("session.idle")
class SessionIdle(Body):
    """The older form of an idle status. Most releases send both."""

    notable = True

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.status_changed(is_idle=True)

    def apply(self, session: Session) -> None:
        session.idle()


@V1.on("session.error")
class SessionError(Body):
    notable = True
    error: Problem | None = None

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.model_spoke(is_final=False)

    def apply(self, session: Session) -> None:
        problem = self.error or Problem()
        session.error(problem.failure, has_stack=problem.has_stack)

    def apply_to_all(self, tracker: Tracker) -> None:
        failure = (self.error or Problem()).failure
        tracker.warn(failure.kind, failure.message)


@V1.on("todo.updated")
class TodoUpdated(Body):
    """Comes while a `todowrite` call runs. If none does, a snapshot has already given us this list."""

    todos: list[dict[str, Any]]

    def apply(self, session: Session) -> None:
        writers = [call for call in session.work.calls.values() if call.name == "todowrite"]
        if writers or not session.seen:
            session.work.update_todos(todos(self.todos) or (), writers)
