"""The frames of 1.x that make up a message: the message itself, its parts, and their deltas."""

from functools import partial

from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.dialect import TextPiece, returned, text
from opencode_rx.protocol.frames import Body
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.prompts import Prompt
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.step import Step
from opencode_rx.protocol.tracker.turn import ABORTED, Progress
from opencode_rx.protocol.v1.shapes import V1, Message, Part, Summary, Times, ToolState, relative, usage

_NO_TIMES = Times()


@V1.on("message.updated")
class MessageUpdated(Body):
    """Sent when a message begins and ends, and for a prompt at any later time too."""

    notable = True
    info: Message

    def __post_init__(self) -> None:
        self.session_id = self.session_id or self.info.session_id

    def mark(self, activity: Activity, time: int | None) -> None:
        if self.info.role == "user":
            activity.prompted(self.info.time.created)
        else:
            activity.model_spoke(is_final=self.info.time.completed is not None and self.info.is_last)

    def apply(self, session: Session) -> None:
        info = self.info
        session.advance(info.time.completed or info.time.created)
        if session.is_copy(info.time.created):
            session.is_new(info.id)
        elif info.role == "assistant":
            self._step(session)
        elif session.is_new(info.id):
            session.take_prompt(info.id, info.time.created)
            session.work.release(info.id)
        elif isinstance(info.summary, Summary) and info.summary.diffs is not None:
            session.changes.reported(info.summary.diffs, info.id)

    def _step(self, session: Session) -> None:
        info = self.info
        step = session.work.steps.get(info.id)
        if step is None:
            if info.path:
                session.locate(info.path.cwd, info.path.git_root)
            step = session.step(
                info.id,
                info.model,
                info.agent,
                began=info.time.created,
                prompt_id=info.parent_id,
                is_summary=info.summary is True,
            )
            if step is None:
                return
            session.work.release(info.id)
        if info.time.completed is None:
            return
        if info.finish and not info.error and not step.paid and session.turn and session.turn.is_busy:
            # 1.14 can encode a message's first update so late that it shows the end, before any part.
            step.defer_end(partial(self._end, session, step))
        else:
            self._end(session, step)

    def _end(self, session: Session, step: Step) -> None:
        info = self.info
        if info.finish:
            progress = Progress.ANSWERED if info.is_last else Progress.BETWEEN_STEPS
        elif self._is_persons_command(session, step):
            session.end_step(step, Progress.ANSWERED, info.time.completed, None)
            return
        else:  # an error, or an abort during the wait for a retry, which leaves no other trace
            progress = Progress.STOPPED
        if not step.paid:
            step.streamed(info.time.completed if info.error else None)
        session.end_step(step, progress, info.time.completed, self._unbilled(step), info.finish, info.failure)

    def _is_persons_command(self, session: Session, step: Step) -> bool:
        """A shell line that a person runs is stored as a step with one call, though no model was asked."""
        if self.info.error or (session.turn and session.turn.retries):
            return False
        return len(step.items) == 1 and any(call.use for call in step.calls.values())

    def _unbilled(self, step: Step) -> Usage | None:
        """What a step cost that had no `step-finish`. A request that the provider refused cost nothing."""
        info = self.info
        if step.paid:
            return None
        if info.finish and info.tokens and not info.error:
            return usage(info.tokens, info.cost)
        return UNKNOWN if step.items or info.failure is ABORTED else None


@V1.on("message.part.updated")
class PartUpdated(Body):
    """The whole of a part as it now is. Only its message tells whether it is a prompt's or the model's."""

    notable = True
    part: Part
    time: int | None = None

    def __post_init__(self) -> None:
        self.session_id = self.session_id or self.part.session_id

    def kin(self) -> tuple[str, str] | None:
        child_id = self.part.child_id
        return (self.session_id, child_id) if self.session_id and child_id else None

    def apply(self, session: Session) -> None:
        message_id = self.part.message_id
        session.advance(self.time)
        if message_id in session.work.steps:
            self._of_open_step(session, session.work.steps[message_id])
        elif message_id in session.prompts.waiting:
            self._of_prompt(session, session.prompts.waiting[message_id])
        elif message_id in session.seen:
            self._of_closed_step(session)
        else:
            session.work.hold(self.part.id, message_id, partial(self.apply, session))

    def _of_open_step(self, session: Session, step: Step) -> None:
        part = self.part
        if part.type == "text" or part.type == "reasoning":
            self._text(session, step)
        elif part.state:
            began = self.time if part.state.status == "pending" else None
            call = session.call(step, part.call_id or part.id, part.tool, began)
            if not call.use and part.state.time:
                step.streamed(part.state.time.start)
            self._advance(session, call, part.state)
        elif part.tokens:
            step.pay(usage(part.tokens, part.cost), part.reason, part.id)
        if part.type == "patch":
            paths = [relative(path, session.project_root) for path in part.files]
            session.changes.touched(paths, step.prompt_id)
        elif part.snapshot:
            session.changes.touched((), step.prompt_id)

    def _of_prompt(self, session: Session, prompt: Prompt) -> None:
        part = self.part
        if part.type == "text":
            prompt.add_text(part.id, part.text, synthetic=bool(part.synthetic))
            if not part.synthetic:
                session.briefed(part.text)
        elif part.type == "file":
            prompt.add_file(part.id, part.filename or part.mime or "file")

    def _of_closed_step(self, session: Session) -> None:
        """A text or a call can end after its message has."""
        part, work = self.part, session.work
        late = work.parts.get(part.id)
        call = work.calls.get((part.message_id, part.call_id or part.id))
        if late and late.placed and part.time and part.time.end:
            late.end(part.text)
        elif call and part.state:
            self._advance(session, call, part.state)

    def _text(self, session: Session, step: Step) -> None:
        wire = self.part
        time = wire.time or _NO_TIMES
        # Up to 1.3, the last update of a text overwrites its start with its end.
        began = None if time.start == time.end else time.start
        session.advance(time.end or time.start)
        part = session.work.part_of(step, wire.id, thinking=wire.type == "reasoning", began=began)
        if time.end is not None:
            step.streamed(time.end)
            part.end(wire.text)
        elif wire.text:
            part.so_far(wire.text)
        else:
            part.start()

    def _advance(self, session: Session, call: Call, state: ToolState) -> None:
        if state.status == "pending":
            return
        part, time = self.part, state.time or _NO_TIMES
        session.advance(time.start)
        if not call.use:
            call.called(state.input or {}, time.start, state.task if part.tool == "task" else None, part.tool)
        if call.task:
            session.link(call, part.child_id)
        if state.status != "running":
            session.advance(time.end)
            output = state.error or state.output
            session.end_call(call, returned(call, state.outcome, output, state.metadata, time.end))
        elif part.tool == "bash" and time.end is None:  # history replays finished calls as running first
            call.printed(text(state.metadata, "output") or "")


@V1.on("message.part.delta")
class PartDelta(TextPiece):
    """`field` is "text" for reasoning too: only the part tells which it is."""

    part_id: str
    field: str = "text"

    def apply(self, session: Session) -> None:
        if self.field == "text":
            part = session.work.parts.get(self.part_id) or session.work.part(self.part_id)
            part.add(self.delta)
