"""Typed records in a store. Every key of the engine begins with `engine/`."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec

from opencode_rx.errors import ConflictError, FormatError
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Record

T = TypeVar("T")
Change = Callable[[T | None], T | Awaitable[T]]


def digest(*values: object) -> str:
    """The same for equal JSON, and unlike `==` it tells 1 from true."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]


def name(*parts: str) -> str:
    """Whatever the parts hold, no name is a prefix of another's, short of a whole part."""
    return "/".join(["engine", *[quote(part, safe="") for part in parts]])


async def resolved(value: T | Awaitable[T]) -> T:
    return await value if isawaitable(value) else value


class Table(Generic[T]):
    def __init__(self, store: Store, table: str, kind: type[T]) -> None:
        self._store, self._table, self._kind = store, table, kind

    def _load(self, record: Record) -> T:
        try:
            return msgspec.convert(record.value, self._kind)
        except msgspec.ValidationError as error:
            raise FormatError(f"Cannot read {record.key}: {error}. Is it from a newer release?") from error

    def _pair(self, record: Record | None) -> tuple[T | None, int]:
        return (self._load(record), record.version) if record else (None, 0)

    async def versioned(self, *key: str) -> tuple[T | None, int]:
        return self._pair(await self._store.get(name(self._table, *key)))

    async def get(self, *key: str) -> T | None:
        return (await self.versioned(*key))[0]

    async def under(self, *key: str) -> list[T]:
        return [self._load(record) for record in await self._store.records(name(self._table, *key, ""))]

    async def put(self, value: T, *key: str, version: int | None = None, ttl: float | None = None) -> int:
        return await self._store.put(name(self._table, *key), value, version=version, ttl=ttl)

    async def delete(self, *key: str, version: int | None = None) -> None:
        await self._store.delete(name(self._table, *key), version=version)

    async def create(
        self, value: T, *key: str, otherwise: Callable[[T], T | Awaitable[T]] | None = None
    ) -> T:
        """Stores and returns `value`. If one was there first, it returns that, as `otherwise` changes it."""
        with suppress(ConflictError):
            await self.put(value, *key, version=0)
            return value
        return await self.update(
            lambda held: value if held is None else otherwise(held) if otherwise else held, *key
        )

    async def update(self, change: Change[T], *key: str) -> T:
        """Compare-and-set: `change` runs again if another writer gets in between."""
        while True:
            held, version = await self.versioned(*key)
            value = await resolved(change(held))
            with suppress(ConflictError):
                if value is not held:
                    await self.put(value, *key, version=version)
                return value

    async def changed(self, version: int, *key: str) -> tuple[T | None, int]:
        return self._pair(await self._store.changed(name(self._table, *key), version))

    async def until(self, test: Callable[[T | None], object], *key: str) -> T | None:
        """Waits for the record to pass `test`, whichever process changes it."""
        value, version = await self.versioned(*key)
        while not test(value):
            value, version = await self.changed(version, *key)
        return value
