"""The part of a store that has nothing to do with events: versioned records, and sums."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from opencode_rx.errors import ConflictError, OptionError
from opencode_rx.storage.backend import Backend
from opencode_rx.storage.checks import check_amounts, check_count, check_name, check_ttl
from opencode_rx.storage.notify import listening
from opencode_rx.storage.types import Record


class RecordsAndSums:
    """The methods of `Store` for the small state that the processes of a service share."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._revisions: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    # Records

    async def get(self, key: str) -> Record | None:
        """Returns the record, or None if there is none or it has expired."""
        check_name(key)
        return await self.backend.get(key)

    async def put(self, key: str, value: Any, *, version: int | None = None, ttl: float | None = None) -> int:
        """Stores a JSON value, for `ttl` seconds or for good, and returns its version.

        With `version`, raises `ConflictError` unless the record has that version; 0 means that there is
        no record. A key's versions only ever rise, through deletion and expiry too.
        """
        try:
            data = msgspec.json.encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise OptionError(f"The value for {key!r} is not JSON: {error}.") from error
        return await self._put(key, data, version, ttl)

    async def delete(self, key: str, *, version: int | None = None) -> None:
        """Removes the record, if there is one. `version` is as for `put`."""
        await self._put(key, None, version, None)

    async def _put(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        check_name(key)
        check_count("version", version)
        check_ttl(ttl)
        written = await self.backend.put(key, data, version, ttl)
        if not written:
            raise ConflictError(f"The record {key!r} is not at version {version}. Read it again.")
        return written

    async def update(self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None) -> Any:
        """Stores and returns `change(value)`, which runs again if another writer gets in between.

        None stands for no record, going in and coming out.
        """

        async def changed(record: Record | None) -> Any:
            return change(record.value if record else None)

        written = await self.revise(key, changed, ttl=ttl)
        return written.value if written else None

    async def revise(
        self,
        key: str,
        change: Callable[[Record | None], Awaitable[Any]],
        *,
        known: Record | None = None,
        ttl: float | None = None,
    ) -> Record | None:
        """Like `update`, for a `change` that is async or needs the version. Returns the record as written.

        `change` returns the new value, None to delete, or the record that it was given to write nothing.
        `known` is the record as you last saw it, which saves the first read. Callers in one process take
        turns, so `change` must not revise the same key.
        """
        async with self._revisions.setdefault(key, asyncio.Lock()):
            record = known or await self.get(key)
            while True:
                value: object = await change(record)
                if value is record:
                    return record
                version = record.version if record else 0
                with suppress(ConflictError):
                    if value is None:
                        await self.delete(key, version=version)
                        return None
                    return Record(key, value, await self.put(key, value, version=version, ttl=ttl), ttl)
                record = await self.get(key)

    async def changed(self, key: str, version: int) -> Record | None:
        """Waits until the record is no longer at `version` (0: absent), by expiry too, and returns it."""
        check_name(key)
        check_count("version", version)
        with listening(self.backend.notifier, f"r:{key}") as bell:
            while True:
                heard = bell.rings
                record = await self.backend.get(key)
                if (record.version if record else 0) != version:
                    return record
                left = record.ttl if record else None
                await bell.wait(heard, None if left is None else left + 0.001)

    async def records(self, prefix: str = "") -> list[Record]:
        """Returns the records whose keys begin with `prefix`, in order of key."""
        check_name(prefix)
        return await self.backend.records(prefix)

    # Sums

    async def add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        """Adds whole amounts to the account's sums, unless it has counted `entry`. Returns all its sums."""
        check_name(account)
        check_name(entry)
        check_amounts(amounts)
        return await self.backend.add(account, entry, dict(amounts))

    async def totals(self, account: str) -> dict[str, int]:
        """Returns the account's sums, by name."""
        check_name(account)
        return await self.backend.totals(account)
