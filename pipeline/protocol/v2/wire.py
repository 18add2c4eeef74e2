"""The events of 2.x that concern a session, its turns and its asks, each with what it means."""

from typing import Any, ClassVar

from opencode_rx.events.content import Answer
from opencode_rx.events.types import ApprovalRequested, SkillInvoked, UserInputRequest
from opencode_rx.protocol.dialect import Tokens, check_depth
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import STRANDED, Ending, Turn
from opencode_rx.protocol.v2 import steps as steps
from opencode_rx.protocol.v2.shapes import V2 as V2, Form, Problem, Source, Stored


@V2.on("session.created")
class Created(Body):
    notable = True
    parent_id: str | None = None
    title: str | None = None

    def kin(self) -> tuple[str, str] | None:
        return (self.parent_id, self.session_id) if self.parent_id and self.session_id else None

    def apply(self, session: Session) -> None:
        session.describe(self.parent_id, session.title or self.title, quietly=True)
        session.meter.start()


@V2.on("session.renamed")
class Renamed(Body):
    title: str

    def apply(self, session: Session) -> None:
        session.describe(None, self.title)


@V2.on("session.usage.updated")
class UsageUpdated(Body):
    tokens: Tokens
    cost: float | None = None

    def apply(self, session: Session) -> None:
        session.meter.read(self.tokens.usage(self.cost))
        if not session.turn:
            session.pay_for_title()


class Payload(Wire):
    text: str = ""


class Item(Wire):
    payload: Payload | None = None


@V2.on("session.inbox.enqueued")
class Enqueued(Body):
    item: Item | None = None

    def apply(self, session: Session) -> None:
        if session.parent and self.item and self.item.payload:
            session.prompt = self.item.payload.text


@V2.on("session.inbox.delivered")
class Delivered(Body):
    """This starts a turn, and `execution.started` does not: a repeated prompt gets an empty execution."""

    notable = True
    inbox_id: str

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.prompted(time)

    def apply(self, session: Session) -> None:
        if session.is_new(self.inbox_id):
            if session.turn and session.turn.said:
                session.conclude()
            session.take_prompt()
            session.begin()


@V2.on("session.execution.succeeded")
class Succeeded(Stored):
    notable = True
    opens: ClassVar = False  # whether it can come before the prompt is delivered

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.answered = activity.idle = True

    def apply(self, session: Session) -> None:
        if not self.event_id or session.is_new(self.message_id):
            turn = session.begin() if self.opens else session.turn
            if turn and (ending := self.ending(turn, session)):
                turn.said = ending
                session.settle()
                if session.turn and session.steps:  # no event of a step follows the end of its execution
                    session.conclude()

    def ending(self, turn: Turn, session: Session) -> Ending | None:
        return "completed", None


@V2.on("session.execution.failed")
class Failed(Succeeded):
    opens = True
    error: Problem | None = None

    def ending(self, turn: Turn, session: Session) -> Ending:
        return "failed", (self.error or Problem()).failure


@V2.on("session.execution.interrupted")
class Interrupted(Succeeded):
    reason: str = "user"

    def ending(self, turn: Turn, session: Session) -> Ending | None:
        """A plain refusal is reported as a shutdown, and stores no message by which to know a repeat."""
        if self.reason != "shutdown":
            return "aborted", None
        if (session.time or 0) < (turn.began or 0):
            return None
        return ("declined", None) if turn.refused else ("failed", STRANDED)


@V2.on("session.skill.activated")
class SkillActivated(Body):
    id: str

    def apply(self, session: Session) -> None:
        session.emit(SkillInvoked, self.id)


@V2.on("permission.asked")
class PermissionAsked(Body):
    id: str
    action: str
    resources: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    source: Source | None = None

    def __post_init__(self) -> None:
        check_depth(self.metadata)

    def apply(self, session: Session) -> None:
        source, metadata = self.source or Source(), self.metadata or {}
        call = session.calls.get(source.id or "")
        arguments = metadata.get("input")  # an MCP tool's own, even inside code mode
        if not isinstance(arguments, dict):
            arguments = (call.input if call else None) or metadata
        ask = ApprovalRequested(
            session.scope, session.time, self.id, self.action, self.resources, arguments, source.id
        )
        session.asks.raise_(ask, source.message_id)


@V2.on("permission.replied")
class PermissionReplied(Body):
    request_id: str
    reply: str

    def apply(self, session: Session) -> None:
        session.asks.decide(self.request_id, "rejected" if self.reply == "reject" else "approved")


@V2.on("form.created")
class FormCreated(Body):
    form: Form

    def __post_init__(self) -> None:
        self.session_id = self.form.session_id

    def apply(self, session: Session) -> None:
        form = self.form
        questions = tuple(each.typed() for each in form.fields)
        ask = UserInputRequest(session.scope, session.time, form.id, questions, form.source.id)
        session.asks.raise_(ask, form.source.message_id)


@V2.on("form.replied")
class FormReplied(Body):
    id: str
    answer: dict[str, Answer]

    def apply(self, session: Session) -> None:
        session.asks.answer(self.id, self.answer)


@V2.on("form.cancelled")
class FormCancelled(Body):
    id: str

    def apply(self, session: Session) -> None:
        session.asks.withdraw(self.id)
