"""Tells from the events of a run's whole tree when the run has reached one of its limits."""

import asyncio
import math
from collections.abc import Callable

from opencode_rx.client.budget import Share
from opencode_rx.client.options import Options
from opencode_rx.events.content import Failure, ToolUseBlock
from opencode_rx.events.types import (
    ApprovalRequested,
    ApprovalSettled,
    Ask,
    AssistantMessage,
    Delta,
    Event,
    StepStarted,
    SubagentStarted,
    ToolResult,
    ToolUse,
    UsageEvent,
    UserInputRequest,
    UserInputSettled,
)
from opencode_rx.events.usage import NO_USAGE

Deadline = tuple[float, Failure]  # a time on the caller's clock, and the failure that comes then


class SpendLimits:
    """Keeps `max_steps`, `max_tokens`, `max_cost_usd` and `budget`. A failure's kind is the option's name.

    A limit that is used up stops the run only once another model call is certain. That way a final answer
    is never thrown away.
    """

    def __init__(self, options: Options) -> None:
        self.share = Share(options.budget) if options.budget else None
        self._options = options
        self._steps: set[str] = set()  # a retry starts the same step again
        self._spent = NO_USAGE
        self._last: UsageEvent | None = None  # a step that was cut has no usage, so only the last one tells
        self._unpriced: UsageEvent | None = None

    def see(self, event: Event) -> Failure | None:
        """Counts `event`, and returns the limit that ends the run here, if one does."""
        match event:
            case UsageEvent():
                self._count(event)
            case StepStarted() if event.message_id not in self._steps:
                failure = self.used_up()
                self._steps.add(event.message_id)
                return failure
            case AssistantMessage() if any(type(block) is ToolUseBlock for block in event.blocks):
                return self.used_up() or self._unmeasured()
        return None

    def used_up(self) -> Failure | None:
        """Returns the first limit that leaves no room for another model call."""
        options, spent = self._options, self._spent
        for kind, used, limit, unit in (
            ("max_steps", len(self._steps), options.max_steps, "steps"),
            ("max_tokens", spent.tokens, options.max_tokens, "tokens"),
            # A sum of floats can fall a hair short of the limit.
            ("max_cost_usd", round(spent.cost_usd or 0, 9), options.max_cost_usd, "dollars"),
        ):
            if limit and used >= limit:
                return Failure(kind, f"The run reached its limit of {limit} {unit}, with {used}.")
        return self.share.failure() if self.share else None

    def _count(self, call: UsageEvent) -> None:
        self._spent += call.usage
        if call.purpose == "step":
            self._last = call
            if call.usage.tokens and call.usage.cost_usd is None:
                self._unpriced = call
        if self.share:
            self.share.charge(call)

    def _unmeasured(self) -> Failure | None:
        """Returns a limit whose spend cannot be counted, since it would never run out."""
        if self._last is None:
            return None
        options, budget = self._options, self._options.budget
        if self._last.usage.input_tokens is None and (options.max_tokens or (budget and budget.tokens)):
            kind = "max_tokens" if options.max_tokens else "budget"
            return Failure(kind, f"{self._last.model} reports no tokens, so the limit cannot be kept.")
        call = self._unpriced or self._last
        if call.usage.cost_usd is None and options.limits_cost:
            kind = "max_cost_usd" if options.max_cost_usd else "budget"
            return Failure(kind, f"A call to {call.model} has no price, so the limit cannot be kept.")
        return None


class TimeLimits:
    """Keeps `timeout`, `idle_timeout` and `tool_timeout`. The caller reads the clock."""

    def __init__(self, options: Options, now: float) -> None:
        self._options = options
        self._began = now
        self._heard: float | None = None  # None while the run waits for its turn, which is not idling
        # The tools at work, and since when. A call's id is unique in its tree.
        self._calls: dict[str, tuple[ToolUse, float]] = {}
        self._asks: dict[str, Ask] = {}

    def see(self, event: Event, now: float) -> None:
        """Notes that `event` came at the time `now`."""
        self._heard = now
        match event:
            case Delta():
                pass
            case ToolUse():
                self._calls[event.tool_use_id] = event, now
            case ToolResult():
                self._calls.pop(event.tool_use_id, None)
            case SubagentStarted():  # from here on, the subagent's own calls and silences count
                self._calls.pop(event.task_id, None)
            case ApprovalRequested() | UserInputRequest():
                self._asks[event.request_id] = event
            case ApprovalSettled() | UserInputSettled() if event.request_id in self._asks:
                ask = self._asks.pop(event.request_id)
                self._calls |= {id: (call, now) for id, (call, _) in self._calls.items() if _holds(ask, call)}

    def deadline(self) -> Deadline | None:
        """Returns the time limit that falls next, unless an event comes first."""
        options = self._options
        due: list[Deadline] = []
        if options.timeout:
            failure = Failure("timeout", f"The run took more than {options.timeout:g} s.")
            due.append((self._began + options.timeout, failure))
        if options.idle_timeout and self._heard is not None and not (self._calls or self._asks):
            failure = Failure("idle_timeout", f"Nothing happened for {options.idle_timeout:g} s.")
            due.append((self._heard + options.idle_timeout, failure))
        if options.tool_timeout:
            for id, (call, since) in self._calls.items():
                if not any(_holds(ask, call) for ask in self._asks.values()):
                    message = f"{call.tool_name} ({id}) took more than {options.tool_timeout:g} s."
                    due.append((since + options.tool_timeout, Failure("tool_timeout", message)))
        return min(due, key=lambda deadline: deadline[0], default=None)


class Limits:
    """Keeps all of a run's limits on the event loop's clock, and calls `on_reached` when one is reached."""

    def __init__(self, options: Options, on_reached: Callable[[Failure], None]) -> None:
        self.spend = SpendLimits(options)
        self._loop = asyncio.get_running_loop()
        self._time = TimeLimits(options, self._loop.time())
        self._on_reached = on_reached
        self._timer: asyncio.TimerHandle | None = None
        self._set_timer()
        if self.spend.share:
            self.spend.share.join(on_reached)

    def see(self, event: Event) -> None:
        """Counts one event of the run."""
        self._time.see(event, self._loop.time())
        if isinstance(event, Delta):  # it can only put the deadline off, which `_on_timer` will find
            return
        self._set_timer()
        failure = self.spend.see(event)
        if failure:
            self._on_reached(failure)

    def close(self) -> None:
        """Stops watching the clock and the shared budget."""
        if self._timer:
            self._timer.cancel()
        if self.spend.share:
            self.spend.share.leave()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        deadline = self._time.deadline()
        self._timer = self._loop.call_at(deadline[0], self._on_timer) if deadline else None

    def _on_timer(self) -> None:
        when, failure = self._time.deadline() or (math.inf, None)
        if failure and when <= self._loop.time():
            self._on_reached(failure)
        else:
            self._set_timer()


def _holds(ask: Ask, call: ToolUse) -> bool:
    """Tells whether `call` waits for the answer to `ask`."""
    if ask.tool_use_id:
        return ask.tool_use_id == call.tool_use_id
    return ask.session_id == call.session_id
