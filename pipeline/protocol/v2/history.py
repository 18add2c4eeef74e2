"""Turns the messages that 2.x has stored into the frames that its stream would have carried."""

from collections import Counter
from typing import Any

from msgspec import field

from opencode_rx.events.usage import UNKNOWN
from opencode_rx.protocol.control import OpenPart, Over
from opencode_rx.protocol.dialect import text
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.past import PastTurn
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.spend import Tokens
from opencode_rx.protocol.tracker.call import Task
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import Progress
from opencode_rx.protocol.v2 import steps, wire
from opencode_rx.protocol.v2.shapes import Content, Model, Problem


class Times(Wire):
    """When a message or an item began and ended. `streamed` ends the model's output; `ran` starts a tool."""

    created: int | None = None
    streamed: int | None = None
    ran: int | None = None
    completed: int | None = None


class ToolState(Wire):
    """How far a stored tool call has got."""

    status: str
    input: dict[str, Any] | str | None = None  # text while it streams
    content: tuple[Content, ...] = ()
    metadata: dict[str, Any] | None = None
    error: Problem | None = None


class Item(Wire):
    """One piece of a step's content: text, reasoning or a tool call."""

    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    state: ToolState | None = None
    time: Times = field(default_factory=Times)


class Snapshots(Wire):
    """What a step changed, in a git project."""

    start: str | None = None
    end: str | None = None
    files: tuple[str, ...] | None = None


class Stored(Wire):
    """A stored message of any type. Each type uses only some of the fields."""

    id: str
    type: str
    time: Times = field(default_factory=Times)
    text: str = ""
    files: tuple[wire.Attached, ...] | None = None
    metadata: dict[str, Any] | None = None
    snapshot: Snapshots = field(default_factory=Snapshots)
    agent: str | None = None
    model: Model | None = None
    content: tuple[Item, ...] = ()
    finish: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    error: Problem | None = None
    status: str | None = None  # of a compaction
    reason: str | None = None  # for a compaction
    summary: str = ""
    outcome: str | None = None  # of an idle

    @property
    def is_prompt(self) -> bool:
        """Whether this is a message to the model, from a person or from the server."""
        return self.type in ("user", "synthetic")

    @property
    def is_manual_compaction(self) -> bool:
        """Whether this is a compaction that a person asked for, which is a turn of its own."""
        return self.type == "compaction" and self.reason == "manual"

    @property
    def is_imported(self) -> bool:
        """Whether this is a step that 1.x ran. 2.x copies all of 1.x's sessions when it first starts."""
        return self.type == "assistant" and self.tokens is not None and self.time.streamed is None

    @property
    def asked_no_model(self) -> bool:
        """Whether 1.x ended this step without a model call, as it does a shell line that a person runs."""
        return self.is_imported and self.tokens == Tokens() and not (self.finish or self.error)

    @property
    def was_swept(self) -> bool:
        """Whether a step was running when its server died, and has been tidied up since.

        At the session's next prompt, 2.x stamps the step as completed with no outcome, and aborts its calls.
        """
        return self.time.completed is not None and not (self.finish or self.error or self.tokens)

    @property
    def is_final(self) -> bool:
        """Whether a prompt after this step begins a new turn, even with no `idle` message between them."""
        if self.time.completed is None or self.was_swept or (self.error and self.error.type == "aborted"):
            return True  # the turn was cut by a restart, or declined
        return self.is_imported and self.finish != "tool-calls"


class _CalledTask(steps.Called):
    """A call of 1.x's tool `task`. 2.x copies it as it was, with 1.x's names for the arguments."""

    def apply(self, session: Session) -> None:
        call, input = self.call(session), self.input
        if call:
            task = Task(
                agent=text(input, "subagent_type"),
                description=text(input, "description"),
                prompt=text(input, "prompt"),
                resumes=text(input, "task_id") or text(input, "session_id"),
                background=input.get("background") is True,
            )
            call.called(input, session.time, task)


class _EndedUnbilled(steps.OfStep):
    """The end of a step that made no model call."""

    def apply(self, session: Session) -> None:
        step = session.step(self.assistant_message_id)
        if step:
            session.end_step(step, Progress.ANSWERED, session.time, None)


class _OverByError(Over):
    """A step that 1.x ran had an error. That ended its turn, but the copy has no `idle` message to say so."""

    error: Problem

    def apply(self, session: Session) -> None:
        if session.turn and session.turn.last_step == self.message_id:
            is_aborted = self.error.type == "aborted"
            session.announce_end(("aborted", None) if is_aborted else ("failed", self.error.failure))


class SessionInfo(Wire):
    """A session's description."""

    id: str
    parent_id: str | None = None
    title: str | None = None
    location: dict[str, Any] | None = None
    time: dict[str, float | None] = field(default_factory=dict)
    tokens: Tokens = field(default_factory=Tokens)
    cost: float | None = None


def session_info(session: SessionInfo) -> Info:
    """Returns what we keep of a session's description."""
    updated = int(max((time or 0 for time in session.time.values()), default=0))
    directory, total = text(session.location, "directory"), session.tokens.usage(session.cost)
    created = int(session.time.get("created") or 0)
    return Info(session.id, session.parent_id, session.title, directory, updated, total, created)


