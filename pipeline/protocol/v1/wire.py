"""The events of 1.x, each with what it means."""

from functools import partial
from typing import Any

from opencode_rx.events.content import Choice, Question
from opencode_rx.events.types import ApprovalRequested, UserInputRequest
from opencode_rx.protocol.dialect import Dialect, Option, TextPiece, check_depth, todos
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.sessions import Sessions
from opencode_rx.protocol.tracker.step import Step
from opencode_rx.protocol.v1.shapes import Message, Part, Problem, SessionInfo, ToolState, usage

V1 = Dialect(
    "properties",
    noise="""server.connected sync session.diff session.compacted plugin.added catalog.updated
    reference.updated integration.updated project.updated file.edited file.watcher.updated
    lsp.updated lsp.client.diagnostics vcs.branch.updated message.removed message.part.removed""",
)


@V1.on("server.heartbeat")
class Heartbeat(Body):
    control = True

    def apply_to_all(self, sessions: Sessions) -> None:
        for session in sessions:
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
        _at(session, self.info.time.updated)
        session.describe(self.info.parent_id, self.info.real_title)


@V1.on("session.created")
class SessionCreated(SessionUpdated):
    def apply(self, session: Session) -> None:
        _at(session, self.info.time.updated)
        session.describe(self.info.parent_id, self.info.real_title, quietly=True)
        session.newborn = not session.seen


@V1.on("message.updated")
class MessageUpdated(Body):
    notable = True
    info: Message

    def __post_init__(self) -> None:
        self.session_id = self.session_id or self.info.session_id

    def mark(self, activity: Activity, time: int | None) -> None:
        if self.info.role == "user":
            activity.prompted(self.info.time.created)
        else:
            activity.answered = self.info.time.completed is not None and self.info.is_last

    def apply(self, session: Session) -> None:
        info = self.info
        _at(session, info.time.completed or info.time.created)
        if info.role != "assistant":
            if session.is_new(info.id):
                session.take_prompt()
                self._place(session)
        elif session.newborn and info.time.completed and not session.turn:
            session.is_new(info.id)  # a fork's copy of an old message
            session.prompted = False
        elif step := session.step(info.id, info.model, info.agent, info.summary is True):
            self._place(session)
            if info.time.completed is None:
                return
            if info.finish and not (info.error or step.paid or (session.turn and session.turn.idle)):
                # 1.14 can encode a message's first update so late that it shows the end, before any part.
                step.ending = partial(self._complete, session, step)
            else:
                self._complete(session, step)

    def _place(self, session: Session) -> None:
        for id, body in list(session.unplaced.items()):
            if isinstance(body, PartUpdated) and body.part.message_id == self.info.id:
                del session.unplaced[id]
                body.apply(session)

    def _complete(self, session: Session, step: Step) -> None:
        info, turn = self.info, session.turn
        if turn and turn.last == info.id:
            turn.answered = info.is_last
            if info.error or info.finish:
                turn.error = info.error.failure if info.error else None
        due = info.finish and not info.error and not step.paid  # its `step-finish` is missing
        spent = usage(info.tokens, info.cost) if info.tokens and due else None
        step.close(spent, aborted=info.error is not None and info.error.name == "MessageAbortedError")


@V1.on("message.part.updated")
class PartUpdated(Body):
    notable = True
    part: Part
    time: int | None = None

    def __post_init__(self) -> None:
        self.session_id = self.session_id or self.part.session_id

    def kin(self) -> tuple[str, str] | None:
        child_id = self.part.child_id
        return (self.session_id, child_id) if self.session_id and child_id else None

    def apply(self, session: Session) -> None:
        part = self.part
        _at(session, self.time)
        if step := session.steps.get(part.message_id):
            if part.type == "text" or part.type == "reasoning":
                self._text(step)
            elif part.state:
                _advance(step.call(part.call_id or part.id, part.tool), part, part.state)
            elif part.tokens:
                step.pay(usage(part.tokens, part.cost), part.id)
        elif part.message_id not in session.seen:
            session.hold(part.id, self)
        elif (late := session.parts.get(part.id)) and late.placed and part.time and part.time.end:
            late.end(part.text)
        elif part.state and (call := session.calls.get(part.call_id or part.id)):
            if call.message_id == part.message_id:
                _advance(call, part, part.state)
        elif session.parent and session.prompted and part.type == "text" and not part.synthetic:
            session.prompt = part.text

    def _text(self, step: Step) -> None:
        wire = self.part
        part = step.part(wire.id, wire.type == "reasoning")
        if wire.time and wire.time.end is not None:
            part.end(wire.text)
        elif wire.text:
            part.so_far(wire.text)
        else:
            part.start()


