"""One session, and what happens within its turns: steps, tool calls and asks."""

from collections.abc import Callable
from typing import Literal, Self

from opencode_rx.events.content import Failure
from opencode_rx.events.types import Ask, Retry, SkillInvoked, StepStarted, UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.tracker.asks import Asks
from opencode_rx.protocol.tracker.call import CUT_OFF, Call, CallKey, Returned
from opencode_rx.protocol.tracker.call_ids import CallIds
from opencode_rx.protocol.tracker.lifecycle import Lifecycle
from opencode_rx.protocol.tracker.meter import Meter
from opencode_rx.protocol.tracker.step import Step
from opencode_rx.protocol.tracker.turn import Progress, Turn
from opencode_rx.rx.stage import Routes


class Session(Lifecycle):
    """What the dialects report to. They read its attributes, and change them only through its methods."""

    __slots__ = ("_call_ids", "_title_calls", "asks", "meter")

    def __init__(
        self, id: str, origin: str, out: Routes, find: Callable[[str], Self], on_turn: Callable[[Self], None]
    ) -> None:
        super().__init__(id, origin, out, find, on_turn)
        self.asks = Asks(self, self.work.calls, self._refuse)
        self.meter = Meter()
        self._call_ids = CallIds()  # a tree uses those of its root
        self._title_calls = 0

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
        turn = self.turn
        if turn and (not turn.admits_step(prompt_id) or (prompt_id in waiting and self.has_stranded_step)):
            self.conclude()
        joined_late = not (self.seen or self._in_first_turn)
        self._turn_for(id, prompt_id).step_began(id)
        if joined_late:
            self.warn("joined_late", "The stream begins in mid-turn, so the start of the turn is missing.")
        if prompt_id:  # if we missed the prompt, 1.x sends it again, and it must not pass for a new one
            self.seen[prompt_id] = None
        self.seen[id], self._is_prompted = None, False
        step = work.steps[id] = Step(self, self.meter, id, model, began, prompt_id, is_summary)
        if not is_summary:
            self.emit(StepStarted(self.scope, began or self.time, id, model, agent))
        return step

    def _turn_for(self, step_id: str, prompt_id: str | None) -> Turn:
        """Returns the turn of a new step, after emitting the prompts that the step answers."""
        waiting = self.prompts.waiting
        if self.turn and prompt_id in self.seen and prompt_id not in waiting:
            return self.turn  # a steer that came a moment ago is left for the next step
        if not waiting:
            return self.begin(prompt_id, step_id)
        answered = self.prompts.through(prompt_id)
        turn = self.begin(prompt_id, step_id)
        self._announce([prompt for prompt in answered if prompt.id in waiting])
        return turn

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

    def skill_loaded(self, name: str) -> None:
        """A client loaded a skill, with no call of the model's."""
        self.emit(SkillInvoked(self.scope, self.time, name))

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

    # What a turn leaves open

    def _close_work(self) -> None:
        for call in list(self.work.calls.values()):
            self.end_call(call, Returned("aborted", CUT_OFF))
        self.asks.cancel_all()
        if self.work.steps:
            self.meter.stop()
        self.work.end_deferred_steps()
        self.work.abandon()
        self.pay_for_title()

    def pay_for_title(self) -> None:
        """Emits the spend that only the session's total shows. Every reader gives the first the same id."""
        usage = self.meter.take_rest()
        if usage:
            self._title_calls += 1
            call_id = f"{self.id}:title" if self._title_calls == 1 else f"{self.id}:title:{self._title_calls}"
            source: Literal["provider"] | None = "provider" if usage.cost_usd else None
            self.emit(UsageEvent(self.scope, self.time, call_id, "title", None, usage, source))
