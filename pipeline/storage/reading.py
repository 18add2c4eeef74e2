"""Reading and following a stream, a page at a time."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from opencode_rx.errors import CursorError
from opencode_rx.rx.shared import Shared
from opencode_rx.storage.backend import Backend
from opencode_rx.storage.entries import entries
from opencode_rx.storage.notify import Bell, listening
from opencode_rx.storage.types import PAGE, Entry, Head

Parsed = tuple[Head, list[Entry]]

_PARSED_AT_ONCE = 100


class LogReader:
    """Reads the logs of one back end. Followers that want the same page share one read."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._shared: Shared[Parsed] = Shared()

    async def read(self, stream: str, after: int | None) -> AsyncGenerator[list[Entry], None]:
        """Yields the entries past the cursor, up to the end that the first page showed."""
        head, page = await self._page(stream, after, PAGE)
        if page:
            yield page
            async with aclosing(self._between(stream, page[-1].seq, head.last)) as pages:
                async for page in pages:
                    yield page

    async def follow(self, stream: str, after: int | None) -> AsyncGenerator[list[Entry], None]:
        """Yields the entries past the cursor, and waits for more, until the stream ends."""
        with listening(self._backend.notifier, f"s:{stream}") as bell:
            delivered = None
            while True:
                heard = bell.rings
                head, page = delivered or await self._shared_page(stream, after, bell)
                # From here on the cursor is exact: an event that retention takes first is an error.
                after = page[-1].seq if page else head.last
                if page:
                    yield page
                delivered = None
                if after < head.last and bell.listeners == 1:
                    async with aclosing(self._between(stream, after, head.last)) as pages:
                        async for page in pages:
                            yield page
                    after = head.last
                if after < head.last:
                    continue
                if head.ended:
                    return
                if not bell.has_news(after):
                    await bell.wait(heard)
                if bell.rings == heard:
                    delivered = bell.since(after)

    async def _shared_page(self, stream: str, after: int | None, bell: Bell) -> Parsed:
        if bell.listeners == 1:
            return await self._page(stream, after, PAGE)
        # A read that began before the latest ring may not show what the ring was for.
        return await self._shared.run((stream, after, bell.rings), partial(self._page, stream, after, PAGE))

    async def _between(self, stream: str, after: int, last: int) -> AsyncGenerator[list[Entry], None]:
        """Yields the entries past `after`, up to `last`. The store reads ahead while we parse."""

        def fetch() -> "asyncio.Task[tuple[Head, int, Sequence[bytes]]] | None":
            if after == last:
                return None
            return asyncio.create_task(self._lines(stream, after, min(PAGE, last - after)))

        fetching = fetch()
        try:
            while fetching:
                _, first, lines = await fetching
                after += len(lines)
                fetching = fetch()
                page = []
                for start in range(0, len(lines), _PARSED_AT_ONCE):
                    await asyncio.sleep(0)  # the request needs a few turns of the loop to go out
                    page += entries(first + start, lines[start : start + _PARSED_AT_ONCE])
                yield page
        finally:
            if fetching and not fetching.cancel() and not fetching.cancelled():
                fetching.exception()  # nobody wants that page, so its error is not worth a log line

    async def _page(self, stream: str, after: int | None, limit: int) -> Parsed:
        head, first, lines = await self._lines(stream, after, limit)
        return head, entries(first, lines)

    async def _lines(self, stream: str, after: int | None, limit: int) -> tuple[Head, int, Sequence[bytes]]:
        """Returns the head, the number of the first event past the cursor, and the JSON from there on."""
        head, lines = await self._backend.read(stream, after or 0, limit)
        if after is None:
            after = head.first - 1
        if after > head.last:
            raise CursorError(f"The stream {stream!r} ends at {head.last}, before the cursor {after}.")
        if after < head.first - 1:
            raise CursorError(
                f"Events {after + 1} to {head.first - 1} of the stream {stream!r} were dropped by retention "
                f"or deletion. To go on without them, read after {head.first - 1}."
            )
        return head, after + 1, lines
