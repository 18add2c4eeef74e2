"""One unbroken stretch of reading a source, from its bookmark until something fails."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from reactivex import Observable, abc

from opencode_rx.collector.recorder import Checkpoint, Recorder
from opencode_rx.collector.sources import Feed
from opencode_rx.events.types import Event
from opencode_rx.operators.redact import redact
from opencode_rx.operators.secrets import SHORTEST, is_ordinary
from opencode_rx.operators.standard import standard
from opencode_rx.protocol.frames import Frame
from opencode_rx.sinks.base import Sink
from opencode_rx.sinks.drain import drain

_CHECKPOINT_EVERY = 0.5  # seconds
_PROGRESS_EVERY = 2.0
_SETTLE_WITHIN = 20.0  # a turn that a restart cut off is given its ending after a few seconds of polling


class Shift:
    """Pipes a feed into a recorder, with a checkpoint every so often.

    The pipeline is never told that the feed has ended. If it were, it would close the open turns as
    failed, when all that has happened is that we can no longer see them.
    """

    def __init__(self, feed: Feed, recorder: Recorder, tell: Callable[[str], None], *, once: bool) -> None:
        self._feed = feed
        self._recorder = recorder
        self._tell = tell
        self._once = once
        self._error: Exception | None = None  # of the feed
        self._downstream: abc.ObserverBase[Any]

    async def work(self, also: Sink | None, origin: str | None, *, redacting: bool) -> None:
        """Runs until the feed or the store fails or, with `once`, until the log has caught up.

        If `also` fails, the log goes on without it. With no log, there is then nothing left to do.
        """
        events: Observable[Event] = self._frames(origin).pipe(standard())
        if redacting:
            secrets = (secret for secret in self._feed.secrets if len(secret.strip()) >= SHORTEST)
            events = events.pipe(redact(secret for secret in secrets if not is_ordinary(secret)))

        def subscribe(observer: abc.ObserverBase[Any], scheduler: Any) -> abc.DisposableBase:
            self._downstream = observer
            return events.subscribe(observer, scheduler=scheduler)

        keeper = asyncio.create_task(self._keep_up())  # it starts once `drain` has subscribed
        keeper.add_done_callback(lambda _: self._downstream.on_completed())
        sinks: list[Sink] = [_Vital(self._recorder, keeper.cancel)]
        if also:
            sinks.append(also if self._recorder.stores else _Vital(also, keeper.cancel))
        try:
            await drain(Observable(subscribe), *sinks)
        finally:
            keeper.cancel()
            await asyncio.wait([keeper])
        if not keeper.cancelled():
            keeper.result()

    def _frames(self, origin: str | None) -> Observable[Frame]:
        def subscribe(observer: abc.ObserverBase[Frame], scheduler: Any) -> abc.DisposableBase:
            def rename(frame: Frame) -> None:
                frame.origin = origin or frame.origin
                observer.on_next(frame)

            on_next = rename if origin else observer.on_next
            return self._feed.frames.subscribe(on_next, self._fail, scheduler=scheduler)

        return Observable(subscribe)

    def _fail(self, error: Exception) -> None:
        self._error = error

    async def _keep_up(self) -> None:
        clock = asyncio.get_running_loop().time
        while not await self._checkpoint() and self._feed.progress():
            await asyncio.sleep(0.02)
        self._tell(f"{'Reading' if self._once else 'Watching'} {self._feed.description}")

        told = clock()
        while progress := self._feed.progress():
            if clock() - told >= _PROGRESS_EVERY:
                self._tell(f"Read {progress[0]:,} of {progress[1]:,} sessions of {self._feed.description}")
                told = clock()
            await self._checkpoint()
            await asyncio.sleep(0.05)

        deadline = clock() + _SETTLE_WITHIN
        while True:
            await self._checkpoint()
            if self._once and (clock() > deadline or not await self._feed.will_end(self._recorder.at_work)):
                return
            await asyncio.sleep(_CHECKPOINT_EVERY)

    async def _checkpoint(self) -> bool:
        """Waits until the events so far and the position are stored, and tells whether there is one."""
        if self._error:
            raise self._error
        checkpoint = Checkpoint(self._feed.position())
        self._downstream.on_next(checkpoint)
        await checkpoint.passed.wait()
        if self._recorder.error:
            raise self._recorder.error
        self._feed.check()
        return checkpoint.position is not None


class _Vital:
    """A sink that the shift cannot do without: `stop` is called once `drain` has stopped feeding it."""

    def __init__(self, sink: Sink, stop: Callable[[], object]) -> None:
        self.__name__ = getattr(sink, "__name__", type(sink).__name__)  # for the message of a `SinkError`
        self._sink = sink
        self._stop = stop

    async def write(self, events: Sequence[Event]) -> None:
        await self._sink.write(events)

    async def close(self) -> None:
        self._stop()
        await self._sink.close()
