"""Worktrees on 2.x."""

from opencode_rx.client.api.v2.replies import LocationReply
from opencode_rx.client.api.worktrees import Checkout, Worktrees
from opencode_rx.protocol.frames import Wire


class _Created(Wire):
    directory: str


class V2Worktrees(Worktrees):
    async def checkout(self) -> Checkout:
        location = await self._http.read(LocationReply, "/api/location")
        return Checkout(location.directory, location.project.directory or location.directory)

    async def create(self, name: str) -> str:
        """The answer waits for the project's setup script, which can take any time."""
        project = (await self._http.read(LocationReply, "/api/location")).project
        body = {"projectID": project.id, "name": name, "from": project.directory}
        response = await self._http.fetch("POST", "/api/worktree", body, {}, within=None)
        return self._http.decode(_Created, response, "POST /api/worktree").directory

    async def remove(self, root: str) -> None:
        project = (await self._http.read(LocationReply, "/api/location")).project
        await self._http.request(
            "DELETE", "/api/worktree", {"projectID": project.id, "directory": root, "force": True}
        )

    async def release(self) -> None:
        await self._http.request("DELETE", "/api/debug/location")
