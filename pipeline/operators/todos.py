"""Each session's todo list."""

from attrs import evolve

from opencode_rx.events.content import Todo, TodoListBlock
from opencode_rx.events.types import AssistantMessage, Event, TodoListUpdated
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator


def snapshot_todos() -> Operator[Event, Event]:
    """Drops each `TodoListUpdated` that changes nothing, and adds a new list to the message that wrote it."""
    return operator(SnapshotTodos)


class SnapshotTodos(Stage):
    def __init__(self, out: Routes) -> None:
        super().__init__(out)
        self._lists: Recent[tuple[str, str | None], tuple[Todo, ...]] = Recent(4096)
        self._unshown: Recent[tuple[str, str | None], TodoListBlock] = Recent(4096)  # in no message yet

    @on(TodoListUpdated)
    def _updated(self, event: TodoListUpdated) -> None:
        key = event.origin, event.session_id
        if self._lists.get(key) != event.items:
            self._unshown.put(key, TodoListBlock(self._lists.put(key, event.items)))
            self.emit(event)

    @on(AssistantMessage)
    def _message(self, event: AssistantMessage) -> None:
        block = self._unshown.pop((event.origin, event.session_id), None) if self._unshown else None
        if block and block not in event.blocks:
            event = evolve(event, blocks=(*event.blocks, block))
        self.emit(event)
