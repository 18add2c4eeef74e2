"""Typed records in a store. Every key of the engine begins with `engine/`."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from cattrs import Converter

from opencode_rx.errors import ConflictError, FormatError
from opencode_rx.events.codec import from_dict, to_dict
from opencode_rx.events.content import Answer
from opencode_rx.events.types import Ask, Result
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Record

T = TypeVar("T")
Update = Callable[[T | None], T | Awaitable[T]]  # from the stored value, or None, to the new one


def digest(*values: object) -> str:
    """Returns a short hash that is the same for equal JSON. Unlike `==`, it tells 1 from true."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]


def name(*parts: str) -> str:
    """Returns the store's key for `parts`. Each is percent-encoded, so that none can pose as two."""
    return "/".join(["engine", *[quote(part, safe="") for part in parts]])


async def resolved(value: T | Awaitable[T]) -> T:
    """Returns `value`, after awaiting it if it is awaitable."""
    return await value if isawaitable(value) else value


def _make_converter() -> Converter:
    converter = Converter(detailed_validation=False)

    def register(kind: Any, write: Callable[[Any], Any], read: Callable[[Any], Any]) -> None:
        converter.register_unstructure_hook_func(lambda each: each == kind, write)
        converter.register_structure_hook_func(lambda each: each == kind, lambda value, _: read(value))

    register(Ask, to_dict, from_dict)
    register(Result, to_dict, from_dict)
    register(tuple[str, ...], list, tuple)  # a thread has thousands of run ids, which need no conversion
    for plain_json in Any, Answer:
        register(plain_json, lambda value: value, lambda value: value)
    converter.register_unstructure_hook(bytes, lambda content: b64encode(content).decode())
    converter.register_structure_hook(bytes, lambda text, _: b64decode(text))
    return converter


_CONVERTER = _make_converter()


class Table(Generic[T]):
    """The records of one type. A key has one or more parts, and version 0 stands for no record."""

    def __init__(self, store: Store, table: str, kind: type[T]) -> None:
        self._store = store
        self._table = table
        self._kind = kind

    async def get(self, *key: str) -> T | None:
        """Returns the value, or None if there is none."""
        value, _ = await self.versioned(*key)
        return value

    async def versioned(self, *key: str) -> tuple[T | None, int]:
        """Returns the value and its version."""
        return self._with_version(await self._store.get(name(self._table, *key)))

    async def under(self, *key: str) -> list[T]:
        """Returns the values whose keys begin with these parts."""
        return [self._load(record) for record in await self._store.records(name(self._table, *key, ""))]

    async def put(self, value: T, *key: str, version: int | None = None, ttl: float | None = None) -> int:
        """Stores the value and returns its version. `version` and `ttl` are those of `Store.put`."""
        return await self._store.put(name(self._table, *key), self._dump(value), version=version, ttl=ttl)

    async def delete(self, *key: str, version: int | None = None) -> None:
        """Removes the value, if there is one."""
        await self._store.delete(name(self._table, *key), version=version)

    async def create(
        self, value: T, *key: str, otherwise: Callable[[T], T | Awaitable[T]] = lambda first: first
    ) -> T:
        """Stores and returns `value`. If another was there first, `otherwise` makes the result from that."""
        with suppress(ConflictError):  # the usual case needs no read
            await self.put(value, *key, version=0)
            return value
        return await self.update(lambda first: value if first is None else otherwise(first), *key)

    async def update(self, change: Update[T], *key: str) -> T:
        """Stores and returns `change(value)`, which runs again if another writer gets in between."""
        value, _ = await self.revise(change, *key)
        return value

    async def revise(self, change: Update[T], *key: str, known: tuple[T, int] | None = None) -> tuple[T, int]:
        """Like `update`, and returns the version too. A `known` value and version save the first read."""
        full_key = name(self._table, *key)
        first = Record(full_key, None, known[1], None) if known else None
        value: T

        async def apply(record: Record | None) -> Any:
            nonlocal value
            held, _ = known if known and record is first else self._with_version(record)
            value = await resolved(change(held))
            return record if value is held else self._dump(value)

        written = await self._store.revise(full_key, apply, known=first)
        return value, written.version if written else 0

    async def changed(self, version: int, *key: str) -> tuple[T | None, int]:
        """Waits until the record is no longer at `version`, and returns its value and version."""
        return self._with_version(await self._store.changed(name(self._table, *key), version))

    async def until(self, test: Callable[[T | None], object], *key: str) -> T | None:
        """Waits until the value passes `test`, whichever process changes it, and returns it."""
        value, version = await self.versioned(*key)
        while not test(value):
            value, version = await self.changed(version, *key)
        return value

    def _dump(self, value: T) -> Any:
        return _CONVERTER.unstructure(value, self._kind)

    def _load(self, record: Record) -> T:
        try:
            return _CONVERTER.structure(record.value, self._kind)
        except Exception as error:  # cattrs raises a bare Exception for a wrong literal
            raise FormatError(f"Cannot read {record.key}: {error!r}. Is it from a newer release?") from error

    def _with_version(self, record: Record | None) -> tuple[T | None, int]:
        return (self._load(record), record.version) if record else (None, 0)
