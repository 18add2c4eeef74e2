"""Renaming, copying, compacting and undoing on 2.x."""

from urllib.parse import quote

from opencode_rx.client.api.actions import Actions, Work
from opencode_rx.client.api.http import segment, session_segment, unless_missing
from opencode_rx.client.api.v2.diffs import diffs_of, edited_turns, messages_back_to
from opencode_rx.client.api.v2.http import data, session_path
from opencode_rx.client.api.v2.prompts import OF_NEXT_PROMPT
from opencode_rx.client.api.v2.replies import SessionReply
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.v2.history import Stored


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
        wait = f"/api/experimental/session/{session_segment(session)}/wait"
        await self._http.fetch("POST", wait, None, {}, within=None)
        stored = await unless_missing(data(self._http, Stored, f"{path}/message/{segment(admitted.id)}"))
        if stored and stored.status == "completed":
            return None
        return stored.error.failure.message if stored and stored.error else "It was interrupted"

    async def work_since(self, session: str, prompt_id: str) -> Work | None:
        stored = await messages_back_to(self._http, session, lambda message: message.id == prompt_id)
        ids = [message.id for message in stored]
        if prompt_id not in ids:
            return None
        start = ids.index(prompt_id)
        while start and stored[start - 1].metadata == OF_NEXT_PROMPT:
            start -= 1
        undone = stored[start:]

        edited = edited_turns(session, stored)
        own = next(index for index, turn in enumerate(edited) if prompt_id in turn.ids)
        files: dict[str, Diff | None] = {}
        for turn in edited[own:]:
            files |= dict.fromkeys(turn.files) | await diffs_of(self._http, session, turn, context=None)
        steps = [message for message in undone if message.type == "assistant" and message.content]
        return Work(
            first=undone[0].id,
            recorded=all(step.snapshot.start for step in steps),
            files=files,
            later_prompts=[
                each.id for each in undone if each.type == "user" and each.id not in edited[own].ids
            ],
            ended=max(each.time.completed or each.time.created or 0 for each in undone),
        )

    async def revert(self, session: str, work: Work) -> None:
        await self._http.request("POST", f"{session_path(session)}/revert/stage", {"messageID": work.first})
        await self._http.request("POST", f"{session_path(session)}/revert/commit")

    async def holds(self, path: str, content: bytes) -> bool:
        found = await unless_missing(self._http.fetch("GET", f"/api/fs/read/{quote(path)}", None, {}))
        return (found.content if found else b"") == content
