"""Where events end up."""

import inspect
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from opencode_rx.events.types import Event


@runtime_checkable
class Sink(Protocol):
    async def write(self, events: Sequence[Event]) -> None:
        """Takes the next events, in order. `drain` makes one call at a time, and none after one raises."""

    async def close(self) -> None:
        """Called once at the end, whatever the end was."""


class Callback:
    """Calls a function with each event. An async one is awaited; a plain one runs on the event loop."""

    def __init__(self, function: Callable[[Event], object]) -> None:
        self._function = function

    async def write(self, events: Sequence[Event]) -> None:
        for event in events:
            outcome = self._function(event)
            if outcome is not None and inspect.isawaitable(outcome):
                await outcome

    async def close(self) -> None:
        pass
