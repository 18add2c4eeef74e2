"""Workers that share a stream: a Redis consumer group."""

from collections.abc import AsyncGenerator

from opencode_rx.errors import CursorError, OptionError
from opencode_rx.events.codec import from_json
from opencode_rx.storage.base import RECHECK
from opencode_rx.storage.notify import Bells
from opencode_rx.storage.types import Entry
from opencode_rx.stores.redis import scripts
from opencode_rx.stores.redis.connection import Link
from opencode_rx.stores.redis.keys import Keys

_PENDING = 0.25  # nothing announces an acknowledgement, or a worker's death


class Group:
    """Each entry goes to one worker, and again to any of them if it is not acknowledged in time."""

    def __init__(self, link: Link, keys: Keys, bells: Bells, stream: str, name: str) -> None:
        self._link, self._bells, self._stream, self._name = link, bells, stream, name
        self._keys = keys.stream(stream)

    async def consume(
        self, worker: str, *, reclaim: float = 30.0, prefetch: int = 1, skip_lost: bool = False
    ) -> AsyncGenerator[Entry, None]:
        """This worker's share, until the stream has ended and every entry is acknowledged.

        It takes `prefetch` entries at a time, and those that another has held for `reclaim` seconds. If
        retention took entries that the group had not finished, it raises `CursorError`, unless `skip_lost`.
        """
        if reclaim <= 0 or prefetch < 1:
            raise OptionError("`reclaim` and `prefetch` must be positive.")
        arguments = self._name.encode(), worker.encode(), round(reclaim * 1000), prefetch, "1" * skip_lost
        with self._bells.listen(f"s:{self._stream}") as bell:
            while True:
                heard = bell.rings
                state, taken = await self._link.run(scripts.TAKE, self._keys, *arguments)
                if state == b"lost":
                    raise CursorError(
                        f"Retention dropped events of {self._stream!r} before the group {self._name!r} "
                        "had finished them. To go on without them, pass skip_lost=True."
                    )
                if state in (b"ended", b"deleted"):
                    return
                for number, (_, line) in taken:
                    yield Entry(int(number.partition(b"-")[0]), from_json(line))
                if not taken:
                    await bell.wait(heard, _PENDING if state == b"pending" else min(reclaim, RECHECK))

    async def ack(self, entry: Entry) -> None:
        await self._link.run(scripts.ACK, self._keys, self._name.encode(), f"{entry.seq}-0")
