"""A turn's events, for any number of readers who each start at the beginning."""

import asyncio
from collections.abc import AsyncGenerator

from opencode_rx.events.types import Event

_BATCH = 1024


class Transcript:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.closed = False
        self._awaited = False
        self._grown = asyncio.Event()

    def add(self, event: Event) -> None:
        if not self.closed:
            self.events.append(event)
            if self._awaited:
                self._awaited = False
                self._grown.set()

    def close(self) -> None:
        self.closed = True
        self._grown.set()

    async def batches(self) -> AsyncGenerator[list[Event], None]:
        read = 0
        while read < len(self.events) or not self.closed:
            if batch := self.events[read : read + _BATCH]:
                read += len(batch)
                yield batch
            else:
                self._awaited = True
                self._grown.clear()
                await self._grown.wait()
