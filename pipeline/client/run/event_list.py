"""A run's events, for any number of readers who each start at the beginning."""

import asyncio
from collections.abc import AsyncGenerator

from opencode_rx.events.types import Event

_BATCH = 1024


class EventList:
    """A list of events that grows until it is closed."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.closed = False
        self._awaited = False  # whether a reader waits, so that most events cost no wake-up
        self._grown = asyncio.Event()

    def add(self, event: Event) -> None:
        """Appends `event`, unless the list is closed."""
        if not self.closed:
            self.events.append(event)
            if self._awaited:
                self._awaited = False
                self._grown.set()

    def close(self) -> None:
        """Lets the readers finish."""
        self.closed = True
        self._grown.set()

    async def batches(self) -> AsyncGenerator[list[Event], None]:
        """Yields all the events in order, waiting for more until the list is closed."""
        read = 0
        while read < len(self.events) or not self.closed:
            batch = self.events[read : read + _BATCH]
            if batch:
                read += len(batch)
                yield batch
            else:
                self._awaited = True
                self._grown.clear()
                await self._grown.wait()
