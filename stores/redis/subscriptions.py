"""One Pub/Sub connection wakes all of a process's followers.

A message about a stream has its new head and, if they are few, the new events. A follower that has missed a
message sees the gap in the numbers and reads the log, so nothing is lost with the connection.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable
from functools import partial
from typing import Any, cast

from redis.exceptions import NoPermissionError

from opencode_rx.storage.notify import Notifier
from opencode_rx.storage.types import Head, Page
from opencode_rx.stores.redis.connection import FAULTS, Link, pauses
from opencode_rx.stores.redis.keys import Keys


class Subscriptions:
    """Subscribes to the topics that the notifier has, and tells it what it hears."""

    def __init__(self, link: Link, keys: Keys, notifier: Notifier) -> None:
        self._link, self._keys, self._notifier = link, keys, notifier
        self._topics: dict[str, str] = {}  # by channel, as subscribed
        self._stale: set[str] = set()  # topics whose subscription may have to change
        self._changed = asyncio.Event()
        self._pauses = pauses()
        self._moved = False
        self._task: asyncio.Task[None] | None = None
        link.on_failover = self._move

    def reconsider(self, topic: str) -> None:
        """Subscribes to the topic or unsubscribes from it, soon, as the notifier now needs."""
        self._stale.add(topic)
        self._changed.set()
        if self._task is None and self._notifier.topics and not self._link.batches.closed:
            self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        while self._task and not self._task.done():  # a task group that is failing absorbs a cancellation
            self._task.cancel()
            await asyncio.wait([self._task], timeout=0.1)

    def _move(self) -> None:
        self._moved = True
        self._changed.set()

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
                self._notifier.anything_changed()  # followers meet the fault, and their patience starts
            await asyncio.sleep(next(self._pauses))

    async def _listen(self) -> None:
        self._topics, self._stale, self._moved = {}, set(self._notifier.topics), False
        pubsub: Any = self._link.client.pubsub(push_handler_func=_as_it_is)
        async with pubsub, asyncio.TaskGroup() as tasks:
            await _cancellable(pubsub.subscribe(self._keys.channel("")))  # connects, before two tasks use it
            tasks.create_task(self._subscribe(pubsub))
            self._pauses = pauses()
            # `get_message` is slow, and would decode if a user's client does.
            read = partial(pubsub.connection.read_response, True, math.inf, push_request=True)
            while True:
                message = await read()
                if not message:
                    continue
                if message[0] != b"message":
                    await pubsub.handle_message(message)
                self._hear(message)

    def _hear(self, message: list[Any]) -> None:
        topic = self._topics.get(message[1].decode()) if len(message) == 3 else None
        if topic is None:
            return
        kind, _, data = message
        if kind != b"message" or not data:
            # A confirmation rings too: it covers whatever happened before the subscription.
            self._notifier.topic_changed(topic)
            return
        head, *lines = data.split(b"\x1e")
        first, last, state = head.decode().split()
        self._notifier.stream_changed(topic[2:], Page(Head(int(first), int(last), cast(Any, state)), lines))

    async def _subscribe(self, pubsub: Any) -> None:
        while True:
            self._changed.clear()
            if self._moved:
                raise ConnectionError("Another node has become the primary.")
            stale, self._stale = {self._keys.channel(topic): topic for topic in self._stale}, set()
            wanted = {channel: topic for channel, topic in stale.items() if topic in self._notifier.topics}
            unwanted = [channel for channel in stale.keys() - wanted if self._topics.pop(channel, None)]
            new = wanted.keys() - self._topics
            self._topics.update(wanted)
            if new:
                await _cancellable(pubsub.subscribe(*new))
            if unwanted:
                await _cancellable(pubsub.unsubscribe(*unwanted))
            await self._changed.wait()


async def _as_it_is(message: Any) -> Any:
    """Takes the place of redis-py's handler of pushes, which would write the events to its debug log."""
    return message


async def _cancellable(command: Awaitable[Any]) -> Any:
    """Awaits a command, and makes sure that a cancellation gets through.

    redis-py sends under `asyncio.wait_for`, which can swallow one on Python 3.11.
    """
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        return await command
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError
