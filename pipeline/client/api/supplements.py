"""What one subscriber's frames need besides the stream: a turn's diffs, and a running shell's output."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import ClassVar, TypeVar

from opencode_rx.client.api.http import Http
from opencode_rx.protocol.frames import Body, Frame

T = TypeVar("T")
Supplement = asyncio.Task[list[Body]]


class Supplements(ABC):
    """Watches one subscriber's frames, and fetches what they leave out. It never holds up the connection.

    `send` passes on a frame whose place in the order does not matter.
    """

    watched: ClassVar[frozenset[type[Body]]]  # `see` need not be told of other frames

    def __init__(self, http: Http, send: Callable[[Body], None]) -> None:
        self._http = http
        self._send = send
        self._tasks: set[asyncio.Task[object]] = set()

    @abstractmethod
    def see(self, frame: Frame) -> Supplement | None:
        """Notes a frame as soon as it arrives. If a task is returned, what it gives goes before the frame.

        The task ends within seconds, and gives nothing if it fails.
        """

    async def complete(self, frames: list[Frame]) -> list[Frame]:
        """Returns the frames of a snapshot, with what they lack put in its place."""
        completed: list[Frame] = []
        for frame in frames:
            supplement = self.see(frame) if type(frame.body) in self.watched else None
            if supplement:
                completed += [Frame(body=body, time=frame.time) for body in await supplement]
            completed.append(frame)
        return completed

    def close(self) -> None:
        """Cancels all that is being fetched."""
        for task in self._tasks:
            task.cancel()

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
