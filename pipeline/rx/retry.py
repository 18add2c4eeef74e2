"""Trying again after a failure. Every retry loop in the library gets its pauses here."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def backoff(first: float, longest: float) -> Iterator[float]:
    """Yields pauses, in seconds, that double from `first` up to `longest`, without end.

    Each is shortened at random by up to half, so that clients which failed together do not return together.
    """
    pause = first
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    *,
    when: Callable[[Exception], bool],
    pauses: Iterable[float],
    within: float = math.inf,
) -> T:
    """Calls `attempt` until it succeeds, and returns what it returns.

    Its error is raised as it is if `when(error)` is false, if `pauses` has run out, or if the next attempt
    would begin more than `within` seconds after the first. An attempt that is under way is never cut short.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + within
    for pause in pauses:
        try:
            return await attempt()
        except Exception as error:
            if not when(error) or clock() + pause > deadline:
                raise
        await asyncio.sleep(pause)
    return await attempt()
