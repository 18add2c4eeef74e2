"""Renaming, copying, compacting and undoing on 1.x."""

from base64 import b64decode
from datetime import timedelta

from opencode_rx.client.api.actions import NO_SNAPSHOTS, Actions, Edit, Undoable
from opencode_rx.client.api.http import segment
from opencode_rx.client.api.v1 import messages, snapshots, unfinished
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.client.api.v1.replies import FORK_MARK, PathsReply, SessionReply
from opencode_rx.events.times import to_millis
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.v1.history import Stored, turns

_SNAPSHOTS_KEPT = timedelta(days=7)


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

    async def work_since(self, session: str, start: str | int) -> Undoable | None:
        stored = await messages.newest(self._http, session)
        undone = _from_prompt(stored, start)
        if not undone:
            return None
        root = (await self._http.read(PathsReply, "/path")).worktree
        first_turn = turns(session, undone)[0].ids
        cut_short = await unfinished.read_diffs(self._http, undone, root)
        files = snapshots.changes(undone, root, cut_short or {})
        unreported = [path for message in undone for path in snapshots.unreported(message, root)]
        ended = max(each.info.time.completed or each.info.time.created or 0 for each in undone)
        stepped = next((each.info.time.created or 0 for each in undone if snapshots.at_start(each)), ended)
        return Undoable(
            first=undone[0].info.id,
            obstacle=_obstacle(undone),
            files=files,
            # 1.x can go back only to a prompt, so all of the work counts as one edit.
            edits=[Edit(undone[0].info.id, stepped, ended, frozenset(files))] if files else [],
            later_prompts=[
                each.info.id for each in undone if _is_typed(each) and each.info.id not in first_turn
            ],
            began=undone[0].info.time.created or 0,
            ended=ended,
            stuck=[path for path in files if snapshots.is_quoted(path)],
            untraced=unreported if cut_short is None else [],
            corrections=list(snapshots.corrections(undone, root, cut_short or {})),
        )

    async def revert(self, session: str, work: Undoable) -> None:
        """A revert that another client left open is closed first, or 1.x would reset the whole project."""
        path = session_path(session)
        held = await self._http.read(SessionReply, path)
        if held.revert:
            await self._commit_revert(held)
            left = await self.work_since(session, work.first)
            if left is None:  # that revert reached at least as far back as ours
                return
            work = left
        await self._correct_patches(session, work)
        await self._http.request("POST", f"{path}/revert", {"messageID": work.first})
        await self._commit_revert(held)

    async def _commit_revert(self, held: SessionReply) -> None:
        """1.x keeps reverted messages until the next one is added, so we add an empty one and delete it."""
        path = session_path(held.id)
        body: dict[str, object] = {"parts": [], "noReply": True}
        if held.agent:
            body["agent"] = held.agent
        if held.model:
            body["model"] = {"providerID": held.model.provider_id, "modelID": held.model.id}
        empty = await self._http.send(Stored, "POST", f"{path}/message", body)
        await self._http.request("DELETE", f"{path}/message/{segment(empty.info.id)}")

    async def _correct_patches(self, session: str, work: Undoable) -> None:
        """Adds parts to a prompt that is about to be reverted, so that its files come back rightly.

        1.x restores each file as the first `patch` part that names it says, so ours go before its own.
        """
        prompt_id = work.first
        for index, (snapshot, files) in enumerate(work.corrections):
            id = f"prt_z{index:06}{prompt_id}"  # parts are in the order of their ids
            part = {"id": id, "type": "patch", "hash": snapshot, "files": files}
            path = f"{session_path(session)}/message/{segment(prompt_id)}/part/{segment(id)}"
            await self._http.request("PATCH", path, {**part, "sessionID": session, "messageID": prompt_id})

    async def holds(self, path: str, content: bytes) -> bool:
        """1.x trims a text file's white space at both ends, so we cannot see a change there."""
        found = await self._http.read(_Content, "/file/content", path=path)
        if found.encoding == "base64":
            return b64decode(found.content) == content
        return found.content.strip() == content.decode("utf-8-sig", errors="replace").strip()


def _from_prompt(stored: list[Stored], start: str | int) -> list[Stored]:
    """A command that runs in a subagent has no text, so it is known by one of the two messages after it."""
    index = next((index for index, message in enumerate(stored) if _begins(message, start)), None)
    if index is None:
        return []
    if not _is_typed(stored[index]):
        for earlier in range(max(index - 2, 0), index):
            if any(part.type == "subtask" for part in stored[earlier].parts):
                return stored[earlier:]
    return stored[index:]


def _begins(message: Stored, start: str | int) -> bool:
    if isinstance(start, str):
        return start in (message.info.id, *(part.child_id for part in message.parts))
    return message.info.role == "user" and (message.info.time.created or 0) > start


def _is_typed(message: Stored) -> bool:
    texts = [part for part in message.parts if part.type == "text"]
    return message.info.role == "user" and any(not part.synthetic for part in texts)


def _obstacle(undone: list[Stored]) -> str | None:
    parts = [part for message in undone for part in message.parts]
    if not all(part.snapshot for part in parts if part.type == "step-start"):
        return NO_SNAPSHOTS
    is_old = (undone[0].info.time.created or 0) < to_millis(_SNAPSHOTS_KEPT)
    if is_old and any(part.files for part in parts):  # without its snapshot, 1.x deletes the turn's files
        return "This OpenCode keeps its snapshots for only a week, so it cannot restore the files."
    return None
