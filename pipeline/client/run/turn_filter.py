"""Which of a session's events are one run's. Other turns may go before it."""

import asyncio
from collections.abc import Callable

from opencode_rx.events.types import (
    Ask,
    Event,
    Result,
    Settled,
    SubagentCompleted,
    SubagentStarted,
    TurnStarted,
)


class Floor:
    """Keeps events back until the run's turn comes, and then hands those that matter to `on_taken`."""

    def __init__(self, on_taken: Callable[[list[Event]], None]) -> None:
        self.taken = False
        self.at_rest = asyncio.Event()
        self.at_rest.set()
        self._on_taken = on_taken
        self._earlier: list[Event] = []  # since the last result
        self._asks: dict[str, Ask] = {}  # a background subagent's may be older than that
        self._to_skip: int | None = None  # results before ours; None until we know

    def see(self, event: Event) -> None:
        self._earlier.append(event)
        if isinstance(event, Ask):
            self._asks[event.request_id] = event
        elif isinstance(event, Settled):
            self._asks.pop(event.request_id, None)
        elif isinstance(event, TurnStarted):
            self.at_rest.clear()
        elif isinstance(event, Result):
            self._earlier = _of_subagents(self._earlier, event.background) if self._to_skip else []
            self.at_rest.set()
            if self._to_skip:
                self.take(after=self._to_skip - 1)

    def take(self, after: int = 0) -> None:
        """What follows `after` results is ours, and so is what a background subagent did since the last."""
        self._to_skip = after
        if not after and not self.taken:
            self.taken = True
            earlier, self._earlier = self._earlier, []
            self._on_taken([*(ask for ask in self._asks.values() if ask not in earlier), *earlier])

    def take_nothing(self) -> None:
        self._earlier, self._asks = [], {}
        self.take()


def _of_subagents(events: list[Event], background: tuple[str, ...]) -> list[Event]:
    """All that `background` have done. Stored parts do not tell which of it came after the result."""
    tasks, kept = set(background), []
    for event in events:
        ours = event.subagent_task_id in tasks
        if ours and isinstance(event, SubagentStarted):
            tasks.add(event.task_id)
        if ours or (isinstance(event, SubagentCompleted) and event.task_id in tasks):
            kept.append(event)
    return kept
