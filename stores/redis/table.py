"""The index's table in Redis."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import TypeVar

from opencode_rx.rx.retry import backoff, retry
from opencode_rx.storage.index.table import IndexTable, IndexWork, unjoined
from opencode_rx.stores.redis.connection import Link
from opencode_rx.stores.redis.keys import Keys
from opencode_rx.stores.redis.scripts import index

T = TypeVar("T")

_KEYS_AT_ONCE = 2000


class _OvertakenError(Exception):
    """Another writer changed a row between our read and our write."""


class RedisTable(IndexTable):
    """Serves one piece of work. Its write succeeds only if the rows that it changes are as it read them."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._keys = link, keys.index
        self._read: dict[str, str | None] = {}

    async def get(self, keys: Collection[str]) -> dict[str, str]:
        keys = list(keys)
        found: dict[str, str] = {}
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            joined = await self._link.run(index.GET, self._keys, keys[start : start + _KEYS_AT_ONCE])
            found.update(unjoined(joined.decode()))
        for key in keys:
            self._read.setdefault(key, found.get(key))
        return found

    async def scan(self, low: str, high: str, limit: int, reverse: bool = False) -> dict[str, str]:
        return unjoined((await self._link.run(index.SCAN, self._keys, low, high, limit, reverse)).decode())

    async def write(self, rows: Mapping[str, str | None]) -> None:
        checked = [key for key in rows if key in self._read]
        expected = [self._read[key] or False for key in checked]  # Lua sees an absent row as false
        gone = [key for key, value in rows.items() if value is None]
        pairs = list(chain.from_iterable(row for row in rows.items() if row[1] is not None))
        if not await self._link.run(index.SWAP, self._keys, checked, expected, gone, pairs):
            raise _OvertakenError


async def transact(link: Link, keys: Keys, work: IndexWork[T]) -> T:
    """Runs work on the index, again and again until no other writer gets in between."""
    return await retry(
        lambda: work(RedisTable(link, keys)),
        when=lambda error: isinstance(error, _OvertakenError),
        pauses=backoff(0.001, 0.1),
    )
