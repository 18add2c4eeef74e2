"""What only format 1 has in Redis."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from opencode_rx.stores.redis.connection import Link
from opencode_rx.stores.redis.keys import Keys
from opencode_rx.stores.redis.registry import StreamRegistry
from opencode_rx.stores.redis.scripts.registry import SET_FORMAT
from opencode_rx.stores.redis.scripts.script import Script

FORMAT = 2

_CALLS = Script("cursor", "return redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 2000)")
_COUNTED = Script("", "return redis.call('SMEMBERS', KEYS[2])")
_DROP = Script("", "return redis.call('UNLINK', KEYS[1])")


class RedisFormat1:
    """The Redis side of `stores.upgrading.Format1Store`. Format 1 kept the model calls by stream."""

    def __init__(self, link: Link, keys: Keys, registry: StreamRegistry) -> None:
        self._link, self._keys, self._registry = link, keys, registry

    async def calls(self) -> AsyncIterator[list[bytes]]:
        async for names in self._registry.all_names():
            cursors = dict.fromkeys(names, "0")
            while cursors:
                some = list(cursors)[:20]
                replies = await asyncio.gather(*[self._run(_CALLS, name, cursors.pop(name)) for name in some])
                for name, (cursor, _) in zip(some, replies, strict=True):
                    if cursor != b"0":
                        cursors[name] = cursor.decode()
                yield [line for _, fields in replies for line in fields[1::2]]

    async def counted(self, account: str) -> list[str]:
        return [entry.decode() for entry in await self._link.run(_COUNTED, self._keys.account(account))]

    async def begin_upgrade(self) -> None:
        """The index needs no preparation."""

    async def finish_upgrade(self) -> None:
        await self._link.run(SET_FORMAT, [self._keys.format], FORMAT)
        async for names in self._registry.all_names():
            await asyncio.gather(*[self._run(_DROP, name) for name in names])
            await asyncio.gather(*map(self._registry.look_soon, names))

    async def _run(self, script: Script, stream: str, *arguments: str) -> Any:
        return await self._link.run(script, [self._keys.of_stream(stream, "usage")], *arguments)
