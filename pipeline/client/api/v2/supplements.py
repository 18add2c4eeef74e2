"""On 2.x the stream has neither a turn's diffs nor a running shell's output, so we read both."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from attrs import evolve

from opencode_rx.client.api.http import Http, segment
from opencode_rx.client.api.supplements import Supplement, Supplements
from opencode_rx.client.api.v2.diffs import EditedTurn, diffs_of, edited_turns, messages_back_to
from opencode_rx.client.api.v2.http import data
from opencode_rx.errors import ServerError
from opencode_rx.protocol.control import Changes, Over, ShellOutput
from opencode_rx.protocol.dialect import text
from opencode_rx.protocol.frames import Body, Frame, Wire
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.protocol.patches import CONTEXT, Diff, changes_of
from opencode_rx.protocol.v2.steps import StepEnded, StepFailed, Success, ToolFailed, ToolProgress
from opencode_rx.protocol.v2.wire import Failed, Interrupted, Succeeded
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.retry import backoff

DIFFS_WITHIN = 10  # seconds
TAIL = 16_384  # bytes of a shell's output that we read
_FIRST_POLL, _SLOWEST_POLL = 0.4, 2  # seconds. Most commands are over before the first poll.
_SESSIONS_KEPT = 4096
_ENDINGS = (Succeeded, Failed, Interrupted, Over)


class _Output(Wire):
    output: str
    size: int  # of all the output so far, in bytes


class V2Supplements(Supplements):
    """Reads the diffs of a turn that changed files just before its end, and polls each running shell."""

    watched = frozenset({StepEnded, StepFailed, ToolProgress, Success, ToolFailed, *_ENDINGS})

    def __init__(self, http: Http, send: Callable[[Body], None]) -> None:
        super().__init__(http, send)
        self._editing_step = Recent[str, str](_SESSIONS_KEPT)  # by session, in its open turn
        self._polls: dict[tuple[str, str], asyncio.Task[None]] = {}  # by session and call
        self._last_read: list[EditedTurn] = []  # it serves all the turns of a long snapshot

    def see(self, frame: Frame) -> Supplement | None:
        body = frame.body
        session = body.session_id or ""
        if isinstance(body, StepEnded):
            if body.files:
                self._editing_step.put(session, body.assistant_message_id)
        elif isinstance(body, Success):  # or its subclass, a failure
            self._stop_polling([(session, body.id)])
        elif isinstance(body, ToolProgress):
            shell = text(body.metadata, "shellID")
            if shell and frame.raw and (session, body.id) not in self._polls:
                self._polls[session, body.id] = self._start(self._poll(frame, shell))
        else:
            self._stop_polling([key for key in self._polls if key[0] == session])
            step = self._editing_step.pop(session, None)
            if step:
                return self._start(self._changes(session, step, is_past=not frame.raw))
        return None

    def _stop_polling(self, calls: list[tuple[str, str]]) -> None:
        for call in calls:
            if call in self._polls:
                self._polls.pop(call).cancel()

    async def _changes(self, session: str, step: str, is_past: bool) -> list[Body]:
        """If this fails, the result still has the files' names, which the stream gave."""
        with suppress(ServerError, TimeoutError):
            async with asyncio.timeout(DIFFS_WITHIN):
                turn = await self._turn_of(session, step, is_past)
                if turn:
                    diffs = await diffs_of(self._http, session, turn, CONTEXT)
                    changes = changes_of([[diff or Diff(path) for path, diff in diffs.items()]])
                    return [Changes(changes, session_id=session)]
        return []

    async def _turn_of(self, session: str, step: str, is_past: bool) -> EditedTurn | None:
        turns = self._last_read[:-1] if is_past else []  # the last turn may have gone on since it was read
        if not any(step in turn.ids for turn in turns):
            stored = await messages_back_to(self._http, session, lambda message: message.id == step)
            turns = self._last_read = edited_turns(session, stored)
        return next((turn for turn in turns if step in turn.ids), None)

    async def _poll(self, frame: Frame, shell: str) -> None:
        """Sends the end of the output whenever it has grown. A shell belongs to its session's directory."""
        directory = text(loads(frame.raw).get("location"), "directory")
        http = evolve(self._http, directory=directory or self._http.directory)
        path = f"/api/shell/{segment(shell)}/output"
        shown = 0
        for pause in backoff(_FIRST_POLL, _SLOWEST_POLL):
            await asyncio.sleep(pause)
            try:
                size = (await data(http, _Output, path, cursor=shown, limit=1)).size
                if size > shown:
                    tail = await data(http, _Output, path, cursor=max(size - TAIL, 0), limit=min(size, TAIL))
                    shown = size
                    self._send(ShellOutput(shell, tail.output, session_id=frame.session_id))
            except ServerError as error:
                if error.status:  # the shell is gone. An outage, which has no status, may pass.
                    return
