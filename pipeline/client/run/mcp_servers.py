"""The MCP servers that our runs have brought to one directory, where all its sessions share them."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from opencode_rx.client.api.catalog import Catalog
from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.inputs.mcp import Mcp
from opencode_rx.errors import OptionError, ServerError
from opencode_rx.rx.bounded import Recent

CONNECT_WITHIN = 35  # seconds
REMOVE_WITHIN = 5

# A private server's name is this prefix and ten digits of base 4. With so few digits to choose from, a short
# list of patterns can deny all such names but one, even those that later runs will get.
_PRIVATE = "fn-"
_DIGITS = "0123"
_LENGTH = 10
_TOOL_SETS_KEPT = 256


class Registry:
    """Connects MCP servers, and counts the runs that use each one."""

    def __init__(self, catalog: Catalog) -> None:
        self.servers: dict[str, Mcp] = {}
        self._catalog = catalog
        self._users = Counter[str]()
        self._lock = asyncio.Lock()
        self._has_had_private = False
        # Names are used again, so that a session's tools keep theirs. Each stays with one set of tools, so
        # that OpenCode's list is right even if it still has the last server of that name.
        self._spare_names = Recent[bytes, list[str]](_TOOL_SETS_KEPT)

    @asynccontextmanager
    async def using(self, wanted: Mapping[str, Mcp]) -> AsyncIterator[None]:
        """Connects the `wanted` servers. Until the block ends, no other run can replace them."""
        if wanted:
            async with self._lock:
                await self._connect(wanted)
        self._users.update(wanted.keys())
        try:
            yield
        finally:
            self._users.subtract(wanted.keys())

    @asynccontextmanager
    async def private(self, server: Mcp, tools: bytes) -> AsyncIterator[str]:
        """Connects the server of one run's functions under a name of its own, and removes it afterwards.

        `tools` is all that the model is shown of them.
        """
        self._has_had_private = True
        faults = await self._catalog.mcp()
        spare = self._spare_names.put(tools, self._spare_names.get(tools, []))
        name = spare.pop() if spare else _private_name()
        while name in faults and not faults[name]:  # another process has connected one by that name
            name = _private_name()
        try:
            await self._catalog.add_mcp(name, server)
            fault = (await self._catalog.mcp()).get(name, "it is not listed")
            if fault:
                message = f"OpenCode cannot reach the run's functions. It must be on this machine. ({fault})"
                raise RefusedError("mcp_failed", message)
            await self._catalog.until_offered(name, may_be_stale=False)
            yield name
        finally:
            with suppress(ServerError, TimeoutError):
                async with asyncio.timeout(REMOVE_WITHIN):
                    await self._catalog.remove_mcp(name)
                spare.append(name)

    def private_tools(self, but: str | None) -> list[str]:
        """Returns patterns for the tools of all private servers, present and future, `but` the one named."""
        if but is None:
            return [f"{_PRIVATE}*"] if self._has_had_private else []
        places = range(len(_PRIVATE), len(but))
        return [f"{but[:place]}{digit}*" for place in places for digit in _DIGITS if digit != but[place]]

    async def _connect(self, wanted: Mapping[str, Mcp]) -> None:
        changed = [name for name, server in wanted.items() if self.servers.get(name) != server]
        for name in changed:
            if self._users[name]:
                raise OptionError(
                    f"Another run in this directory is using a different MCP server named {name}, "
                    "and OpenCode would share it between them. Give this one another name."
                )
        before = await self._catalog.mcp()  # a restarted OpenCode has forgotten them
        due = [name for name in wanted if name in changed or before.get(name, "absent")]
        if not due:
            return
        for name in due:  # if we are cancelled, nobody knows whether OpenCode has the old one or the new
            self.servers.pop(name, None)
        await asyncio.gather(*(self._add(name, wanted[name]) for name in due))
        self.servers |= wanted
        faults = await self._catalog.mcp()
        for name in due:
            fault = faults.get(name, "it is not listed")
            if fault:
                raise _not_connected(name, fault)
        await asyncio.gather(
            *(self._catalog.until_offered(name, may_be_stale=name in before) for name in due)
        )

    async def _add(self, name: str, server: Mcp) -> None:
        try:
            async with asyncio.timeout(CONNECT_WITHIN):
                await self._catalog.add_mcp(name, server)
        except TimeoutError:
            self.servers[name] = server  # it may connect yet, and must then be hidden from other runs
            raise _not_connected(name, f"it did not answer in {CONNECT_WITHIN} s") from None


def _private_name() -> str:
    return _PRIVATE + "".join(random.SystemRandom().choices(_DIGITS, k=_LENGTH))


def _not_connected(name: str, cause: str) -> RefusedError:
    return RefusedError("mcp_failed", f"The MCP server {name} did not connect: {cause}")
