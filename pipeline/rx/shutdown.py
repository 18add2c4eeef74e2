"""Gives writes that are under way the time to finish before the process ends."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_guarded: set[asyncio.Task[Any]] = set()
_terminating = threading.Event()


class Lasting(asyncio.Task[T]):
    """A task that `asyncio.run` waits for at its end. It would cancel an ordinary one in mid-write."""

    def cancel(self, msg: Any = None) -> bool:
        # Only `asyncio.run` cancels tasks while the loop is not running, so that is how we recognize it.
        return self.get_loop().is_running() and super().cancel(msg)


async def together(writes: Iterable[Coroutine[Any, Any, object]]) -> None:
    """Runs the writes concurrently. If any fail, the first error is raised once all have finished."""
    for outcome in await asyncio.gather(*map(Lasting, writes), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


@contextmanager
def before_sigterm() -> Iterator[None]:
    """Lets this block clean up before a SIGTERM ends the process.

    The signal cancels every task that is inside such a block, and takes effect once all have left theirs.
    An application that handles SIGTERM itself is left alone.
    """
    task = asyncio.current_task()
    if task is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)
    _guarded.add(task)
    try:
        yield
    finally:
        _guarded.discard(task)
        if not _guarded and signal.getsignal(signal.SIGTERM) is _terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not _guarded and _terminating.is_set():
            signal.raise_signal(signal.SIGTERM)


def _terminate(*_: object) -> None:
    _terminating.set()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one kills at once
    for task in _guarded:
        task.get_loop().call_soon_threadsafe(task.cancel)
