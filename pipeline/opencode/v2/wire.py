"""The events of 2.x, each with what it means."""

from typing import Any, ClassVar

from msgspec import field

from opencode_rx.events import ApprovalRequested, Retry, SkillInvoked, UserInputRequest
from opencode_rx.frames import Body, Wire
from opencode_rx.opencode.activity import Activity
from opencode_rx.opencode.dialect import Dialect, TextPiece, Tokens, check_depth, text
from opencode_rx.opencode.state.call import Call
from opencode_rx.opencode.state.session import Session
from opencode_rx.opencode.state.turn import STRANDED, Ending, Turn
from opencode_rx.opencode.v2.shapes import Content, Form, Model, Problem, Source, inner_calls, task
from opencode_rx.values import Answer

V2 = Dialect(
    "data",
    noise="""server.connected session.execution.started session.step.streamed session.tool.input.ended
    session.instructions.updated session.compaction.delta session.synthetic shell.created shell.exited
    shell.deleted worktree.resolved vcs.branch.updated project.updated integration.updated provider.updated
    model.updated agent.updated command.updated skill.updated plugin.updated websearch.updated
    reference.updated catalog.updated filesystem.changed""",
)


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


class Stored(Body, kw_only=True):
    """An event that the server stores as a message, under an id made from the event's."""

    event_id: str = ""

    @property
    def message_id(self) -> str:
        return "msg_" + self.event_id[4:]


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


class OfStep(Body):
    assistant_message_id: str


@V2.on("session.step.started")
class StepStarted(OfStep):
    model: Model | None = None
    agent: str | None = None

    def apply(self, session: Session) -> None:
        session.step(self.assistant_message_id, self.model and str(self.model), self.agent)


@V2.on("session.step.ended")
class StepEnded(OfStep):
    tokens: Tokens | None = None
    cost: float | None = None
    finish: str | None = None
    error: Problem | None = None

    def apply(self, session: Session) -> None:
        if step := session.step(self.assistant_message_id):
            if session.turn:
                session.turn.answered = not self.error and self.finish != "tool-calls"
            aborted = self.error is not None and self.error.type == "aborted"
            step.close(self.tokens and self.tokens.usage(self.cost), aborted=aborted)


@V2.on("session.step.failed")
class StepFailed(StepEnded):
    """Not the end of the turn: a retry may follow."""


@V2.on("session.retry.scheduled")
class RetryScheduled(Body):
    attempt: int  # the first retry is attempt 2
    at: float | None = None
    error: Problem | None = None

    def apply(self, session: Session) -> None:
        message = (self.error or Problem()).failure.message
        session.emit(Retry, self.attempt - 1, message, int(self.at) if self.at else None)


@V2.on("session.text.started")
class TextStarted(OfStep):
    kind: ClassVar = "text"
    ordinal: int = 0

    def apply(self, session: Session) -> None:
        if step := session.step(self.assistant_message_id):
            step.part(part_id(step.id, self.kind, self.ordinal), self.kind != "text").start()


@V2.on("session.text.delta")
class TextDelta(TextPiece):
    kind: ClassVar = "text"
    assistant_message_id: str
    ordinal: int = 0

    def apply(self, session: Session) -> None:
        if part := session.parts.get(part_id(self.assistant_message_id, self.kind, self.ordinal)):
            part.add(self.delta)
        elif step := session.step(self.assistant_message_id):
            step.part(part_id(step.id, self.kind, self.ordinal), self.kind != "text").cut()


@V2.on("session.text.ended")
class TextEnded(OfStep):
    kind: ClassVar = "text"
    text: str
    ordinal: int = 0

    def apply(self, session: Session) -> None:
        if step := session.step(self.assistant_message_id):
            step.part(part_id(step.id, self.kind, self.ordinal), self.kind != "text").end(self.text)


@V2.on("session.reasoning.started")
class ReasoningStarted(TextStarted):
    kind = "reasoning"


@V2.on("session.reasoning.delta")
class ReasoningDelta(TextDelta):
    kind = "reasoning"


@V2.on("session.reasoning.ended")
class ReasoningEnded(TextEnded):
    kind = "reasoning"


def part_id(message_id: str, kind: str, ordinal: int) -> str:
    return f"{message_id}:{kind}:{ordinal}"


class OfCall(OfStep):
    id: str

    def call(self, session: Session, name: str = "unknown") -> Call | None:
        step = session.step(self.assistant_message_id)
        return step and step.call(self.id, name)


@V2.on("session.tool.input.started")
class InputStarted(OfCall):
    """The only event with the tool's name."""

    tool: str = field(name="name")

    def apply(self, session: Session) -> None:
        self.call(session, self.tool)


@V2.on("session.tool.called")
class Called(OfCall):
    input: dict[str, Any]

    def __post_init__(self) -> None:
        check_depth(self.input)

    def apply(self, session: Session) -> None:
        if call := self.call(session):
            delegates = call.name == "subagent" or (call.name == "unknown" and "agent" in self.input)
            call.use(self.input, task(self.input) if delegates else None)


@V2.on("session.tool.progress")
class Progress(OfCall, kw_only=True):
    notable = True
    metadata: dict[str, Any] | None = None

    def kin(self) -> tuple[str, str] | None:
        child_id = text(self.metadata, "sessionID")
        return (
            (self.session_id, child_id)
            if self.session_id and child_id and text(self.metadata, "status")
            else None
        )

    def apply(self, session: Session) -> None:
        if (call := session.calls.get(self.id)) and call.message_id == self.assistant_message_id:
            call.link(text(self.metadata, "sessionID"))


@V2.on("session.tool.success")
class Success(Progress, kw_only=True):
    content: tuple[Content, ...] = ()

    def __post_init__(self) -> None:
        check_depth(self.metadata)

    def apply(self, session: Session) -> None:
        if (call := self.call(session)) and not call.done:
            call.link(text(self.metadata, "sessionID"))
            if text(self.metadata, "status") == "running":
                call.detach()
            call.finish("ok", "\n".join(map(str, self.content)), self.metadata, inner_calls(self.metadata))


@V2.on("session.tool.failed")
class ToolFailed(Success, kw_only=True):
    error: Problem

    def apply(self, session: Session) -> None:
        """It opens no step: after a restart, the next prompt fails the calls of the turn that was cut."""
        if self.assistant_message_id in session.steps and (call := self.call(session)):
            call.link(text(self.metadata, "sessionID"))
            call.finish(self.error.outcome, self.error.message, self.metadata, inner_calls(self.metadata))


@V2.on("session.skill.activated")
class SkillActivated(Body):
    id: str

    def apply(self, session: Session) -> None:
        session.emit(SkillInvoked, self.id)


@V2.on("session.compaction.started")
class CompactionStarted(Stored):
    def apply(self, session: Session) -> None:
        session.step(self.message_id, summary=True)


@V2.on("session.compaction.ended")
class CompactionEnded(Body):
    text: str = ""
    model: Model | None = None
    tokens: Tokens | None = None
    cost: float | None = None

    def apply(self, session: Session) -> None:
        for step in [step for step in session.steps.values() if step.summary]:
            step.model = self.model and str(self.model)
            step.part(step.id, thinking=False).end(self.text)
            step.close(self.tokens and self.tokens.usage(self.cost))


@V2.on("session.compaction.failed")
class CompactionFailed(CompactionEnded):
    pass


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
