"""What the SQLite and Redis back ends share: opening a store of format 1, and upgrading it.

An upgrade shuts the old release out, so a reader never makes one. A store stays as it is until the first
write to a log, and until then each reader builds the index in memory.
"""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeVar

from opencode_rx.storage.backend import Backend
from opencode_rx.storage.format1 import Format1Data, IndexBuilder
from opencode_rx.storage.index.table import IndexTable, IndexWork

T = TypeVar("T")


class Format1Store(Format1Data, Protocol):
    """A store of format 1 that can be upgraded."""

    async def begin_upgrade(self) -> None:
        """Makes room for the index. The store is still of format 1 after this."""

    async def finish_upgrade(self) -> None:
        """Marks the store as format 2, and drops the calls that `calls` has yielded."""


class UpgradingBackend(Backend):
    """A back end that may find format 1. Call `_writable` before a write that touches a log."""

    _old: Format1Store

    def __init__(self, empty_table: Callable[[], IndexTable]) -> None:
        super().__init__()
        self._empty_table = empty_table
        self._current = False  # whether the store is known to have the present format
        self._lock = asyncio.Lock()
        self._stand_in: tuple[IndexBuilder, IndexTable] | None = None

    @abstractmethod
    async def _is_format_1(self) -> bool:
        """Looks at the store's format, and refuses one that is newer than this release."""

    @abstractmethod
    async def _read_index(self, work: IndexWork[T]) -> T: ...

    @abstractmethod
    async def _write_index(self, work: IndexWork[T]) -> T: ...

    async def open(self) -> None:
        await self._is_current()

    async def upgrade(self) -> None:
        async with self._lock:
            await self._is_format_1()
            await self._upgrade()

    async def read_index(self, work: IndexWork[T]) -> T:
        if await self._is_current():
            return await self._read_index(work)
        async with self._lock:
            if self._stand_in is None:
                table = self._empty_table()
                self._stand_in = IndexBuilder(self, self._old, lambda change: change(table)), table
            builder, table = self._stand_in
            await builder.catch_up()
            return await work(table)

    async def write_index(self, work: IndexWork[T]) -> T:
        await self._writable()
        return await self._write_index(work)

    async def _is_current(self) -> bool:
        if not self._current and not await self._is_format_1():
            self._current, self._stand_in = True, None
        return self._current

    async def _writable(self) -> None:
        if not self._current:
            async with self._lock:
                if not await self._is_current():
                    await self._upgrade()

    async def _upgrade(self) -> None:
        await self._old.begin_upgrade()
        await IndexBuilder(self, self._old, self._write_index).catch_up()
        await self._old.finish_upgrade()
        self._current, self._stand_in = True, None