def _advance(call: Call, part: Part, state: ToolState) -> None:
    if state.status != "pending":
        call.use(state.input or {}, state.task if part.tool == "task" else None, part.tool)
        call.link(part.child_id)
        if state.status != "running":
            call.finish(state.outcome, state.error or state.output, state.metadata)


@V1.on("message.part.delta")
class PartDelta(TextPiece):
    """`field` is "text" for reasoning too: only the part tells which it is."""

    part_id: str
    field: str = "text"

    def apply(self, session: Session) -> None:
        if self.field == "text":
            (session.parts.get(self.part_id) or session.part(self.part_id)).add(self.delta)


class Status(Wire):
    type: str
    attempt: int = 1
    message: str = ""
    next: float | None = None


@V1.on("session.status")
class SessionStatus(Body):
    notable = True
    status: Status

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.idle = self.status.type == "idle"

    def apply(self, session: Session) -> None:
        status = self.status
        if status.type == "idle":
            session.idle()
        else:
            session.newborn = False
            session.busy()
        if status.type == "retry":
            session.retry(status.attempt, status.message, status.next)


@V1.on("session.idle")
class SessionIdle(Body):
    notable = True

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.idle = True

    def apply(self, session: Session) -> None:
        session.idle()


@V1.on("session.error")
class SessionError(Body):
    notable = True
    error: Problem | None = None

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.answered = False

    def apply(self, session: Session) -> None:
        problem = self.error or Problem()
        session.error(problem.failure, problem.has_stack)

    def apply_to_all(self, sessions: Sessions) -> None:
        failure = (self.error or Problem()).failure
        sessions.warn(failure.kind, failure.message)


@V1.on("todo.updated")
class TodoUpdated(Body):
    todos: list[dict[str, Any]]

    def apply(self, session: Session) -> None:
        """With its call over, a snapshot has got past it."""
        if not session.seen or any(call.name == "todowrite" for call in session.calls.values()):
            session.plan(todos(self.todos) or ())


class Source(Wire):
    message_id: str | None = None
    call_id: str | None = None


@V1.on("permission.asked")
class PermissionAsked(Body):
    """It comes before the call's input does, so its metadata stands for the arguments."""

    id: str
    permission: str
    patterns: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    tool: Source | None = None

    def __post_init__(self) -> None:
        check_depth(self.metadata)

    def apply(self, session: Session) -> None:
        tool = self.tool or Source()
        call = session.calls.get(tool.call_id or "")
        arguments = self.metadata or (call.input if call else None) or {}
        ask = ApprovalRequested(
            session.scope, session.time, self.id, self.permission, self.patterns, arguments, tool.call_id
        )
        session.asks.raise_(ask, tool.message_id)


@V1.on("permission.replied")
class PermissionReplied(Body):
    request_id: str
    reply: str

    def apply(self, session: Session) -> None:
        session.asks.decide(self.request_id, "rejected" if self.reply == "reject" else "approved")


class Asked(Wire):
    question: str
    header: str = ""
    options: tuple[Option, ...] = ()
    multiple: bool | None = None
    custom: bool | None = None

    def typed(self, index: int) -> Question:
        choices = tuple(Choice(each.label, each.label, each.description or "") for each in self.options)
        kind: Any = "choices" if self.multiple else "choice" if choices else "text"
        return Question(f"q{index}", self.question, kind, self.header, choices, self.custom is not False)


@V1.on("question.asked")
class QuestionAsked(Body):
    id: str
    questions: tuple[Asked, ...]
    tool: Source | None = None

    def apply(self, session: Session) -> None:
        tool = self.tool or Source()
        questions = tuple(asked.typed(index) for index, asked in enumerate(self.questions))
        ask = UserInputRequest(session.scope, session.time, self.id, questions, tool.call_id)
        session.asks.raise_(ask, tool.message_id)


@V1.on("question.replied")
class QuestionReplied(Body):
    request_id: str
    answers: list[list[str]]

    def apply(self, session: Session) -> None:
        session.asks.answer(self.request_id, self.answers)


@V1.on("question.rejected")
class QuestionRejected(Body):
    request_id: str

    def apply(self, session: Session) -> None:
        session.asks.drop(self.request_id, "skipped")


def _at(session: Session, time: int | None) -> None:
    if time and time > (session.time or 0):
        session.time = time
