"""One Pub/Sub connection wakes all of a process's followers. It carries no events, so it can lose none."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from redis.exceptions import NoPermissionError

from opencode_rx.storage.notify import Bells
from opencode_rx.stores.redis.connection import BACKOFF, FAULTS, Link
from opencode_rx.stores.redis.keys import Keys


class Listener:
    def __init__(self, link: Link, keys: Keys, bells: Bells) -> None:
        self._link, self._keys, self._bells = link, keys, bells
        self._topics: dict[str, str] = {}  # by channel, as subscribed
        self._stale: set[str] = set()  # topics whose subscription may have to change
        self._changed = asyncio.Event()
        self._failures = 0
        self._task: asyncio.Task[None] | None = None

    def reconsider(self, topic: str) -> None:
        self._stale.add(topic)
        self._changed.set()
        if self._task is None and self._bells.topics and not self._link.batches.closed:
            self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        while self._task and not self._task.done():  # a task group that is failing absorbs a cancellation
            self._task.cancel()
            await asyncio.wait([self._task], timeout=0.1)

    async def _run(self) -> None:
        while True:
            try:
                await self._listen()
            except* NoPermissionError:
                logging.getLogger("opencode_rx").warning(
                    "This Redis user may not subscribe, so followers lag."
                )
                await asyncio.sleep(60)
            except* FAULTS:
                self._bells.ring_all()  # so that followers meet the fault, and their patience starts
            self._failures += 1
            await asyncio.sleep(BACKOFF.compute(min(self._failures, 10)))

    async def _listen(self) -> None:
        self._topics, self._stale = {}, set(self._bells.topics)
        async with self._link.client.pubsub() as pubsub, asyncio.TaskGroup() as tasks:
            await _cancellable(pubsub.subscribe(self._keys.channel("")))  # connects, before two tasks use it
            tasks.create_task(self._subscribe(pubsub))
            while True:
                if message := await _cancellable(pubsub.get_message(timeout=None)):
                    # A confirmation rings too: it covers whatever happened before the subscription.
                    channel = message["channel"]
                    if topic := self._topics.get(channel.decode() if isinstance(channel, bytes) else channel):
                        self._bells.ring(topic)
                    self._failures = 0

    async def _subscribe(self, pubsub: Any) -> None:
        while True:
            self._changed.clear()
            stale, self._stale = {self._keys.channel(topic): topic for topic in self._stale}, set()
            wanted = {channel: topic for channel, topic in stale.items() if topic in self._bells.topics}
            unwanted = [channel for channel in stale.keys() - wanted if self._topics.pop(channel, None)]
            new = wanted.keys() - self._topics
            self._topics.update(wanted)
            if new:
                await _cancellable(pubsub.subscribe(*new))
            if unwanted:
                await _cancellable(pubsub.unsubscribe(*unwanted))
            await self._changed.wait()


async def _cancellable(command: Awaitable[Any]) -> Any:
    """redis-py sends under `asyncio.wait_for`, which can swallow a cancellation on Python 3.11."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        return await command
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError
