"""When a session's turns begin and end.

`turn.py` decides whether a turn is over. This file acts on that, in one of three ways:

    settle     ends the turn if it is over, and nothing more is due
    conclude   ends it now, as `Turn.ending` says, because the server has moved on
    halt       ends it now, as the caller says. The other two finish by calling this one.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Self

from attrs import evolve

from opencode_rx.events.content import Failure, Status
from opencode_rx.events.types import ErrorEvent, TurnEnded, TurnStarted
from opencode_rx.protocol.tracker.call import Task
from opencode_rx.protocol.tracker.changes import ChangedFiles
from opencode_rx.protocol.tracker.outlet import elapsed
from opencode_rx.protocol.tracker.prompts import Prompt, PromptQueue
from opencode_rx.protocol.tracker.tree import Node
from opencode_rx.protocol.tracker.turn import ABORTED, OUTPUT_LIMIT, STRANDED, Ending, Turn
from opencode_rx.rx.bounded import put_bounded
from opencode_rx.rx.stage import Routes

_SEEN_LIMIT = 4096  # ids that are kept besides those of the last turn
_NOT_OF_THE_TURN = ("server_gone", "truncated")  # these do not tell whether a step had begun


class Lifecycle(Node):
    """The part of a session that opens and closes its turns."""

    __slots__ = (
        "_agent", "_created", "_fatal_errors", "_in_first_turn", "_is_prompted", "_last_failure",
        "_on_turn", "_past_ended", "_seen_before_turn", "_stray", "changes", "prompts", "seen", "turn",
    )  # fmt: skip

    def __init__(
        self, id: str, origin: str, out: Routes, find: Callable[[str], Self], on_turn: Callable[[Self], None]
    ) -> None:
        super().__init__(id, origin, out, find)
        self.turn: Turn | None = None
        self.seen: dict[str, None] = {}  # the ids of messages and asks, oldest first
        self.prompts = PromptQueue()
        self.changes = ChangedFiles()
        self._on_turn = on_turn
        self._past_ended = 0
        self._agent: str | None = None
        self._in_first_turn = False
        self._created: int | None = None  # set from the session's creation until it is first busy
        self._is_prompted = False  # a prompt waits that no step has answered
        self._seen_before_turn = 0
        # This holds an error that came outside any turn, which may be all that a prompt gets.
        self._stray: Turn | None = None
        self._last_failure: Failure | None = None
        self._fatal_errors: dict[Failure, None] = {}  # those that have ended a turn

    # What came before

    def born(self, time: int | None = None, agent: str | None = None) -> None:
        """Notes that we see the session from its start, so that nothing of it has been missed."""
        if not self.seen:
            self._in_first_turn, self._created, self._agent = True, time, agent

    def skip_past(self, ids: Iterable[str], ended: int) -> None:
        """Notes the messages of a turn that a snapshot leaves out, and when that turn ended."""
        self.seen.update(dict.fromkeys(ids))
        self._past_ended = ended

    def is_copy(self, created: int | None) -> bool:
        """Whether a message is older than its session: 1.x fills a fork by streaming copies of messages."""
        return bool(created and self._created and created < self._created)

    def is_new(self, id: str) -> bool:
        """Notes the id of a message or an ask, and returns whether this is its first mention."""
        if id in self.seen:
            return False
        self.seen[id] = None
        return True

    def frames_lost(self) -> None:
        """The stream had a gap. Open parts now wait for their whole text."""
        for part in self.work.parts.values():
            part.cut()
        if self.turn:
            self.turn.frames_lost()

    # The start of a turn

    def take_prompt(self, id: str, time: int | None) -> None:
        """A new message for the model has joined the conversation."""
        turn = self.turn
        if turn and (turn.is_announced or (not turn.is_busy and not self.work.steps)):
            self.conclude()
        if self._stray and self._stray.error:
            self.warn(self._stray.error.kind, self._stray.error.message)
        self._is_prompted, self._stray = True, None
        prompt = self.prompts.deliver(id, time)
        self._background_shells.pop(prompt.reports_on or "", None)
        self._forget_reported_children()

    def begin(self: Self, prompt_id: str | None = None, fallback_id: str | None = None) -> Turn:
        """Returns the open turn, which begins now if there is none, and emits the prompts that it takes up.

        A turn is named after the prompt that it answers, so that every reader gives it the same id.
        """
        turn = self.turn
        if turn is None:
            opener = self.prompts.opener(prompt_id)
            if opener:
                # 1.x sends a prompt again in mid-turn, without its parts. A stream may begin with that.
                is_first_we_see = not (self._in_first_turn or self._seen_before_turn)
                joined_late = is_first_we_see and not opener.has_content
                turn = Turn(opener.id, opener.time or self.time, joined_late=joined_late)
            else:
                turn = Turn(prompt_id or fallback_id or f"{self.id}:{self.time}", self.time)
            self.turn, self._stray, self._seen_before_turn = turn, None, len(self.seen)
            self._start_work()
            self._on_turn(self)
            self.emit(TurnStarted(self.scope, turn.began, self.directory, turn.id))
            if self._in_first_turn and self.title and not self._title_is_told:  # it was created with a title
                self._tell_title()
        if self.prompts.waiting:
            self._announce([prompt for prompt in self.prompts.through(prompt_id) if prompt.has_content])
        return turn

    def spawned(self, prompt_id: str) -> None:
        """The server has briefed this child. If its parent is at rest, no call did that, but a slash command.

        2.x tells the parent nothing until the child reports. We begin its turn now, as 1.x would, and
        the child's own id serves as the task's.
        """
        parent = self.parent
        if not parent or parent.turn or not self._in_first_turn or self not in parent._unlinked:
            return
        if parent._past_ended > (self.time or 0):  # the call is in a turn that a snapshot has left out
            return
        parent.time = self.time
        parent.begin(fallback_id=prompt_id)
        parent._delegate(self, self.id, Task(self._agent, self.title, None, None, background=False))

    @property
    def awaits_report(self) -> bool:
        """Whether the turn is one that `spawned` began, and the session has yet to hear from its child."""
        return self.turn is not None and not self.turn.last_step and self.turn.id not in self.seen

    def _announce(self, prompts: list[Prompt]) -> None:
        is_brief = self.parent is not None and self.id in self.parent.running
        for prompt in prompts:
            del self.prompts.waiting[prompt.id]
            if prompt.has_content:
                self.emit(prompt.event(self, is_brief=is_brief))

    # What the server says of the turn

    def busy(self) -> None:
        """1.x works on the session."""
        self._created = None
        if self.turn:
            self.turn.went_busy()
        elif self._is_prompted:
            self.begin()

    def idle(self) -> None:
        """1.x says that it does not work on the session."""
        if self.turn:
            self.turn.went_idle()
            self.work.end_deferred_steps()
            self.settle()

    def error(self, failure: Failure, *, has_stack: bool) -> None:
        """1.x reports an error. It may recover from it, and may repeat it after the turn, with a stack."""
        if failure in self._fatal_errors:  # if it has really happened again, its message will say so
            return
        if self.turn:
            self.turn.error_reported(failure)
        elif failure is not ABORTED and not self._stray:
            last, self._last_failure = self._last_failure, None
            is_echo = last and not self._is_prompted and (has_stack or last.message in failure.message)
            if not is_echo:
                self._stray = Turn(self.id, self.time)
                self._stray.error_reported(failure)
                self._stray.went_idle()

    def announce_end(self, ending: Ending) -> None:
        """2.x says how the turn ended. No frame of a step follows that, but those of subagents may."""
        if self.turn:
            self.turn.announced(ending, self.time)
            if self.work.steps:
                self.conclude()
            self.settle()

    def tick(self, *, found_idle: bool = False) -> None:
        """At least a second has passed. `found_idle` says that the server was just asked, and is idle."""
        turn = self.turn or self._stray
        if turn and not (self.awaits_report and self.running):
            turn.ticked(found_idle=found_idle)
            if turn.has_timed_out:
                self.conclude()

    # The end of a turn

    def settle(self) -> None:
        """Ends the turn if it is over, and no step or foreground subagent is still open."""
        if self.turn and self.turn.is_over and not self.work.steps and not self.foreground():
            self.conclude()

    def wind_up(self) -> None:
        """Settles a turn whose idle may be lost, now that the server or the parent has moved on."""
        self.work.end_deferred_steps()
        for child in self.foreground():
            child.wind_up()
        if self.turn and self.turn.has_nothing_to_do and not self.work.steps and not self.foreground():
            self.conclude()

    def conclude(self) -> None:
        """Ends the turn now, in the way that the evidence suggests."""
        self.work.end_deferred_steps()
        turn = self.turn or self._stray
        if turn:
            if not self.turn:
                self.begin()
            self.halt(*turn.ending(step_is_open=bool(self.work.steps)))

    def give_up(self, status: Status, failure: Failure | None) -> None:
        """No more frames will come. A turn that was all but over is concluded, and any other halted."""
        turn = self.turn or self._stray
        if turn and (turn.is_over or (not turn.is_busy and not self.work.steps)):
            self.conclude()
        self.halt(status, failure)

    def halt(self, status: Status, failure: Failure | None) -> None:
        """Ends the turn now, and closes all that it leaves open."""
        turn, self.turn = self.turn, None
        if not turn:
            return
        self._halt_children(status, failure)
        ended = turn.ended if turn.ended and not self.work.steps else self.time
        self._close_work()
        if not turn.last_step and turn.id in self.prompts.waiting:
            self._announce(self.prompts.through(turn.id))
        if failure and status == "failed":
            if not turn.last_step and failure.kind not in _NOT_OF_THE_TURN:
                failure = evolve(failure, phase="init")
            self.emit(ErrorEvent(self.scope, ended, failure.kind, failure.message, failure.phase, turn.id))
        changes = self.changes.listed()
        self._put_away(turn, status, failure)
        background = (*self._background.values(), *self._background_shells.values())
        duration, is_cut = elapsed(turn.began, ended), failure == OUTPUT_LIMIT
        self.emit(
            TurnEnded(self.scope, ended, status, failure, background, turn.id, duration, changes, is_cut)
        )
        if self.parent:
            self.parent.running.pop(self.id, None)
            if self.parent.turn:
                self.parent.changes.subagent_ended(changes)
            if failure == STRANDED and self.parent.awaits_report:
                self.parent.halt(status, failure)
            self.parent.settle()

    def _halt_children(self, status: Status, failure: Failure | None) -> None:
        for child in self.foreground():
            child.wind_up()
            if child.turn and not child.turn.is_busy:
                child.conclude()
            child.halt("failed" if status == "failed" else "aborted", failure)

    def _close_work(self) -> None:
        """Closes the steps, calls and asks that the turn leaves open."""
        raise NotImplementedError

    def _put_away(self, turn: Turn, status: Status, failure: Failure | None) -> None:
        """Keeps what the next turn needs to know of this one, and forgets the rest."""
        self._stop_work()
        self.changes, self._last_failure = ChangedFiles(), failure
        if turn.last_step:
            self._in_first_turn = False
            if turn.error:
                put_bounded(self._fatal_errors, turn.error, None, 64)
        if not turn.last_step or status == "completed":  # otherwise a prompt that came late is still due
            self._is_prompted = False
        if failure and failure.kind == "server_gone":  # background shells die with their server
            self._background_shells.clear()
        excess = self._seen_before_turn - _SEEN_LIMIT
        if excess > _SEEN_LIMIT // 8:
            self.seen = dict.fromkeys(islice(self.seen, excess, None))
