"""Renaming, copying, compacting and undoing on 1.x."""

import posixpath
from base64 import b64decode

from opencode_rx.client.api.actions import Actions, Work
from opencode_rx.client.api.http import segment
from opencode_rx.client.api.v1 import messages
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.replies import FORK_MARK, Paths, SessionReply
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.v1.history import Stored, turns
from opencode_rx.protocol.v1.shapes import Summary


class _Content(Wire):
    content: str
    encoding: str | None = None


class V1Actions(Actions):
    async def rename(self, session: str, title: str) -> None:
        await self._http.request("PATCH", session_path(session), {"title": title})

    async def fork(self, session: str) -> str:
        copy = await self._http.send(SessionReply, "POST", f"{session_path(session)}/fork", {})
        metadata = {**(copy.metadata or {}), FORK_MARK: True}
        await self._http.request("PATCH", session_path(copy.id), {"metadata": metadata})
        return copy.id

    async def compact(self, session: str) -> str | None:
        """The route needs a model, and answers `true` even if that model fails."""
        stored = [message.info for message in await messages.newest(self._http, session)]
        steps = [message for message in stored if message.model]
        if not steps:
            return "Nothing to compact yet"
        body = {"providerID": steps[-1].provider_id, "modelID": steps[-1].model_id}
        await self._http.fetch("POST", f"{session_path(session)}/summarize", body, {}, within=None)
        last = (await messages.newest(self._http, session, 1))[-1].info
        if last.error:
            return last.error.failure.message
        return None if last.summary is True else "The model was not called"

    async def work_since(self, session: str, prompt_id: str) -> Work | None:
        stored = await messages.newest(self._http, session)
        ids = [message.info.id for message in stored]
        if prompt_id not in ids:
            return None
        undone = stored[ids.index(prompt_id) :]
        root = (await self._http.read(Paths, "/path")).worktree
        starts = [part for message in undone for part in message.parts if part.type == "step-start"]
        first_turn = turns(session, undone)[0].ids
        files = _last_changes(undone, root)
        return Work(
            first=prompt_id,
            recorded=all(part.snapshot for part in starts),
            files=files,
            later_prompts=[
                each.info.id for each in undone if _is_typed(each) and each.info.id not in first_turn
            ],
            ended=max(each.info.time.completed or each.info.time.created or 0 for each in undone),
            stuck=[path for path in files if path[0] == path[-1] == '"'],  # git has quoted the name
        )

    async def revert(self, session: str, work: Work) -> None:
        """1.x keeps the messages until the next one is added, so we add an empty one and delete it.

        A revert that is left open would also make the next revert restore the whole project to this moment.
        """
        path = session_path(session)
        held = await self._http.send(SessionReply, "POST", f"{path}/revert", {"messageID": work.first})
        body: dict[str, object] = {"parts": [], "noReply": True}
        if held.agent:
            body["agent"] = held.agent
        if held.model:
            body["model"] = {"providerID": held.model.provider_id, "modelID": held.model.id}
        empty = await self._http.send(Stored, "POST", f"{path}/message", body)
        await self._http.request("DELETE", f"{path}/message/{segment(empty.info.id)}")

    async def holds(self, path: str, content: bytes) -> bool:
        """1.x trims a text file's white space at both ends, so we cannot see a change there."""
        found = await self._http.read(_Content, "/file/content", path=path)
        if found.encoding == "base64":
            return b64decode(found.content) == content
        return found.content.strip() == content.decode("utf-8-sig", errors="replace").strip()


def _is_typed(message: Stored) -> bool:
    texts = [part for part in message.parts if part.type == "text"]
    return message.info.role == "user" and any(not part.synthetic for part in texts)


def _last_changes(stored: list[Stored], root: str) -> dict[str, Diff | None]:
    """Each prompt holds the diffs of the steps that answer it, apart from a step that was aborted."""
    reports = {
        message.info.id: {diff.file: diff for diff in message.info.summary.diffs or ()}
        for message in stored
        if isinstance(message.info.summary, Summary)
    }
    files: dict[str, Diff | None] = {}
    for message in stored:
        finished = any(part.type == "step-finish" for part in message.parts)
        report = reports.get(message.info.parent_id or "", {}) if finished else {}
        for part in message.parts:
            for absolute in part.files:
                path = posixpath.relpath(absolute, root)
                files[path] = report.get(path)
    return files
