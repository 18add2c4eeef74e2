"""`drain`: one subscription feeds many sinks, each from a buffer of its own."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from reactivex import Observable

from opencode_rx.errors import OptionError, SinkError
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.bridge import BUFFER_LIMIT, Buffer, Pace, require_observable
from opencode_rx.rx.shutdown import Lasting, before_sigterm
from opencode_rx.sinks.base import Callback, Sink, Wary

T = TypeVar("T")

_log = logging.getLogger("opencode_rx")


async def drain(
    source: Observable[T],
    *sinks: Sink[T] | Callable[[T], object],
    limit: int = BUFFER_LIMIT,
    grace: float = 10.0,
) -> None:
    """Writes every event to every sink, until the source ends or no sink is left, and closes the sinks.

    A sink that fails, or falls `limit` events behind a live source, is stopped while the others go on, and
    `SinkError` reports it at the end. On cancellation, exit or SIGTERM, the sinks have `grace` seconds to
    write what they hold.

    Example:
        await oc.drain(run.events, sinks.Console(), sinks.JsonLines("events.jsonl"), print)
    """
    require_observable(source)
    if not sinks:
        raise OptionError("drain needs at least one sink.")
    outlets = [_Outlet(sink, limit, alone=len(sinks) == 1) for sink in sinks]
    buffers = [outlet.buffer for outlet in outlets]
    tasks = [outlet.start() for outlet in outlets]
    errors: list[BaseException] = []

    def put(event: T) -> None:
        for buffer in buffers:
            buffer.put(event)

    def close() -> None:
        for buffer in buffers:
            buffer.close()

    def cut_short(cause: BaseException) -> None:
        errors.append(cause)
        for outlet in outlets:
            if isinstance(outlet.sink, Wary) and not outlet.buffer.closed:
                outlet.sink.cut_short(cause)
        close()

    with before_sigterm():
        try:
            on_next = put if len(buffers) > 1 else buffers[0].put
            with source.subscribe(on_next, cut_short, close, scheduler=Pace(*buffers)):
                await asyncio.wait(tasks)
        except BaseException as error:
            cut_short(error)
            await _flush(tasks, grace)
            _report(outlets)
            raise
    if errors:
        _report(outlets)
        raise errors[0]
    failures = [(outlet.given, outlet.error) for outlet in outlets if outlet.error]
    if failures:
        raise SinkError([*failures]) from failures[0][1]


def _as_sink(sink: Sink[Any] | Callable[[Any], object]) -> Sink[Any]:
    if isinstance(sink, type) or not (isinstance(sink, Sink) or callable(sink)):
        raise OptionError(f"A sink is a function, or an object with async write and close; got {sink!r}.")
    return sink if isinstance(sink, Sink) else Callback(sink)


class _Outlet:
    """One sink, its buffer, and the task that moves events from the one to the other."""

    def __init__(self, sink: Sink[Any] | Callable[[Any], object], limit: int, *, alone: bool) -> None:
        self.given, self.sink = sink, _as_sink(sink)
        self.buffer: Buffer[Any] = Buffer(limit, self._abandon)
        self.error: BaseException | None = None
        self._alone = alone
        self._reported = False

    def start(self) -> Lasting[None]:
        self._task = Lasting(self._run())
        return self._task

    def _abandon(self, overflow: Exception) -> None:
        """Stops a sink that has fallen too far behind.

        It is cancelled rather than left to finish, because its write may never return, and because a log
        that lacks events must not be marked as ended.
        """
        self.error = overflow
        self.report()
        self._task.cancel()

    async def _run(self) -> None:
        for step in (self._feed, self.sink.close):
            try:
                await step()
            except asyncio.CancelledError:
                self.error = self.error or TimeoutError("it was stopped before it had written everything")
            except Exception as error:
                self.error = self.error or error
            self.buffer.close()
        if not (self._alone or isinstance(self.error, BrokenPipeError)):
            self.report()  # now, because the other sinks may go on for days

    async def _feed(self) -> None:
        while events := await self.buffer.take():
            if isinstance(events[0], Frame) and not isinstance(self.sink, Callback):
                raise OptionError("The source gives frames. Pipe it through `op.standard()` to get events.")
            await self.sink.write(events)

    def report(self) -> None:
        """Logs the sink's failure, once."""
        if self.error and not self._reported:
            self._reported = True
            _log.error("%s", SinkError([(self.given, self.error)]))


def _report(outlets: list[_Outlet]) -> None:
    for outlet in outlets:
        outlet.report()


async def _flush(tasks: list[Lasting[Any]], grace: float) -> None:
    """Gives the sinks `grace` seconds to finish writing, and then one more second to close."""
    try:
        await asyncio.wait(tasks, timeout=grace)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)
        for task in tasks:
            task.cancel()
