"""Workers that share a stream: a Redis consumer group."""

from collections.abc import AsyncGenerator

from opencode_rx.errors import CursorError, OptionError
from opencode_rx.storage.entries import stored_event
from opencode_rx.storage.notify import Notifier, listening
from opencode_rx.storage.types import Entry
from opencode_rx.stores.redis.connection import Link
from opencode_rx.stores.redis.keys import Keys
from opencode_rx.stores.redis.scripts import logs

_PENDING = 0.25  # seconds between looks, since nothing announces an acknowledgement, or a worker's death


class Group:
    """Shares a stream among workers. An entry goes to one, and again if it is not acknowledged in time."""

    def __init__(self, link: Link, keys: Keys, notifier: Notifier, stream: str, name: str) -> None:
        self._link, self._notifier, self._stream, self._name = link, notifier, stream, name
        self._keys = keys.stream(stream)

    async def consume(
        self, worker: str, *, reclaim: float = 30.0, prefetch: int = 1, skip_lost: bool = False
    ) -> AsyncGenerator[Entry, None]:
        """Yields this worker's share, until the stream has ended and every entry is acknowledged.

        It takes `prefetch` entries at a time, and those that another has held for `reclaim` seconds. If
        retention took entries that the group had not finished, it raises `CursorError`, unless `skip_lost`.
        """
        if reclaim <= 0 or prefetch < 1:
            raise OptionError("`reclaim` and `prefetch` must be positive.")
        arguments = self._name, worker, round(reclaim * 1000), prefetch, skip_lost
        with listening(self._notifier, f"s:{self._stream}") as bell:
            while True:
                heard, head = bell.rings, bell.head
                state, taken = await self._link.run(logs.TAKE, self._keys, *arguments)
                if state == b"lost":
                    raise CursorError(
                        f"Retention dropped events of {self._stream!r} before the group {self._name!r} "
                        "had finished them. To go on without them, pass skip_lost=True."
                    )
                if state in (b"ended", b"deleted"):
                    return
                for number, (_, line) in taken:
                    yield Entry(int(number.partition(b"-")[0]), stored_event(line))
                if not taken and bell.head is head:
                    await bell.wait(heard, _PENDING if state == b"pending" else reclaim)

    async def ack(self, entry: Entry) -> None:
        """Says that the entry has been handled, so that no worker gets it again."""
        await self._link.run(logs.ACK, self._keys, self._name, f"{entry.seq}-0")
