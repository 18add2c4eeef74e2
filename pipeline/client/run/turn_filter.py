"""Picks one run's events out of its session's. Other turns may go before the run's own."""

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


class TurnFilter:
    """Holds events back until the run's turn comes. Then it hands those that are the run's to `on_open`."""

    def __init__(self, on_open: Callable[[list[Event]], None]) -> None:
        self.is_open = False
        self.at_rest = asyncio.Event()  # set while no other turn is under way
        self.at_rest.set()
        self._on_open = on_open
        self._earlier: list[Event] = []  # the events since the last result
        self._asks: dict[str, Ask] = {}  # those that are open; a background subagent's may be older than that
        self._to_skip: int | None = None  # how many results come before ours, once we know

    def see(self, event: Event) -> None:
        """Takes an event that came while the filter was closed."""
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
                self.open(after=self._to_skip - 1)

    def open(self, after: int = 0) -> None:
        """Opens the filter once `after` more results have passed.

        The run then also gets the asks that are still open, and what background subagents have done since
        the last result.
        """
        self._to_skip = after
        if not after and not self.is_open:
            self.is_open = True
            earlier, self._earlier = self._earlier, []
            self._on_open([*(ask for ask in self._asks.values() if ask not in earlier), *earlier])

    def open_empty(self) -> None:
        """Opens the filter at once, and drops what it has held back. The run ends without a turn."""
        self._earlier, self._asks = [], {}
        self.open()


def _of_subagents(events: list[Event], background: tuple[str, ...]) -> list[Event]:
    """Returns all that the `background` subagents have done.

    The server's stored parts do not tell which of it came after the result, so a later turn gets it all.
    """
    tasks, kept = set(background), []
    for event in events:
        ours = event.subagent_task_id in tasks
        if ours and isinstance(event, SubagentStarted):
            tasks.add(event.task_id)
        if ours or (isinstance(event, SubagentCompleted) and event.task_id in tasks):
            kept.append(event)
    return kept
