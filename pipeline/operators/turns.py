"""The result of each turn."""

from attrs import define

from opencode_rx.events.content import Todo, ToolUseBlock
from opencode_rx.events.types import (
    AssistantMessage,
    BaseEvent,
    Event,
    Result,
    SubagentCompleted,
    TodoListUpdated,
    TurnEnded,
    UsageEvent,
    UserMessage,
)
from opencode_rx.events.usage import NO_USAGE, UNKNOWN, Usage
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator

Key = tuple[str, str | None]  # the origin and the root session


def summarize_turns() -> Operator[Event, Event]:
    """Ends each root turn with a `Result`: its answer, and the whole tree's spend since the last one."""
    return operator(SummarizeTurns)


@define
class _Tally:
    """What a root's next result will say."""

    output: str = ""
    usage: Usage | None = None
    context_size: int | None = None
    step_was_cut: bool = False  # the root's last step hit the output limit, or lost its connection
    output_goes_on: bool = False  # so the next text continues `output`

    def spend(self, usage: Usage) -> None:
        self.usage = self.usage + usage if self.usage else usage


class SummarizeTurns(Stage):
    def __init__(self, out: Routes) -> None:
        super().__init__(out)
        self._tallies: Recent[Key, _Tally] = Recent(32_768)
        self._todos: Recent[Key, tuple[Todo, ...]] = Recent(4096)

    def _tally(self, event: BaseEvent) -> _Tally:
        key = event.scope.origin, event.scope.root_session_id
        return self._tallies.get(key) or self._tallies.put(key, _Tally())

    @on(UsageEvent)
    def _usage(self, event: UsageEvent) -> None:
        tally = self._tally(event)
        tally.spend(event.usage)
        if event.purpose == "step" and _at_root(event):
            tally.context_size = event.usage.tokens or tally.context_size
            tally.step_was_cut = event.finish in ("length", "error")
        self.emit(event)

    @on(SubagentCompleted)
    def _subagent(self, event: SubagentCompleted) -> None:
        if event.usage == UNKNOWN:  # we saw none of its steps, so the sum lacks them
            self._tally(event).spend(UNKNOWN)
        self.emit(event)

    @on(UserMessage)
    def _prompt(self, event: UserMessage) -> None:
        if _at_root(event) and not event.synthetic:
            self._tally(event).output_goes_on = False
        self.emit(event)

    @on(AssistantMessage)
    def _message(self, event: AssistantMessage) -> None:
        """2.x asks the model to go on with an answer that was cut, and each piece is a message of its own."""
        if _at_root(event):
            tally, text = self._tally(event), event.text
            if tally.output_goes_on:
                tally.output += text
            elif text.strip():
                tally.output = text
            has_output = tally.output_goes_on or bool(text.strip())
            tally.output_goes_on = tally.step_was_cut and has_output and not _has_calls(event)
        self.emit(event)

    @on(TodoListUpdated)
    def _plan(self, event: TodoListUpdated) -> None:
        if _at_root(event):
            self._todos.put((event.origin, event.session_id), event.items)
        self.emit(event)

    @on(TurnEnded)
    def _ended(self, event: TurnEnded) -> None:
        if not _at_root(event):
            self.emit(event)
            return
        key = event.origin, event.session_id
        tally = self._tallies.pop(key, None) or _Tally()
        result = Result(
            event.scope,
            event.time,
            event.status,
            output=tally.output,
            usage=tally.usage or NO_USAGE,
            todos=self._todos.get(key),
            context_size=tally.context_size,
            error=event.error,
            background=event.background,
            turn_id=event.turn_id,
            duration_ms=event.duration_ms,
            changes=event.changes,
            truncated=event.truncated,
        )
        self.emit(result)


def _has_calls(message: AssistantMessage) -> bool:
    return any(type(block) is ToolUseBlock for block in message.blocks)


def _at_root(event: BaseEvent) -> bool:
    return event.scope.session_id == event.scope.root_session_id
