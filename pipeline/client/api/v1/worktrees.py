"""Worktrees on 1.x."""

import asyncio
from contextlib import aclosing, suppress

from yarl import URL

from opencode_rx.client.api.v1.replies import PathsReply
from opencode_rx.client.api.worktrees import Checkout, Worktrees
from opencode_rx.errors import ServerError
from opencode_rx.protocol.frames import Frame, Wire
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.sources.http import stream

READY_WITHIN = 600  # seconds to check out a large repository


class _Created(Wire):
    directory: str


class V1Worktrees(Worktrees):
    async def checkout(self) -> Checkout:
        paths = await self._http.read(PathsReply, "/path")
        return Checkout(paths.directory, paths.worktree)

    async def create(self, name: str) -> str:
        """1.x answers before the files are there, and says that they are only on its global stream.

        We cannot poll: a request in the new directory would load it without the project's configuration.
        """
        http = self._http
        async with aclosing(stream(http.pool, URL(f"{http.url}/global/event"), http.url)) as batches:
            await anext(batches, None)  # from here on, the stream misses nothing
            root = (await http.send(_Created, "POST", "/experimental/worktree", {"name": name})).directory
            with suppress(TimeoutError):
                async with asyncio.timeout(READY_WITHIN):
                    async for batch in batches:
                        if any(_says_ready(frame, root) for frame in batch):
                            return root
        raise ServerError(f"OpenCode made the worktree {root}, but did not say that it is ready.", 504)

    async def remove(self, root: str) -> None:
        await self._http.request("DELETE", "/experimental/worktree", {"directory": root})

    async def release(self) -> None:
        await self._http.request("POST", "/instance/dispose")


def _says_ready(frame: Frame, root: str) -> bool:
    if not frame.type.startswith("worktree.") or loads(frame.raw).get("directory") != root:
        return False
    if frame.type == "worktree.failed":
        raise ServerError(f"OpenCode could not fill the worktree {root}: {frame.data.get('message')}", 500)
    return frame.type == "worktree.ready"
