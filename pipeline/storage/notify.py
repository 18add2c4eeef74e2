"""How those who wait on a store learn that it has changed.

A topic is `s:NAME` for a stream and `r:KEY` for a record. Each topic that someone in this process waits on
has a bell. A ring says only that something changed, and sends the waiters to the store. A small append can
instead be delivered with its events, which saves the followers that read.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opencode_rx.errors import StoreError
from opencode_rx.storage.entries import entries
from opencode_rx.storage.types import Entry, Head, Page

RECHECK = 15.0  # seconds between unprompted looks, since nothing announces that a stream has expired
DELIVERY_BYTES = 16 << 10  # the most that a bell holds


class Bell:
    """The news of one topic. Rings are counted, so that one between a look and a wait is not missed."""

    def __init__(self) -> None:
        self.rings = 0
        self.listeners = 0
        self.closed = False
        self.head: Head | None = None  # the latest that was delivered since the last ring
        self._entries: list[Entry] = []  # the events that lead up to that head
        self._size = 0
        self._waiters: list[asyncio.Future[None]] = []

    def ring(self) -> None:
        """Sends every waiter to the store."""
        self.rings += 1
        self.head, self._entries = None, []
        self._wake()

    def deliver(self, page: Page) -> None:
        """Takes a stream's new head and its newest events, unless they are known already."""
        head, lines = page
        known = self.head
        if known and (head.last, head.ended) <= (known.last, known.ended):
            return
        size = sum(map(len, lines))
        continues = known and known.last == head.last - len(lines)
        if not continues or self._size + size > DELIVERY_BYTES:
            self._entries, self._size = [], 0
        if size <= DELIVERY_BYTES:
            self._entries += entries(head.last - len(lines) + 1, lines)
            self._size += size
        self.head = head
        self._wake()

    def has_news(self, after: int) -> bool:
        """Tells whether a delivery has shown events past the cursor, or the end."""
        return self.head is not None and (self.head.last, self.head.ended) > (after, False)

    def since(self, after: int) -> tuple[Head, list[Entry]] | None:
        """Returns the head and the entries past the cursor, or None if only the store has them all."""
        if self.head is None or after < self.head.first - 1:
            return None
        missed = self.head.last - after
        if not 0 <= missed <= len(self._entries):
            return None
        return self.head, self._entries[len(self._entries) - missed :]

    async def wait(self, heard: int, seconds: float | None = None) -> None:
        """Waits for the next ring or delivery, unless the bell has rung more than `heard` times."""
        if self.rings == heard and not self.closed:
            loop = asyncio.get_running_loop()
            waiter = loop.create_future()
            timer = None if seconds is None else loop.call_later(seconds, _resolve, waiter)
            self._waiters.append(waiter)
            try:
                await waiter
            finally:
                if timer:
                    timer.cancel()
                if waiter.cancelled() and waiter in self._waiters:
                    self._waiters.remove(waiter)
        elif self.rings == heard:
            raise StoreError("The store is closed.")

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            _resolve(waiter)


def _resolve(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


class Notifier:
    """Wakes the followers of a store. A back end tells it of every write that it makes or hears of.

    `topics` has what is waited on in this process: `s:NAME` for a stream, and `r:KEY` for a record.
    """

    def __init__(self, on_topic: Callable[[str], None]) -> None:
        self.topics: dict[str, Bell] = {}
        self._on_topic = on_topic
        self._timer: asyncio.TimerHandle | None = None

    def stream_changed(self, stream: str, page: Page | None = None) -> None:
        """Wakes the stream's followers. `page`, if known, is the new head and the events just before it."""
        bell = self.topics.get(f"s:{stream}")
        if bell is None:
            return
        if page is None or page.head.state in ("new", "deleted"):
            bell.ring()
        else:
            bell.deliver(page)

    def record_changed(self, key: str) -> None:
        """Wakes those who wait for the record to change."""
        self.topic_changed(f"r:{key}")

    def topic_changed(self, topic: str) -> None:
        """Wakes those who wait on the topic."""
        bell = self.topics.get(topic)
        if bell:
            bell.ring()

    def anything_changed(self) -> None:
        """Wakes everyone, as after a lost connection."""
        for bell in self.topics.values():
            bell.ring()

    def close(self) -> None:
        """Makes those who wait look once more, and then fail."""
        for bell in self.topics.values():
            bell.closed = True
        self.anything_changed()

    def _recheck_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(RECHECK, self._recheck)

    def _recheck(self) -> None:
        self.anything_changed()
        self._recheck_later()

    def _join(self, topic: str) -> Bell:
        if topic not in self.topics:
            self.topics[topic] = Bell()
            self._on_topic(topic)
        if self._timer is None:
            self._recheck_later()
        self.topics[topic].listeners += 1
        return self.topics[topic]

    def _leave(self, topic: str) -> None:
        self.topics[topic].listeners -= 1
        if not self.topics[topic].listeners:
            del self.topics[topic]
            self._on_topic(topic)
        if self._timer and not self.topics:
            self._timer.cancel()
            self._timer = None


@contextmanager
def listening(notifier: Notifier, topic: str) -> Iterator[Bell]:
    """Gives the topic's bell, which hears of changes until the block ends."""
    bell = notifier._join(topic)
    try:
        yield bell
    finally:
        notifier._leave(topic)
