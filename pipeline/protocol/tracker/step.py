"""One assistant message: a call of the model, with its text and its tool calls."""

from collections.abc import Callable

from opencode_rx.events.content import Block, TextBlock
from opencode_rx.events.types import AssistantMessage, Compaction, UsageEvent
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.tracker.call import Call
from opencode_rx.protocol.tracker.meter import Meter
from opencode_rx.protocol.tracker.outlet import Outlet, elapsed
from opencode_rx.protocol.tracker.part import Part, PartKey


class Step:
    """Collects a message's parts and calls, and emits its usage and the finished message."""

    __slots__ = (
        "_first_output", "_last_output", "_meter", "_outlet", "began", "calls", "deferred_end", "id",
        "is_summary", "items", "model", "paid", "parts", "prompt_id",
    )  # fmt: skip

    def __init__(
        self,
        outlet: Outlet,
        meter: Meter,
        id: str,
        model: str | None,
        began: int | None,
        prompt_id: str | None,
        is_summary: bool,
    ) -> None:
        self._outlet = outlet
        self._meter = meter
        self.id = id
        self.model = model
        self.began = began
        self.prompt_id = prompt_id  # the prompt that it answers, where the server says
        self.is_summary = is_summary  # it belongs to a compaction, so its text is not an answer
        self.items: list[Part | Call] = []
        self.parts: dict[PartKey, Part] = {}
        self.calls: dict[str, Call] = {}  # by the provider's id
        self.paid: set[str] = set()
        self.deferred_end: Callable[[], None] | None = None
        self._first_output: int | None = None
        self._last_output: int | None = None

    def add(self, item: Part | Call, time: int | None) -> None:
        """Adds a part or a call, which the model began at `time` if that is known."""
        if not self.items:
            self._first_output = time
        self.items.append(item)

    def streamed(self, time: int | None) -> None:
        """The model was still writing at `time`. The last such moment is the end of its call."""
        if time and time > (self._last_output or 0):
            self._last_output = time

    @property
    def has_streamed(self) -> bool:
        """Whether we know of a moment at which the model was writing."""
        return self._last_output is not None

    def name_model(self, model: str | None) -> None:
        """2.x names the model of a compaction only when that ends."""
        self.model = model

    def defer_end(self, end: Callable[[], None]) -> None:
        """The message is said to be complete, but its parts may be yet to come. `end` will close it."""
        self.deferred_end = end

    def pay(self, usage: Usage, finish: str | None = None, key: str = "") -> None:
        """Emits the usage of a model call, once for each `key`.

        A message nearly always has one call, which goes by the message's id: every reader knows that one.
        """
        if key in self.paid:
            return
        outlet, is_first = self._outlet, not self.paid
        self.paid.add(key)
        self._meter.count(usage)
        began = self.began if is_first else None
        outlet.emit(
            UsageEvent(
                outlet.scope,
                outlet.time,
                self.id if is_first else f"{self.id}:{key}",
                "compaction" if self.is_summary else "step",
                self.model,
                usage,
                "provider" if usage.cost_usd else None,
                elapsed(began, self._last_output),
                elapsed(began, self._first_output),
                finish,
            )
        )

    def close(self) -> None:
        """Emits the finished message, unless it is empty."""
        outlet, blocks = self._outlet, self._blocks()
        self.deferred_end = None
        if self.is_summary:
            summary = "".join([block.text for block in blocks if type(block) is TextBlock])
            if summary:
                outlet.emit(Compaction(outlet.scope, outlet.time, self.id, summary))
        elif blocks:
            outlet.emit(AssistantMessage(outlet.scope, outlet.time, self.id, self.model, tuple(blocks)))

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for item in self.items:
            if isinstance(item, Call):
                blocks += item.blocks
            elif not item.ended and self._was_restarted(item):
                self.pay(UNKNOWN, key=item.id)
            elif item.text:
                blocks.append(item.block())
        return blocks

    def _was_restarted(self, part: Part) -> bool:
        """When the provider drops, 1.x starts a new part, and never ends or bills the one that was cut."""
        parts = (item for item in reversed(self.items) if isinstance(item, Part) and item.kind is part.kind)
        return next(parts) is not part
