"""The events of 2.x that make up a step: its text, its calls, its spend."""

from functools import lru_cache
from typing import Any, ClassVar

from msgspec import field

from opencode_rx.protocol.dialect import TextPiece, Tokens, check_depth, text
from opencode_rx.protocol.frames import Body
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import STRANDED
from opencode_rx.protocol.v2.shapes import V2, Content, Model, Problem, Stored, inner_calls, task


class OfStep(Body):
    assistant_message_id: str


@V2.on("session.step.started")
class StepStarted(OfStep):
    model: Model | None = None
    agent: str | None = None

    def apply(self, session: Session) -> None:
        session.step(self.assistant_message_id, str(self.model) if self.model else None, self.agent)


@V2.on("session.step.ended")
class StepEnded(OfStep):
    tokens: Tokens | None = None
    cost: float | None = None
    finish: str | None = None
    error: Problem | None = None

    def apply(self, session: Session) -> None:
        if step := session.step(self.assistant_message_id):
            if turn := session.turn:  # in case the server dies before it says how the turn ended
                turn.answered = not self.error and self.finish != "tool-calls"
                turn.error = None if turn.answered or turn.refused else STRANDED
            aborted = self.error is not None and self.error.type == "aborted"
            step.close(self.tokens.usage(self.cost) if self.tokens else None, aborted=aborted)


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
        session.retry(self.attempt - 1, message, self.at)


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


@lru_cache(4096)  # each delta asks, and this is cheaper than formatting and hashing
def part_id(message_id: str, kind: str, ordinal: int) -> str:
    return f"{message_id}:{kind}:{ordinal}"


class OfCall(OfStep):
    id: str

    def call(self, session: Session, name: str = "unknown") -> Call | None:
        step = session.step(self.assistant_message_id)
        return step.call(self.id, name) if step else None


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
    stored_id: str | None = None  # the stream does not say which compaction has ended

    def apply(self, session: Session) -> None:
        for step in [s for s in session.steps.values() if s.summary and self.stored_id in (None, s.id)]:
            step.model = str(self.model) if self.model else None
            step.part(step.id, thinking=False).end(self.text)
            step.close(self.tokens.usage(self.cost) if self.tokens else None)


@V2.on("session.compaction.failed")
class CompactionFailed(CompactionEnded):
    pass
