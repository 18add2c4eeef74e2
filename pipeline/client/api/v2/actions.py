"""Renaming, copying, compacting and undoing on 2.x."""

from itertools import takewhile
from pathlib import PurePosixPath
from urllib.parse import quote

from opencode_rx.client.api.actions import NO_SNAPSHOTS, Actions, Edit, Undoable
from opencode_rx.client.api.http import segment, unless_missing
from opencode_rx.client.api.v2.diffs import diffs_of, edited_turns, messages_back_to
from opencode_rx.client.api.v2.http import data, experimental_path, session_path
from opencode_rx.client.api.v2.prompts import OF_NEXT_PROMPT
from opencode_rx.client.api.v2.replies import SessionReply
from opencode_rx.protocol.dialect import text
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.v2.history import Stored

_AT_REST = ("assistant", "idle")  # the types of message that a turn can end with


class _Admitted(Wire):
    id: str


class V2Actions(Actions):
    async def rename(self, session: str, title: str) -> None:
        await self._http.request("PATCH", session_path(session), {"title": title})

    async def fork(self, session: str) -> str:
        return (await data(self._http, SessionReply, f"{session_path(session)}/fork", {}, method="POST")).id

    async def compact(self, session: str) -> str | None:
        path = session_path(session)
        admitted = await data(self._http, _Admitted, f"{path}/compact", {}, method="POST")
        await self._http.fetch("POST", f"{experimental_path(session)}/wait", None, {}, within=None)
        stored = await unless_missing(data(self._http, Stored, f"{path}/message/{segment(admitted.id)}"))
        if stored and stored.status == "completed":
            return None
        return stored.error.failure.message if stored and stored.error else "It was interrupted"

    async def work_since(self, session: str, start: str | int) -> Undoable | None:
        if isinstance(start, str):
            stored = await messages_back_to(
                self._http, session, lambda each: start in (each.id, _reporter(each))
            )
            found = [each for each in stored if start in (each.id, _reporter(each))]
        else:
            stored = await messages_back_to(self._http, session, lambda message: _began(message) <= start)
            found = [each for each in stored if each.type == "user" and _began(each) > start]
        if not found:
            return None
        prompt_id, kept = found[0].id, stored.index(found[0])
        while kept and stored[kept - 1].metadata == OF_NEXT_PROMPT:
            kept -= 1
        undone = stored[kept:]

        edited = edited_turns(session, stored)
        own = next(index for index, turn in enumerate(edited) if prompt_id in turn.ids)
        files: dict[str, list[Diff | None]] = {}
        for turn in edited[own:]:
            diffs = await diffs_of(self._http, session, turn, context=None)
            for path in turn.files:
                files.setdefault(path, []).append(diffs.get(path))
        steps = [message for message in undone if message.type == "assistant" and message.content]
        # A command leaves no message until its subagent reports.
        opening = takewhile(lambda message: message.type not in _AT_REST, undone)
        rested = max((_ended(each) for each in stored[:kept] if each.type in _AT_REST), default=0)
        return Undoable(
            first=undone[0].id,
            obstacle=_obstacle(steps, files),
            files=files,
            edits=[
                Edit(step.id, _began(step), _ended(step), frozenset(step.snapshot.files))
                for step in undone
                if step.snapshot.files
            ],
            later_prompts=[
                each.id for each in undone if each.type == "user" and each.id not in edited[own].ids
            ],
            began=_began(undone[0]),
            ended=max(map(_ended, undone)),
            forerunners=dict.fromkeys(filter(None, map(_reporter, opening)), rested),
        )

    async def revert(self, session: str, work: Undoable) -> None:
        await self._http.request("POST", f"{session_path(session)}/revert/stage", {"messageID": work.first})
        await self._http.request("POST", f"{session_path(session)}/revert/commit")

    async def holds(self, path: str, content: bytes) -> bool:
        found = await unless_missing(self._http.fetch("GET", f"/api/fs/read/{quote(path)}", None, {}))
        return (found.content if found else b"") == content


def _reporter(message: Stored) -> str | None:
    """Returns the session of the subagent whose report a message is, if it is one."""
    return text(message.metadata, "childID")


def _began(message: Stored) -> int:
    return message.time.created or 0


def _ended(message: Stored) -> int:
    return message.time.completed or _began(message)


def _obstacle(steps: list[Stored], files: dict[str, list[Diff | None]]) -> str | None:
    if not all(step.snapshot.start for step in steps):
        return NO_SNAPSHOTS
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents}
    for path in sorted(folders.intersection(files)):
        first = files[path][0]
        if first and first.status == "deleted":  # the server would fail halfway
            return f"This OpenCode cannot turn the folder {path} back into a file."
    return None
