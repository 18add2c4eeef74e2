"""Runs two things at once until one of them ends."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def race(work: Awaitable[T], rival: Coroutine[Any, Any, object]) -> T | None:
    """Returns what `work` returns, or None if `rival` ends first. The loser is cancelled."""
    ours, theirs = asyncio.ensure_future(work), asyncio.create_task(rival)
    try:
        await asyncio.wait([ours, theirs], return_when=asyncio.FIRST_COMPLETED)
    finally:
        ours.cancel()
        theirs.cancel()
        await asyncio.gather(ours, theirs, return_exceptions=True)
    if not ours.cancelled():
        return ours.result()
    theirs.result()
    return None
