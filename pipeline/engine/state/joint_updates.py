"""Makes the changes that wait for one record in a single write.

A thread's record grows with its queue, so to read and write it for each of many concurrent sends would take
quadratic time, and two trips to the store each, one after the other.
"""

import asyncio
from typing import Generic, TypeVar, cast

from opencode_rx.engine.state.tables import Table, Update, resolved

T = TypeVar("T")


class _Batch(Generic[T]):
    def __init__(self) -> None:
        self.changes: list[Update[T]] = []
        self.refusals: dict[int, Exception] = {}  # what changes have raised, by their place in the list
        self.written: asyncio.Task[T]


class JointUpdates(Generic[T]):
    """Updates the records of one table. Cancelling one caller cancels all whose changes are in its batch."""

    def __init__(self, table: Table[T]) -> None:
        self._table = table
        self._open: dict[tuple[str, ...], _Batch[T]] = {}  # by key: the batch that a change can still join

    async def update(self, change: Update[T], *key: str) -> T:
        """Like `Table.update`, but the value that it returns may have later changes in it too.

        A change that raises fails only its own caller.
        """
        batch = self._open.get(key)
        if batch is None or batch.written.done():
            batch = self._open[key] = _Batch()
            batch.written = asyncio.create_task(self._write(batch, key))
            batch.written.add_done_callback(lambda _: self._close(batch, key))
        place = len(batch.changes)
        batch.changes.append(change)
        value = await batch.written
        if place in batch.refusals:
            raise batch.refusals[place]
        return value

    async def _write(self, batch: _Batch[T], key: tuple[str, ...]) -> T:
        async def apply_all(value: T | None) -> T:
            self._close(batch, key)
            batch.refusals.clear()  # this function runs again if another writer gets in between
            for place, change in enumerate(batch.changes):
                try:
                    value = await resolved(change(value))
                except Exception as error:
                    batch.refusals[place] = error
            return cast(T, value)  # if it is still None, nothing is written

        return await self._table.update(apply_all, *key)

    def _close(self, batch: _Batch[T], key: tuple[str, ...]) -> None:
        if self._open.get(key) is batch:
            del self._open[key]
