"""Collectors in the background of a test."""

import asyncio
from contextlib import asynccontextmanager

import opencode_rx as oc
from tests.guarantees.support import until


@asynccontextmanager
async def collecting(store, *urls, **options):
    """Gives the list of what a collector reports, once it has reported something. Leaving kills it."""
    news = []
    task = asyncio.create_task(oc.collect(store, *urls, on_news=news.append, **options))
    try:
        await until(lambda: news or task.done())
        yield news
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
