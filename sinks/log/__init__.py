"""The sink that appends events to a store's log, for other processes to follow.

It stores each fact once. `facts` names them, `reconcile` decides what a stream lacks, and `writer`
appends that atomically. `guesses` and `unmarked` deal with turns that were cut short, and with old streams.
"""

from asyncio import CancelledError
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from opencode_rx import stores
from opencode_rx.events.deltas import merged
from opencode_rx.events.types import Event
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.shutdown import together
from opencode_rx.sinks.log.writer import Writer
from opencode_rx.storage.base import Store

_WRITERS = 20_000  # streams whose open turns are remembered


def _by_session(event: Event) -> str:
    scope = event.scope
    return scope.root_session_id or scope.session_id or "warnings"


class Log:
    """Appends events to a store's log, leaving out those that the stream already holds.

    Any number of writers may give a stream the same sessions, at once or one after another, live or from
    history: it ends up with each fact once.

    `stream` is a name, or a function from an event to a name. By default each root session has a stream.
    Adjacent deltas that arrive together are stored as one, unless `merge` is off. With `end`, the streams
    are ended when the source completes. `keep` and `ttl` are the retention of `Store.append`.

    Example:
        await oc.drain(server.frames.pipe(op.standard(), op.redact()), sinks.Log(store))
    """

    def __init__(
        self,
        store: Store,
        stream: str | Callable[[Event], str] = _by_session,
        *,
        merge: bool = True,
        end: bool = False,
        keep: int | None = None,
        ttl: float | None = None,
    ) -> None:
        self._store = store
        self._stream = stream
        self._merge = merge
        self._end = end
        self._keep = keep
        self._ttl = ttl
        self._writers: Recent[str, Writer] = Recent(_WRITERS)
        self._to_end = {stream} if end and isinstance(stream, str) else set()
        self._failed = False
        self._cut_by: BaseException | None = None

    async def write(self, events: Sequence[Event]) -> None:
        """Appends each of `events` to its stream, unless the stream has it."""
        try:
            await self._write(self._by_stream(events))
        except BaseException:
            self._failed = True
            raise

    def cut_short(self, cause: BaseException) -> None:
        """Notes that the source did not complete, so that no stream which lacks events is ended.

        Cancelling is how an endless source is stopped, and that cuts short only a turn that is open.
        """
        self._cut_by = cause

    async def close(self) -> None:
        """Ends the streams, if `end` was given and they are whole."""
        if self._failed:
            return
        for stream, writer in self._writers.items():
            await writer.flush()
            if self._cut_by and writer.in_turn:
                self._to_end.discard(stream)
        if self._cut_by and not isinstance(self._cut_by, CancelledError):
            return
        await together(
            self._store.append(stream, [], end=True, keep=self._keep, ttl=self._ttl)
            for stream in self._to_end
        )

    def _by_stream(self, events: Sequence[Event]) -> Mapping[str, Sequence[Event]]:
        name = self._stream
        if isinstance(name, str):
            return {name: events}
        streams = defaultdict(list)
        for event in events:
            streams[name(event)].append(event)
        return streams

    async def _write(self, streams: Mapping[str, Sequence[Event]]) -> None:
        """Prepares the new streams before it writes to any, so that all the appends can share a commit."""
        if self._end:
            self._to_end.update(streams)
        writers = list(map(self._writer, streams))
        await together(writer.prepare() for writer in writers if not writer.is_ready)
        batches = map(merged, streams.values()) if self._merge else streams.values()
        await together(map(Writer.write, writers, batches))

    def _writer(self, stream: str) -> Writer:
        writer = self._writers.get(stream) or Writer(self._store, stream, keep=self._keep, ttl=self._ttl)
        return self._writers.put(stream, writer)


class Redis(Log):
    """A `Log` that opens the Redis at `url`, and closes it when the sink closes."""

    def __init__(
        self,
        url: str,
        stream: str | Callable[[Event], str] = _by_session,
        *,
        merge: bool = True,
        end: bool = False,
        keep: int | None = None,
        ttl: float | None = None,
    ) -> None:
        super().__init__(stores.open(url), stream, merge=merge, end=end, keep=keep, ttl=ttl)

    async def close(self) -> None:
        """Closes the log, and then its store."""
        try:
            await super().close()
        finally:
            await self._store.close()
