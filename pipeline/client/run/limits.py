"""Whether a run has reached one of its limits, from the events of its whole tree."""

import asyncio
import math
from collections.abc import Callable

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

Deadline = tuple[float, Failure | None]
_NEVER: Deadline = (math.inf, None)


class Limits:
    """Pure: the caller reads the clock. The `kind` of a failure is the name of the option.

    A spent budget stops the run once another model call is certain, so a final answer is never thrown away.
    """

    def __init__(self, options: Options, now: float) -> None:
        self._options = options
        self._began = now
        self._heard: float | None = None  # a run that waits for its turn is not idle
        self._calls: dict[str, tuple[ToolUse, float]] = {}  # the tools at work, and since when
        self._asks: dict[str, Ask] = {}
        self._steps: set[str] = set()  # a retry starts the same step again
        self._spent = NO_USAGE
        self._last: UsageEvent | None = None  # a step that was cut has no usage, so only the last one tells
        self._unpriced: UsageEvent | None = None

    def see(self, event: Event, now: float) -> Failure | None:
        """The budget that ends the run at this event, if any."""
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
            case ApprovalSettled() | UserInputSettled() if ask := self._asks.pop(event.request_id, None):
                self._calls |= {id: (call, now) for id, (call, _) in self._calls.items() if _holds(ask, call)}
            case UsageEvent():
                self._spent += event.usage
                if event.purpose == "step":
                    self._last = event
                    if event.usage.tokens and event.usage.cost_usd is None:
                        self._unpriced = event
            case StepStarted() if event.message_id not in self._steps:
                failure = self._overspent()
                self._steps.add(event.message_id)
                return failure
            case AssistantMessage() if any(type(block) is ToolUseBlock for block in event.blocks):
                return self._overspent() or self._unmeasured()
        return None

    def deadline(self) -> Deadline:
        """When the next time limit falls, unless an event comes first, and the failure that it is."""
        options, due = self._options, [_NEVER]
        if limit := options.timeout:
            due.append((self._began + limit, Failure("timeout", f"The run took more than {limit:g} s.")))
        if (limit := options.idle_timeout) and self._heard is not None and not (self._calls or self._asks):
            due.append((self._heard + limit, Failure("idle_timeout", f"Nothing happened for {limit:g} s.")))
        if limit := options.tool_timeout:
            due += [
                (
                    since + limit,
                    Failure("tool_timeout", f"{call.tool_name} ({id}) took more than {limit:g} s."),
                )
                for id, (call, since) in self._calls.items()
                if not any(_holds(ask, call) for ask in self._asks.values())
            ]
        return min(due, key=lambda deadline: deadline[0])

    def _overspent(self) -> Failure | None:
        options, spent = self._options, self._spent
        for kind, used, limit, unit in (
            ("max_steps", len(self._steps), options.max_steps, "steps"),
            ("max_tokens", spent.tokens, options.max_tokens, "tokens"),
            ("max_cost_usd", spent.cost_usd or 0, options.max_cost_usd, "dollars"),
        ):
            if limit and (used := round(used, 9)) >= limit:  # sums of floats fall a hair short
                return Failure(kind, f"The run reached its limit of {limit} {unit}, with {used}.")
        return None

    def _unmeasured(self) -> Failure | None:
        """A budget that cannot be counted would never run out."""
        if (call := self._last) is None:
            return None
        if self._options.max_tokens and call.usage.input_tokens is None:
            return Failure("max_tokens", f"{call.model} reports no tokens, so the limit cannot be kept.")
        if self._options.max_cost_usd and (call := self._unpriced or call).usage.cost_usd is None:
            return Failure(
                "max_cost_usd", f"A call to {call.model} has no price, so the limit cannot be kept."
            )
        return None


class Watch:
    """`Limits` on the event loop's clock."""

    def __init__(self, options: Options, on_reached: Callable[[Failure], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._limits = Limits(options, self._loop.time())
        self._on_reached = on_reached
        self._timer: asyncio.TimerHandle | None = None
        self._arm()

    def see(self, event: Event) -> None:
        if failure := self._limits.see(event, self._loop.time()):
            self._on_reached(failure)
        elif not isinstance(event, Delta):  # a delta can only put the deadline off, as `_ring` will find
            self._arm()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _arm(self) -> None:
        self.close()
        when, failure = self._limits.deadline()
        self._timer = self._loop.call_at(when, self._ring) if failure else None

    def _ring(self) -> None:
        when, failure = self._limits.deadline()
        self._on_reached(failure) if failure and when <= self._loop.time() else self._arm()


def _holds(ask: Ask, call: ToolUse) -> bool:
    """Whether `call` waits for the answer to `ask`."""
    return ask.tool_use_id == call.tool_use_id if ask.tool_use_id else ask.session_id == call.session_id
