from attrs import define

from opencode_rx.events.content import Todo
from opencode_rx.events.types import (
    AssistantMessage,
    BaseEvent,
    Event,
    Result,
    TodoListUpdated,
    TurnEnded,
    UsageEvent,
)
from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator

Key = tuple[str, str | None]  # origin, root


def summarize_turns() -> Operator[Event, Event]:
    """Ends each root turn with a `result`: its answer, and the whole tree's spend since the last one."""
    return operator(SummarizeTurns)


@define
class _Tally:
    output: str = ""
    usage: Usage | None = None
    context_size: int | None = None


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
        tally.usage = tally.usage + event.usage if tally.usage else event.usage
        if event.purpose == "step" and _at_root(event):
            tally.context_size = event.usage.tokens or tally.context_size
        self.emit(event)

    @on(AssistantMessage)
    def _message(self, event: AssistantMessage) -> None:
        if _at_root(event) and (text := event.text).strip():
            self._tally(event).output = text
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
        summary = tally.output, tally.usage or NO_USAGE, self._todos.get(key), tally.context_size
        self.emit(Result(event.scope, event.time, event.status, *summary, event.error, event.background))


def _at_root(event: BaseEvent) -> bool:
    return event.scope.session_id == event.scope.root_session_id
