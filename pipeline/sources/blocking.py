"""Makes an observable of a reader that blocks, such as one of a file or a database."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from itertools import chain
from queue import SimpleQueue
from threading import Thread

from reactivex import Observable, abc, defer, from_iterable

from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.bridge import Pace, observe

Batches = Generator[list[Frame], None, None]


def from_blocking(batches: Callable[[], Batches], *, endless: bool = False) -> Observable[Frame]:
    """Returns a cold observable of the frames that a call of `batches` yields.

    Under `iterate` and `drain` they are read off the event loop, at the consumer's pace. A plain
    `subscribe` reads them all then and there, unless they are `endless` and would block the loop for good.
    """

    def frames(scheduler: abc.SchedulerBase) -> Observable[Frame]:
        if endless or isinstance(scheduler, Pace):
            return observe(lambda: _off_the_loop(batches()), waits=True)
        return from_iterable(chain.from_iterable(batches()))

    return defer(frames)


async def _off_the_loop(batches: Batches) -> AsyncGenerator[list[Frame], None]:
    """Reads each batch on a thread, when it is asked for."""
    requests: SimpleQueue[Future[list[Frame] | None] | None] = SimpleQueue()

    def serve() -> None:
        for answer in iter(requests.get, None):
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(next(batches, None))
                except Exception as error:
                    answer.set_exception(error)
        batches.close()

    Thread(target=serve, daemon=True).start()  # a pool's thread would block exit on a quiet pipe
    try:
        while True:
            answer: Future[list[Frame] | None] = Future()
            requests.put(answer)
            batch = await asyncio.wrap_future(answer)
            if batch is None:
                return
            yield batch
    finally:
        requests.put(None)
