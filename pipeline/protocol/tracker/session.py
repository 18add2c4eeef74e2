"""One session: its place in the tree, and the start and end of its turns."""

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

from attrs import evolve

from opencode_rx.events.content import Failure, Scope, Status, Todo
from opencode_rx.events.types import (
    ErrorEvent,
    Retry,
    StepStarted,
    Title,
    TodoListUpdated,
    TurnEnded,
    TurnStarted,
    UsageEvent,
    WarningEvent,
)
from opencode_rx.protocol.tracker.asks import Asks
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.meter import Meter
from opencode_rx.protocol.tracker.part import Part
from opencode_rx.protocol.tracker.step import Step
from opencode_rx.protocol.tracker.turn import ABORTED, PATIENCE, Turn

if TYPE_CHECKING:
    from opencode_rx.protocol.frames import Body
    from opencode_rx.protocol.tracker.sessions import Sessions

_SEEN_LIMIT = 4096  # ids kept besides those of the last turn
_UNPLACED_LIMIT = 1024
_DEPTH_LIMIT = 100  # a session below this counts as a root, for we recurse over trees


class Session:
    def __init__(self, sessions: "Sessions", id: str) -> None:
        self.sessions = sessions
        self.out = sessions.out
        self.id = id
        self.scope = Scope(id, id, None, sessions.origin)
        self.time: int | None = None
        self.title: str | None = None
        self.parent: Session | None = None
        self.pinned = False  # treated as a root
        self.prompt = ""  # a child's, to match it to its call
        self.running: dict[Session, None] = {}  # children in mid-turn
        self.unlinked: dict[Session, None] = {}  # children that no call has claimed yet
        self.background: dict[Session, str] = {}  # children that have yet to report, with their calls
        self.delivered = False  # a child's task is done
        self.turn: Turn | None = None
        self.newborn = False  # seen created, and never busy
        self.prompted = False
        self.stray: Turn | None = None  # an error outside any turn, which may be all that the prompt gets
        self.failure: Failure | None = None  # of the last turn
        self.seen: dict[str, None] = {}
        self.steps: dict[str, Step] = {}
        self.parts: dict[str, Part] = {}
        self.calls: dict[str, Call] = {}
        self.unplaced: dict[str, Body] = {}  # parts that overtook their message
        self.asks = Asks(self)
        self.meter = Meter()

    def emit(self, kind: Callable[..., Any], *fields: Any) -> None:
        self.out[kind](kind(self.scope, self.time, *fields))  # type: ignore[index]

    def warn(self, kind: str, message: str) -> None:
        self.emit(WarningEvent, kind, message)

    def is_new(self, id: str) -> bool:
        if id in self.seen:
            return False
        self.seen[id] = None
        return True

    def lineage(self) -> list["Session"]:
        line = [self]
        while parent := line[-1].parent:
            line.append(parent)
        return line

    def describe(self, parent_id: str | None, title: str | None, *, quietly: bool = False) -> None:
        if parent_id and not self.parent and not self.pinned:
            parent = self.sessions.get(parent_id)
            line = parent.lineage()
            if self not in line and len(line) < _DEPTH_LIMIT:
                self.parent = parent
                self.scope = Scope(self.id, parent.scope.root_session_id, None, self.scope.origin)
                parent.unlinked[self] = None
                if self.turn:
                    parent.running[self] = None
        if title and title != self.title:
            self.title = title
            if not quietly and not self.parent:
                self.emit(Title, title)

    def assign(self, task_id: str | None) -> None:
        """Stamps what follows with the call that runs this child; with None, the call is not known yet."""
        assert self.parent
        self.scope = Scope(self.id, self.scope.root_session_id, task_id, self.scope.origin)
        self.delivered = self.delivered and self in self.parent.unlinked and not self.turn
        if task_id:
            self.parent.unlinked.pop(self, None)
        else:
            self.parent.unlinked[self] = None

    def plan(self, items: tuple[Todo, ...]) -> None:
        for step in self.steps.values():
            step.todos.append(items)
        self.emit(TodoListUpdated, items)

    def part(self, id: str) -> Part:
        if (part := self.parts.get(id)) is None:
            part = self.parts[id] = Part(self, id)
            if len(self.parts) > _UNPLACED_LIMIT:
                del self.parts[next(iter(self.parts))]
        return part

    def hold(self, id: str, body: "Body") -> None:
        self.unplaced[id] = body
        if len(self.unplaced) > _UNPLACED_LIMIT:
            del self.unplaced[next(iter(self.unplaced))]

    def cut(self) -> None:
        for part in self.parts.values():
            part.cut()
        if self.turn and not self.turn.has_nothing_to_do:
            self.turn.idle = False  # if that idle was a leftover, the busy that says so may be lost

    def take_prompt(self) -> None:
        """A new message for the model: a user's, or the report of a background child."""
        if self.turn and self.turn.idle and not self.steps:
            self.conclude()
        if self.stray and self.stray.error:
            self.warn(self.stray.error.kind, self.stray.error.message)
        self.prompted, self.stray = True, None
        self.background = {child: task for child, task in self.background.items() if not child.delivered}

    def begin(self) -> Turn:
        if self.turn:
            return self.turn
        turn = self.turn = Turn(self.time, len(self.seen))
        if parent := self.parent:
            if self.delivered and any(call.task and not call.child for call in parent.calls.values()):
                self.assign(None)
            if not self.delivered or self in parent.unlinked:  # else someone prompted the child directly
                parent.running[self] = None
        self.stray = None
        self.sessions.touch(self)
        self.emit(TurnStarted)
        return turn

    def step(
        self, id: str, model: str | None = None, agent: str | None = None, summary: bool = False
    ) -> Step | None:
        """The open step, which this may open. None for one that is over."""
        if id in self.steps or id in self.seen:
            return self.steps.get(id)
        self._end_steps()
        if self.turn and (self.turn.said or (self.turn.idle and self.turn.error)):
            self.conclude()  # the next turn has overtaken the end of this one
        late = not self.seen
        self.begin().step(id)
        if late:
            self.warn("joined_late", "The stream begins in mid-turn, so the start of the turn is missing.")
        self.seen[id], self.prompted = None, False
        step = self.steps[id] = Step(self, id, model, summary)
        if not summary:
            self.emit(StepStarted, id, model, agent)
        return step

    def busy(self) -> None:
        if turn := self.turn:
            turn.idle, turn.ticks = turn.idle and turn.error is not None, 0
        elif self.prompted:
            self.begin()

    def idle(self) -> None:
        if self.turn:
            self.turn.idle = True
            self._end_steps()
            self.settle()

    def retry(self, attempt: int, message: str, at: float | None) -> None:
        """A snapshot may have got past it."""
        if not self.seen or (self.turn and self.is_new(f"retry:{self.turn.last}:{attempt}:{at}")):
            self.emit(Retry, attempt, message, int(at) if at else None)

    def error(self, failure: Failure, has_stack: bool) -> None:
        """1.x reports errors that it recovers from, and repeats them after the turn, with a stack."""
        if repr(failure) in self.seen:  # it has ended a turn already; if it is new, its message will say so
            return
        if self.turn:
            self.turn.error = self.turn.error or failure
        elif failure is not ABORTED and not self.stray:
            echo, self.failure = self.failure, None
            if not echo or self.prompted or not (has_stack or echo.message in failure.message):
                self.stray = Turn(self.time, len(self.seen), error=failure, idle=True)

    def tick(self, *, idle: bool = False) -> None:
        """A second or more has passed. With `idle`, the server has just said that it runs no turn here."""
        if turn := self.turn or self.stray:
            turn.ticks += idle or turn.idle or turn.said is not None
            if turn.ticks >= PATIENCE:
                self.conclude()

    def settle(self) -> None:
        """Ends the turn if nothing more is due: idle can precede the last message and the children."""
        if self.turn and self.turn.looks_finished and not self.steps and not self._foreground():
            self.conclude()

    def wind_up(self) -> None:
        """The server, or the parent, has moved on, and may have left no word of this turn's end."""
        self._end_steps()
        for child in self._foreground():
            child.wind_up()
        if self.turn and self.turn.has_nothing_to_do and not self.steps and not self._foreground():
            self.conclude()

    def _end_steps(self) -> None:
        for ending in [step.ending for step in self.steps.values() if step.ending]:
            ending()

    def conclude(self) -> None:
        self._end_steps()
        if turn := self.turn or self.stray:
            self.begin()
            self.halt(*turn.ending(stranded=bool(self.steps)))

    def halt(self, status: Status, failure: Failure | None) -> None:
        """Ends the turn now, and closes all that it leaves open."""
        turn, self.turn = self.turn, None
        if not turn:
            return
        for child in self._foreground():
            child.wind_up()
            if child.turn and (child.turn.idle or child.turn.said):
                child.conclude()
            child.halt("failed" if status == "failed" else "aborted", failure)
        self._close_all(turn)
        if failure and status == "failed":
            if not turn.last and failure.kind not in ("server_gone", "truncated"):
                failure = evolve(failure, phase="init")
            self.emit(ErrorEvent, failure.kind, failure.message, failure.phase)
        if turn.last and turn.error:
            self.is_new(repr(turn.error))
        self.failure, self.delivered = failure, True
        self.prompted = self.prompted and turn.last is not None and status != "completed"
        if (excess := turn.known - _SEEN_LIMIT) > _SEEN_LIMIT // 8:
            self.seen = dict.fromkeys(islice(self.seen, excess, None))
        self.emit(TurnEnded, status, failure, tuple(self.background.values()))
        if self.parent:
            self.parent.running.pop(self, None)
            self.parent.settle()

    def _foreground(self) -> list["Session"]:
        return [child for child in self.running if child not in self.background]

    def _close_all(self, turn: Turn) -> None:
        for call in list(self.calls.values()):
            call.finish("aborted", "The turn ended before this call did.")
        self.asks.cancel_all()
        if self.steps:
            self.meter.stop()
        self._end_steps()
        for step in list(self.steps.values()):
            step.close(aborted=True)
        for part in self.parts.values():
            if part.placed and not part.ended and (part.text or part.broken):
                self.warn("unfinished_part", f"Part {part.id} never ended, so its text may be cut short.")
        self.parts, self.unplaced, self.unlinked = {}, {}, {}
        self.pay_for_title(turn.last)

    def pay_for_title(self, key: str | None = None) -> None:
        if usage := self.meter.take_rest():
            source = "provider" if usage.cost_usd else None
            self.emit(UsageEvent, f"{key or self.id}:title", "title", None, usage, source)
