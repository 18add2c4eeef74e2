"""One assistant message: a model call, with its text and its tool calls."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from opencode_rx.events.content import Block, TextBlock, Todo
from opencode_rx.events.types import AssistantMessage, Compaction, UsageEvent
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.part import Part

if TYPE_CHECKING:
    from opencode_rx.protocol.tracker.session import Session


class Step:
    __slots__ = ("ending", "id", "items", "model", "paid", "session", "summary", "todos")

    def __init__(self, session: "Session", id: str, model: str | None, summary: bool) -> None:
        self.session = session
        self.id = id
        self.model = model
        self.summary = summary  # a compaction's: its text is no answer
        self.items: dict[str, Part | Call] = {}
        self.todos: list[tuple[Todo, ...]] = []
        self.paid: set[str] = set()
        self.ending: Callable[[], None] | None = None  # it is said to be over, but its parts may be to come

    def part(self, id: str, thinking: bool) -> Part:
        part = self.items.get(id)
        if type(part) is not Part:
            part = self.items[id] = self.session.part(id)
            part.place(thinking, silent=self.summary)
        return part

    def call(self, id: str, name: str) -> Call:
        call = self.items.get(id)
        if type(call) is not Call:
            call = self.items[id] = self.session.calls[id] = Call(self, id, name)
        return call

    def pay(self, usage: Usage, key: str = "") -> None:
        """The first call goes by the message's id, which every reader knows, however it learns of it."""
        if key not in self.paid:
            call_id = f"{self.id}:{key}" if self.paid else self.id
            self.paid.add(key)
            session, source = self.session, "provider" if usage.cost_usd else None
            purpose = "compaction" if self.summary else "step"
            session.meter.count(usage)
            session.emit(UsageEvent, call_id, purpose, self.model, usage, source)

    def close(self, usage: Usage | None = None, *, aborted: bool = False) -> None:
        """A request that the provider refused cost nothing. One that was cut cost we know not what."""
        session = self.session
        del session.steps[self.id]
        self.ending = None
        if not self.paid and (usage or aborted or self.items):
            self.pay(usage or UNKNOWN)
        blocks = self._blocks()
        if self.summary:
            if summary := "".join(block.text for block in blocks if type(block) is TextBlock):
                session.emit(Compaction, self.id, summary)
        elif blocks:
            session.emit(AssistantMessage, self.id, self.model, tuple(blocks))
        self.items.clear()
        session.settle()

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        last = {item.kind: item for item in self.items.values() if type(item) is Part}
        for item in self.items.values():
            if isinstance(item, Call):
                blocks += item.blocks
            elif item.ended or last[item.kind] is item:
                if item.ended:
                    self.session.parts.pop(item.id, None)
                if item.text:
                    blocks.append(item.block())
            else:  # 1.x began again after the provider dropped, and says nothing of the first try
                self.pay(UNKNOWN, item.id)
        return blocks
