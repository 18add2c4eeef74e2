"""What a session has under way: its open steps, and their parts and tool calls."""

from collections.abc import Callable
from typing import Any

from opencode_rx.events.content import Todo
from opencode_rx.events.types import TodoListUpdated
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.tracker.call import Call, CallKey
from opencode_rx.protocol.tracker.outlet import Outlet
from opencode_rx.protocol.tracker.part import Part, PartKey
from opencode_rx.protocol.tracker.step import Step
from opencode_rx.rx.bounded import put_bounded

_EARLY_LIMIT = 1024


class Work:
    """On 1.x a part or a call can begin before its step does, or end after it, so each has its own index."""

    __slots__ = ("_early", "_outlet", "calls", "parts", "steps")

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self.steps: dict[str, Step] = {}
        self.parts: dict[PartKey, Part] = {}
        self.calls: dict[CallKey, Call] = {}
        self._early: dict[str, tuple[str, Callable[[], None]]] = {}

    def part(self, key: PartKey) -> Part:
        """Returns the part with this key. A new one keeps its deltas until it is given to a step."""
        part = self.parts.get(key)
        if part is None:
            part = Part(self._outlet, key)
            put_bounded(self.parts, key, part, _EARLY_LIMIT)
        return part

    def part_of(self, step: Step, key: PartKey, *, thinking: bool, began: int | None = None) -> Part:
        """Returns the part with this key, which is added to `step` if it is new there."""
        part = step.parts.get(key)
        if part is None:
            part = step.parts[key] = self.part(key)
            part.place(thinking=thinking, silent=step.is_summary)
            step.add(part, began)
        return part

    def hold(self, part_id: str, message_id: str, replay: Callable[[], None]) -> None:
        """Keeps the latest update of a part that has overtaken its message."""
        put_bounded(self._early, part_id, (message_id, replay), _EARLY_LIMIT)

    def release(self, message_id: str) -> None:
        """Replays the updates that were held for a message, now that it has come."""
        if not self._early:
            return
        for part_id, (owner, replay) in list(self._early.items()):
            if owner == message_id:
                del self._early[part_id]
                replay()

    def input_of(self, key: CallKey | None) -> dict[str, Any] | None:
        """Returns the input of a running call, if that has come."""
        call = self.calls.get(key) if key else None
        return call.use.input if call and call.use else None

    def update_todos(self, items: tuple[Todo, ...], writers: list[Call]) -> None:
        """Emits a todo list that 1.x announces while these calls run. They write in the order of calling."""
        call = next((call for call in writers if call.todos is None), None)
        if call:
            call.wrote(items)
        outlet = self._outlet
        outlet.emit(TodoListUpdated(outlet.scope, outlet.time, items, call.id if call else None))

    def recover_todos(self, call: Call, items: tuple[Todo, ...]) -> None:
        """Emits the list in a call's result, unless 1.x has announced it while the call ran."""
        step = self.steps.get(call.key[0])
        siblings = step.calls.values() if step else [call]
        if all(each.todos != items for each in siblings):
            for each in siblings:
                each.wrote(None)  # so that the list of a later call is emitted again, after this one
            self.update_todos(items, [call])

    def end_deferred_steps(self) -> None:
        """Closes the steps that are known to be complete, and were only kept open for late parts."""
        if not self.steps:
            return
        for step in list(self.steps.values()):
            if step.deferred_end:
                step.deferred_end()

    def close_step(self, step: Step, usage: Usage | None, finish: str | None = None) -> None:
        """Ends a step. `usage` is what it cost if it is not yet paid for, or None if it cost nothing."""
        del self.steps[step.id]
        if usage and not step.paid:
            step.pay(usage, finish)
        step.close()
        for key, part in step.parts.items():
            if part.ended:
                self.parts.pop(key, None)

    def abandon(self) -> None:
        """Closes the steps that a turn leaves open, and warns of text that may be incomplete."""
        for step in list(self.steps.values()):
            self.close_step(step, UNKNOWN)
        for part in self.parts.values():
            if part.placed and not part.ended and (part.text or part.broken):
                message = f"Part {part.id} never ended, so its text may be cut short."
                self._outlet.warn("unfinished_part", message)
        self.parts.clear()
        self._early.clear()
