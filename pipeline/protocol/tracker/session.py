"""One session: the start and the end of its turns, and of the steps and calls within them.

`turn.py` decides whether a turn is over. This file acts on that, in one of three ways:

    settle     ends the turn if it is over, and nothing more is due
    conclude   ends it now, as `Turn.ending` says, because the server has moved on
    halt       ends it now, as the caller says. The other two finish by calling this one.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Literal, Self

from attrs import evolve

from opencode_rx.events.content import Failure, Status
from opencode_rx.events.types import (
    Ask,
    ErrorEvent,
    Retry,
    StepStarted,
    TurnEnded,
    TurnStarted,
    UsageEvent,
)
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.tracker.asks import Asks
from opencode_rx.protocol.tracker.call import CUT_OFF, Call, CallKey, Returned, Task
from opencode_rx.protocol.tracker.call_ids import CallIds
from opencode_rx.protocol.tracker.changes import ChangedFiles
from opencode_rx.protocol.tracker.meter import Meter
from opencode_rx.protocol.tracker.outlet import elapsed
from opencode_rx.protocol.tracker.prompts import Prompt, Prompts
from opencode_rx.protocol.tracker.step import Step
from opencode_rx.protocol.tracker.tree import Node
from opencode_rx.protocol.tracker.turn import ABORTED, OUTPUT_LIMIT, STRANDED, Ending, Progress, Turn
from opencode_rx.rx.bounded import put_bounded
from opencode_rx.rx.stage import Routes

_SEEN_LIMIT = 4096  # ids that are kept besides those of the last turn
_OUR_OWN_GUESSES = ("server_gone", "truncated")  # kinds of failure that say nothing about the turn itself


class Session(Node):
    """What the dialects report to. They read its attributes, and change them only through its methods."""

    def __init__(
        self,
        id: str,
        origin: str,
        out: Routes,
        find: Callable[[str], Self],
        on_turn: Callable[["Session"], None],
    ) -> None:
        super().__init__(id, origin, out, find)
        self.turn: Turn | None = None
        self.seen: dict[str, None] = {}  # the ids of messages and asks, oldest first
        self.prompts = Prompts()
        self.asks = Asks(self, self.work.calls, self._refuse)
        self.changes = ChangedFiles()
        self.meter = Meter()
        self._on_turn = on_turn
        self._call_ids = CallIds()  # a tree uses those of its root
        self._past_ended = 0
        self._agent: str | None = None
        self._in_first_turn = False
        self._created: int | None = None  # set from the session's creation until it is first busy
        self._is_prompted = False  # a prompt waits that no step has answered
        self._seen_before_turn = 0
        self._stray: Turn | None = (
            None  # holds an error outside any turn, which may be all that a prompt gets
        )
        self._last_failure: Failure | None = None
        self._fatal_errors: dict[Failure, None] = {}  # those that have ended a turn
        self._title_calls = 0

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

    def begin(self, prompt_id: str | None = None, fallback_id: str | None = None) -> Turn:
        """Returns the open turn, which begins now if there is none, and emits the prompts that it takes up.

        A turn is named after the prompt that it answers, so that every reader gives it the same id.
        """
        turn = self.turn
        if turn is None:
            opener = self.prompts.opener(prompt_id)
            if opener:
                turn = Turn(opener.id, opener.time or self.time)
            else:
                turn = Turn(prompt_id or fallback_id or f"{self.id}:{self.time}", self.time)
            self.turn, self._stray, self._seen_before_turn = turn, None, len(self.seen)
            self._start_work()
            self._on_turn(self)
            self.emit(TurnStarted(self.scope, turn.began, self.directory, turn.id))
            if self._in_first_turn and self.title and not self._title_is_told:  # it was created with a title
                self._tell_title()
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

    # Steps

    def step(
        self,
        id: str,
        model: str | None = None,
        agent: str | None = None,
        *,
        began: int | None = None,
        prompt_id: str | None = None,
        is_summary: bool = False,
    ) -> Step | None:
        """Returns the open step with this id, which begins now if it is new. None if it is over."""
        work, waiting = self.work, self.prompts.waiting
        if id in work.steps:
            return work.steps[id]
        if id in self.seen and id not in waiting:  # on 2.x, a manual compaction has the id of its request
            return None
        work.end_deferred_steps()
        if self.turn and (self.turn.admits_no_step or (prompt_id in waiting and self.has_stranded_step)):
            self.conclude()
        joined_late = not (self.seen or self._in_first_turn)
        if self.turn and prompt_id in self.seen and prompt_id not in waiting:
            turn = self.turn  # a steer that came a moment ago is left for the next step
        else:
            answered = self.prompts.through(prompt_id)
            turn = self.begin(prompt_id, id)
            self._announce([prompt for prompt in answered if prompt.id in waiting])
        turn.step_began(id)
        if joined_late:
            self.warn("joined_late", "The stream begins in mid-turn, so the start of the turn is missing.")
        self.seen[id], self._is_prompted = None, False
        step = work.steps[id] = Step(self, self.meter, id, model, began, prompt_id, is_summary)
        if not is_summary:
            self.emit(StepStarted(self.scope, began or self.time, id, model, agent))
        return step

    @property
    def has_stranded_step(self) -> bool:
        """Whether a step is unfinished. A server that takes up a new prompt now has dropped that step."""
        return any(not step.paid for step in self.work.steps.values())

    def end_step(
        self,
        step: Step,
        progress: Progress,
        time: int | None,
        usage: Usage | None,
        finish: str | None = None,
        error: Failure | None = None,
    ) -> None:
        """Closes a step. `usage` is what it cost, if that has not been reported yet."""
        if self.turn:
            self.turn.step_ended(step.id, progress, error, time)
        self.work.close_step(step, usage, finish)
        self.settle()

    def retry(self, attempt: int, message: str, due: float | None) -> None:
        """The provider failed, and will be called again. That is old news if a snapshot has got past it."""
        if not self.seen or (self.turn and self.turn.step_retried(attempt, due)):
            self.emit(Retry(self.scope, self.time, attempt, message, int(due) if due else None))

    # Calls and asks

    def call(self, step: Step, provider_id: str, name: str, began: int | None = None) -> Call:
        """Returns the step's call with this id, which begins now if it is new."""
        call = step.calls.get(provider_id)
        if call is None:
            key = step.id, provider_id
            call = Call(self, self.call_id(key), key, name)
            step.calls[provider_id] = self.work.calls[key] = call
            step.add(call, began)
        return call

    def call_id(self, key: CallKey) -> str:
        """Returns our id for a call, even one that has not begun yet."""
        message_id, provider_id = key
        step = self.work.steps.get(message_id)
        siblings = step.calls if step else {}
        if provider_id in siblings:
            return siblings[provider_id].id
        ids, is_first = self.lineage()[-1]._call_ids, self._in_first_turn and not self.parent
        return ids.assign(provider_id, message_id, len(siblings), in_first_turn=is_first)

    def end_call(self, call: Call, returned: Returned) -> None:
        """Closes a call, after its subagent and its asks."""
        if call.done:
            return
        call.called({}, None)
        self.look_for_child(call)
        call.done = True
        self.work.calls.pop(call.key, None)
        if call.child_id:
            child = self._find(call.child_id)
            if returned.outcome != "ok":
                self._background.pop(child, None)
            if child not in self._background:
                child.wind_up()
        if returned.outcome == "declined":
            self._refuse()
        self.asks.infer(call, returned)
        if returned.todos is not None:
            self.work.recover_todos(call, returned.todos)
        call.finish(returned)

    def ask(self, ask: Ask, key: CallKey | None) -> None:
        """Raises an ask, unless its call is over: 1.x goes on listing those, but takes no answer to them."""
        is_over = False
        if key:
            step = self.work.steps.get(key[0])
            call = step.calls.get(key[1]) if step else None
            is_over = call.done if call else not step and key[0] in self.seen
        if self.is_new(ask.request_id) and not is_over:
            self.asks.open(ask, key)

    def _refuse(self) -> None:
        if self.turn:
            self.turn.ask_refused()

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
        if not turn.last_step:
            self._announce(self.prompts.through(turn.id) if turn.id in self.prompts.waiting else [])
        if failure and status == "failed":
            if not turn.last_step and failure.kind not in _OUR_OWN_GUESSES:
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
        for call in list(self.work.calls.values()):
            self.end_call(call, Returned("aborted", CUT_OFF))
        self.asks.cancel_all()
        if self.work.steps:
            self.meter.stop()
        self.work.end_deferred_steps()
        self.work.abandon()
        self.pay_for_title()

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

    def pay_for_title(self) -> None:
        """Emits the spend that only the session's total shows. Every reader gives the first the same id."""
        usage = self.meter.take_rest()
        if usage:
            self._title_calls += 1
            call_id = f"{self.id}:title" if self._title_calls == 1 else f"{self.id}:title:{self._title_calls}"
            source: Literal["provider"] | None = "provider" if usage.cost_usd else None
            self.emit(UsageEvent(self.scope, self.time, call_id, "title", None, usage, source))
