"""What a sink is: where a pipeline's events end up."""

import inspect
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, runtime_checkable

from typing_extensions import TypeVar

from opencode_rx.events.types import Event

T = TypeVar("T", contravariant=True, default=Event)


@runtime_checkable
class Sink(Protocol[T]):
    """Takes events in batches. Any object with these two methods can be given to `drain`.

    A plain `Sink` takes `Event`s. One for the output of your own operator is a `Sink[YourType]`.
    """

    async def write(self, events: Sequence[T]) -> None:
        """Takes the next events, in order. `drain` makes one call at a time, and none after one raises."""

    async def close(self) -> None:
        """Lets go of what the sink holds. It is called once, however the stream ended."""


@runtime_checkable
class Wary(Protocol):
    """A sink that closes differently if its events are not all that there were to come."""

    def cut_short(self, cause: BaseException) -> None:
        """Is called before `close`, if the source failed or `drain` was cancelled."""


class Callback(Generic[T]):
    """Calls a function with each event. An async one is awaited, and a plain one runs on the event loop."""

    def __init__(self, function: Callable[[T], object]) -> None:
        self._function = function

    async def write(self, events: Sequence[T]) -> None:
        """Calls the function with each of the events in turn."""
        for event in events:
            outcome = self._function(event)
            if outcome is not None and inspect.isawaitable(outcome):
                await outcome

    async def close(self) -> None:
        """Does nothing, since a function holds nothing."""
