"""The frames of 2.x that make up a step: its text, its tool calls and its spend."""

from typing import Any, ClassVar

from msgspec import field

from opencode_rx.events.usage import UNKNOWN
from opencode_rx.protocol.dialect import TextPiece, Tokens, check_depth, returned, text
from opencode_rx.protocol.frames import Body
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.part import Part
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import Progress
from opencode_rx.protocol.v2.shapes import V2, Content, Model, Problem, Recorded, task


class OfStep(Body):
    assistant_message_id: str


@V2.on("session.step.started")
class StepBegan(OfStep):
    """Sent with the first token, and again for each retry. `started` is when the model was called."""

    model: Model | None = None
    agent: str | None = None
    started: int | None = None

    def apply(self, session: Session) -> None:
        model = str(self.model) if self.model else None
        session.step(self.assistant_message_id, model, self.agent, began=self.started or session.time)
        if session.turn:
            session.changes.step_began()


@V2.on("session.step.streamed")
class StepStreamed(OfStep):
    """The model has finished writing. The step goes on until its tools have returned."""

    def apply(self, session: Session) -> None:
        step = session.work.steps.get(self.assistant_message_id)
        if step:
            step.streamed(session.time)


@V2.on("session.step.ended")
class StepEnded(OfStep):
    tokens: Tokens | None = None
    cost: float | None = None
    finish: str | None = None
    error: Problem | None = None
    snapshot: str | None = None  # only in a git project
    files: tuple[str, ...] | None = None
    streamed: int | None = None  # only from a stored step, in place of a `StepStreamed`

    def apply(self, session: Session) -> None:
        step = session.step(self.assistant_message_id)
        if not step:
            return
        if self.snapshot:
            session.changes.touched(self.files or ())
        step.streamed(self.streamed)
        if not step.has_streamed:
            step.streamed(session.time)
        is_aborted = self.error is not None and self.error.type == "aborted"
        if self.tokens:
            usage = self.tokens.usage(self.cost)
        elif step.items or is_aborted:
            usage = UNKNOWN
        else:  # the provider refused the request
            usage = None
        is_answer = not self.error and self.finish not in ("tool-calls", "length")
        progress = Progress.ANSWERED if is_answer else Progress.UNFINISHED
        finish = self.finish
        # The stream gives no reason where the stored step says `error`. Both must give the same event.
        if self.error and finish in (None, "error"):
            finish = None if is_aborted else "error"
        session.end_step(step, progress, session.time, usage, finish)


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


def _part(
    session: Session, message_id: str, kind: str, ordinal: int, began: int | None = None
) -> Part | None:
    """Returns a part of an open step, or None if the step is over."""
    step = session.step(message_id)
    if not step:
        return None
    return session.work.part_of(step, (message_id, kind, ordinal), thinking=kind != "text", began=began)


@V2.on("session.text.started")
class TextStarted(OfStep):
    kind: ClassVar = "text"
    ordinal: int = 0

    def apply(self, session: Session) -> None:
        part = _part(session, self.assistant_message_id, self.kind, self.ordinal, session.time)
        if part:
            part.start()


@V2.on("session.text.delta")
class TextPartDelta(TextPiece):
    kind: ClassVar = "text"
    assistant_message_id: str
    ordinal: int = 0

    def apply(self, session: Session) -> None:
        part = session.work.parts.get((self.assistant_message_id, self.kind, self.ordinal))
        if part:
            part.add(self.delta)
            return
        part = _part(session, self.assistant_message_id, self.kind, self.ordinal)
        if part:  # we missed its start, so we wait for its whole text
            part.cut()


@V2.on("session.text.ended")
class TextEnded(OfStep):
    kind: ClassVar = "text"
    text: str
    ordinal: int = 0

    def apply(self, session: Session) -> None:
        part = _part(session, self.assistant_message_id, self.kind, self.ordinal)
        if part:
            part.end(self.text)


@V2.on("session.reasoning.started")
class ReasoningStarted(TextStarted):
    kind = "reasoning"


@V2.on("session.reasoning.delta")
class ReasoningPartDelta(TextPartDelta):
    kind = "reasoning"


@V2.on("session.reasoning.ended")
class ReasoningEnded(TextEnded):
    kind = "reasoning"


