"""The store on a SQLite file."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial

from opencode_rx.errors import StoreError
from opencode_rx.events.codec import from_json
from opencode_rx.events.types import Event
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Append, Head, Page, Record
from opencode_rx.stores.sqlite import logs, records
from opencode_rx.stores.sqlite.connection import Lane

_POLL = 0.01  # SQLite cannot tell us of another process's write


class SQLite(Store):
    def __init__(self, path: str | os.PathLike[str], *, patience: float = 60.0, create: bool = True) -> None:
        super().__init__()
        self._reader = Lane("read", os.fspath(path), patience, create)
        self._writer = Lane("write", os.fspath(path), patience, create)
        self._poller: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        await self._reader.close()
        await super().close()
        await self._writer.close()

    def _watch(self, topic: str) -> None:
        if self._bells.topics and (self._poller is None or self._poller.done()):
            self._poller = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        latest = None
        while self._bells.topics:
            topics = None
            with suppress(StoreError):  # all wake, and meet the error themselves
                latest, topics = await self._reader.run(partial(logs.changes, latest))
            for topic in self._bells.topics if topics is None else topics:
                self._bells.ring(topic)
            await asyncio.sleep(_POLL)

    async def _append(self, append: Append) -> int:
        last = await self._writer.run(partial(logs.append, append, append.lines()))
        self._bells.ring(f"s:{append.stream}")
        return last

    async def _read(self, stream: str, after: int, limit: int) -> Page:
        return Page.parse(after, *await self._reader.run(partial(logs.read, stream, after, limit)))

    async def _streams(self, prefix: str) -> dict[str, Head]:
        return await self._reader.run(partial(logs.heads, prefix))

    async def _delete_stream(self, stream: str) -> None:
        await self._writer.run(partial(logs.delete, stream))

    async def _usage(self) -> AsyncIterator[list[Event]]:
        after = 0
        while rows := await self._reader.run(partial(logs.calls, after)):
            after = rows[-1][0]
            yield [from_json(line) for _, line in rows]

    async def _get(self, key: str) -> Record | None:
        return await self._reader.run(partial(records.get, key))

    async def _write(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        written = await self._writer.run(partial(records.write, key, data, version, ttl))
        self._bells.ring(f"r:{key}")
        return written

    async def _records(self, prefix: str) -> list[Record]:
        return await self._reader.run(partial(records.listed, prefix))

    async def _add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        return await self._writer.run(partial(records.add, account, entry, dict(amounts)))

    async def _totals(self, account: str) -> dict[str, int]:
        return await self._reader.run(partial(records.totals, account))
