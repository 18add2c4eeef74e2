"""Fewer and longer deltas, for a consumer that pays for each event."""

import asyncio
from collections.abc import Callable
from threading import RLock
from typing import Any, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, SerialDisposable
from reactivex.scheduler import TimeoutScheduler
from reactivex.scheduler.eventloop import AsyncIOScheduler

from opencode_rx.events.deltas import merged
from opencode_rx.events.types import Delta

T = TypeVar("T")
_LIMIT = 10_000  # deltas that may wait


def merge_deltas(
    seconds: float = 0.05, scheduler: abc.SchedulerBase | None = None
) -> Callable[[Observable[T]], Observable[T]]:
    """Joins adjacent deltas of one part. None waits longer than `seconds`, and the order is kept."""

    def apply(source: Observable[T]) -> Observable[T]:
        def subscribe(observer: abc.ObserverBase[T], inherited: Any = None) -> abc.DisposableBase:
            clock = scheduler or inherited or _default_scheduler()
            waiting: list[T] = []
            timer, lock = SerialDisposable(), RLock()

            def flush(*_: Any) -> None:
                with lock:
                    deltas, waiting[:] = merged(waiting), []
                    for delta in deltas:
                        observer.on_next(delta)

            def on_next(item: T) -> None:
                with lock:
                    waiting.append(item)
                    if not isinstance(item, Delta) or len(waiting) > _LIMIT:
                        flush()
                    elif len(waiting) == 1:
                        timer.disposable = clock.schedule_relative(seconds, flush)

            def end(error: Exception | None = None) -> None:
                flush()
                if error:
                    observer.on_error(error)
                else:
                    observer.on_completed()

            return CompositeDisposable(source.subscribe(on_next, end, end, scheduler=inherited), timer)

        return Observable(subscribe)

    return apply


def _default_scheduler() -> abc.SchedulerBase:
    """Returns a scheduler on the running event loop, or one on threads if there is no loop."""
    try:
        return AsyncIOScheduler(asyncio.get_running_loop())
    except RuntimeError:
        return TimeoutScheduler.singleton()