class OfCall(OfStep):
    id: str

    def call(self, session: Session, name: str = "unknown", began: int | None = None) -> Call | None:
        """Returns the call, which begins now if it is new, or None if its step is over."""
        step = session.step(self.assistant_message_id)
        return session.call(step, self.id, name, began) if step else None


@V2.on("session.tool.input.started")
class InputStarted(OfCall):
    """The only frame with the tool's name."""

    tool: str = field(name="name")

    def apply(self, session: Session) -> None:
        self.call(session, self.tool, session.time)


@V2.on("session.tool.called")
class Called(OfCall):
    input: dict[str, Any]
    ran: int | None = None  # only from a stored call, in place of the frame's time

    def __post_init__(self) -> None:
        check_depth(self.input)

    def apply(self, session: Session) -> None:
        call = self.call(session)
        if call:
            delegates = call.name == "subagent" or (call.name == "unknown" and "agent" in self.input)
            call.called(self.input, self.ran or session.time, task(self.input) if delegates else None)


@V2.on("session.tool.progress")
class ToolProgress(OfCall, kw_only=True):
    """Names the subagent's session, or the shell, that a call has started."""

    notable = True
    metadata: dict[str, Any] | None = None

    def kin(self) -> tuple[str, str] | None:
        child_id = text(self.metadata, "sessionID")
        if self.session_id and child_id and text(self.metadata, "status"):
            return self.session_id, child_id
        return None

    def apply(self, session: Session) -> None:
        call = session.work.calls.get((self.assistant_message_id, self.id))
        missed_its_start = not (call and call.use)
        if missed_its_start and self.kin():  # the stream began after the call did, but before its child
            call = self.call(session, "subagent")
            if call:
                call.called({}, session.time, task({}), "subagent")
        if call:
            self.note_progress(session, call)

    def note_progress(self, session: Session, call: Call) -> None:
        session.link(call, text(self.metadata, "sessionID"))
        shell_id = text(self.metadata, "shellID")
        if shell_id:
            call.runs_in(shell_id)


@V2.on("session.tool.success")
class Success(ToolProgress, kw_only=True):
    """A call that moves its work to the background succeeds at once, with the status `running`."""

    content: tuple[Content, ...] = ()

    def __post_init__(self) -> None:
        check_depth(self.metadata)

    def apply(self, session: Session) -> None:
        call = self.call(session)
        if not call or call.done:
            return
        self.note_progress(session, call)
        if text(self.metadata, "status") == "running":
            session.detach(call)
        output = "\n".join(map(str, self.content))
        session.end_call(call, returned(call, "ok", output, self.metadata, session.time))


@V2.on("session.tool.failed")
class ToolFailed(Success, kw_only=True):
    error: Problem

    def apply(self, session: Session) -> None:
        # It must not open a step: after a restart, the next prompt fails the calls of the turn that was cut.
        call = self.call(session) if self.assistant_message_id in session.work.steps else None
        if call:
            self.note_progress(session, call)
            error = self.error
            session.end_call(call, returned(call, error.outcome, error.message, self.metadata, session.time))


@V2.on("session.compaction.started")
class CompactionStarted(Recorded):
    input_id: str | None = None  # a manual compaction is stored under the id of its request

    def apply(self, session: Session) -> None:
        session.step(self.input_id or self.message_id, began=session.time, is_summary=True)


@V2.on("session.compaction.ended")
class CompactionEnded(Body):
    text: str = ""
    model: Model | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    stored_id: str | None = None  # only from a stored compaction: the stream does not say which has ended
    error: Problem | None = None

    def apply(self, session: Session) -> None:
        for step in list(session.work.steps.values()):
            if not step.is_summary or self.stored_id not in (None, step.id):
                continue
            step.name_model(str(self.model) if self.model else None)
            if not self.stored_id:  # the time of its end is not stored
                step.streamed(session.time)
            session.work.part_of(step, step.id, thinking=False).end(self.text)
            usage = self.tokens.usage(self.cost) if self.tokens else UNKNOWN
            is_manual = session.turn is not None and session.turn.id == step.id
            failure = self.error.failure if self.error and is_manual else None
            progress = Progress.ANSWERED if is_manual else Progress.UNFINISHED
            session.end_step(step, progress, session.time, usage, error=failure)


@V2.on("session.compaction.failed")
class CompactionFailed(CompactionEnded):
    pass