def turns(session: str, messages: list[Stored], created: int = 0) -> list[PastTurn]:
    """Groups a session's messages, oldest first, into turns. An `idle` message ends a turn.

    Messages from before the session was `created` are left out. They are a fork's copies, whose
    text and spend belong to the session that it was forked from.
    """
    imported = any(message.is_imported for message in messages)
    messages = [message for message in messages if (message.time.created or created) >= created]
    found: list[PastTurn] = []
    stopped: str | None = None
    for message in messages:
        if not (message.is_prompt or message.type in ("assistant", "compaction", "idle")):
            continue
        if stopped and (message.is_prompt or message.is_manual_compaction):
            found[-1].add(None, Over(stopped))
            found[-1].ended = True
        if not found or found[-1].ended:
            found.append(PastTurn(session, imported=imported))
        turn, time = found[-1], message.time.created
        turn.ids.add(message.id)
        spent = message.tokens.usage(message.cost) if message.tokens else UNKNOWN
        if spent != UNKNOWN:
            turn.spent.append(spent)
        stopped = None
        if message.is_prompt:
            payload = wire.Payload(message.text, message.files, message.metadata)
            turn.add(time, wire.Enqueued(wire.Item(payload, message.type), message.id))
            turn.add(time, wire.Delivered(message.id))
        elif message.type == "idle":
            turn.add(time, _ending(message))
            turn.ended = True
        elif message.type == "compaction":
            _compaction(turn, message)
            if imported and message.is_manual_compaction and message.model is None:  # a copy has no `idle`
                stopped = message.id
        else:
            _step(turn, message)
            stopped = message.id if message.is_final else None
            if message.is_imported and message.error:
                turn.add(None, _OverByError(message.id, message.error))
                turn.ended, stopped = True, None
    return found


def _ending(idle: Stored) -> Body:
    """Returns the event that ended the execution which this `idle` message records."""
    if idle.outcome == "succeeded":
        return wire.Succeeded(event_id=idle.id)
    if idle.outcome == "failed":
        return wire.Failed(idle.error, event_id=idle.id)
    return wire.Interrupted(event_id=idle.id)


def _compaction(turn: PastTurn, message: Stored) -> None:
    """Adds a compaction's start, and its end if it has one."""
    turn.add(message.time.created, steps.CompactionStarted(event_id=message.id))
    if message.status == "running":
        turn.spent.append(UNKNOWN)  # the session's total has it before its message does
    else:
        ended = steps.CompactionEnded(
            message.summary, message.model, message.tokens, message.cost, message.id, message.error
        )
        turn.add(None, ended)


def _step(turn: PastTurn, message: Stored) -> None:
    """Adds an assistant message: its start, its content, the results of its calls, and its own end."""
    id, ordinals = message.id, Counter[str]()
    turn.add(message.time.created, steps.StepBegan(id, message.model, message.agent))
    ends: list[tuple[int, Body]] = []
    for item in message.content:
        if item.state:
            end = _call(turn, id, item, item.state)
            if not (message.was_swept and item.state.error and item.state.error.type == "aborted"):
                ends += end
        elif item.type in ("text", "reasoning"):
            ordinal, thinking = ordinals[item.type], item.type == "reasoning"
            ordinals[item.type] += 1
            if item.text:
                text_ended = steps.ReasoningEnded if thinking else steps.TextEnded
                turn.add(None, text_ended(id, item.text, ordinal))
            else:
                turn.add(None, OpenPart(id, (id, item.type, ordinal), thinking))
    turn.add_ends(ends)
    if message.time.completed is None or message.was_swept:
        turn.open_ids.add(id)
    elif message.asked_no_model:
        turn.add(message.time.completed, _EndedUnbilled(id))
    else:
        # A step that failed is stored with "error" where the provider gave no reason.
        finish = None if message.error and message.finish == "error" else message.finish
        # A copy from 1.x has zeros where a failed step of 2.x has no tokens at all.
        tokens = None if message.error and message.tokens == Tokens() else message.tokens
        ended = steps.StepEnded(id, tokens, message.cost, finish, message.error)
        ended.snapshot, ended.files = message.snapshot.end, message.snapshot.files
        ended.streamed = message.time.streamed
        turn.add(message.time.completed, ended)


def _call(turn: PastTurn, message_id: str, item: Item, state: ToolState) -> list[tuple[int, Body]]:
    """Adds the call's start, and returns its end."""
    ids, metadata, called = (message_id, item.id), state.metadata, steps.Called
    if item.name == "task":
        called = _CalledTask
        metadata = {"sessionID": text(metadata, "sessionId"), "status": "completed"}
    turn.add(item.time.created, steps.InputStarted(*ids, item.name))
    if isinstance(state.input, dict) and state.status != "streaming":
        turn.add(None, called(*ids, state.input, item.time.ran))
        turn.add(None, steps.ToolProgress(*ids, metadata=metadata))
    if state.error:
        return [(item.time.completed or 0, steps.ToolFailed(*ids, metadata=metadata, error=state.error))]
    if state.status == "completed":
        return [(item.time.completed or 0, steps.Success(*ids, metadata=metadata, content=state.content))]
    return []
