"""Events into a store's log, for other processes to follow."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opencode_rx import stores
from opencode_rx.events.deltas import merged
from opencode_rx.events.types import Event
from opencode_rx.rx.shutdown import together
from opencode_rx.storage.base import PAGE, Store


def _session(event: Event) -> str:
    return event.root_session_id or event.session_id or "warnings"


class Log:
    """Appends to `stream`: a name, or a function from event to name. The default is one a root session.

    Adjacent deltas that arrive in one write are stored as one, unless `merge` is off. With `end`, closing
    the sink ends its streams. `keep` and `ttl` are the retention of `Store.append`.
    """

    def __init__(
        self,
        store: Store,
        stream: str | Callable[[Event], str] = _session,
        *,
        merge: bool = True,
        end: bool = False,
        keep: int | None = None,
        ttl: float | None = None,
    ) -> None:
        self._store, self._stream, self._merge, self._end = store, stream, merge, end
        self._append = partial(store.append, keep=keep, ttl=ttl)
        self._to_end = {stream} if end and isinstance(stream, str) else set()

    async def write(self, events: Sequence[Event]) -> None:
        try:
            if isinstance(self._stream, str):
                await self._write(self._stream, events)
            else:
                await self._route(self._stream, events)
        except BaseException:
            self._to_end, self._end = set(), False  # followers must not take this for a finished log
            raise

    async def _route(self, name: Callable[[Event], str], events: Sequence[Event]) -> None:
        streams = defaultdict(list)
        for event in events:
            streams[name(event)].append(event)
        if self._end:
            self._to_end.update(streams)
        await together(map(self._write, streams, streams.values()))

    async def _write(self, stream: str, events: Sequence[Event]) -> None:
        if self._merge:
            events = merged(events)
        for start in range(0, len(events), PAGE):
            await self._append(stream, events[start : start + PAGE])

    async def close(self) -> None:
        await together(self._append(stream, [], end=True) for stream in self._to_end)


class Redis(Log):
    """`Log` on a store of its own."""

    def __init__(self, url: str, stream: str | Callable[[Event], str] = _session, **options: Any) -> None:
        super().__init__(stores.open(url), stream, **options)

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            await self._store.close()
