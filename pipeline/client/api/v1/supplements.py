"""On 1.x the stream has everything, but a turn's diffs can come just after its end."""

import asyncio
from collections.abc import Callable

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.supplements import Supplement, Supplements
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.v1.messages import MessageUpdated, PartUpdated
from opencode_rx.protocol.v1.shapes import Summary
from opencode_rx.protocol.v1.wire import SessionIdle, SessionStatus
from opencode_rx.rx.bounded import Recent

DIFFS_WITHIN = 5  # seconds
_SESSIONS_KEPT = 4096


class V1Supplements(Supplements):
    """Keeps a turn's end waiting until the diffs of its last change have come.

    After a step has finished, a `patch` part names its files. The server then works out the diffs in the
    background, and sends the prompt again with them. An aborted step does not finish, and gets no diffs.
    """

    watched = frozenset({PartUpdated, MessageUpdated, SessionStatus, SessionIdle})

    def __init__(self, http: Http, send: Callable[[Body], None]) -> None:
        super().__init__(http, send)
        self._finished = Recent[str, str](_SESSIONS_KEPT)  # by session: the last step that finished
        self._awaited = Recent[str, asyncio.Future[Body]](_SESSIONS_KEPT)  # by session: its next diffs

    def see(self, frame: Frame) -> Supplement | None:
        body = frame.body
        session = body.session_id or ""
        if isinstance(body, PartUpdated):
            part = body.part
            if part.type == "step-finish" and part.snapshot:
                self._finished.put(session, part.message_id)
            elif (
                part.files and self._finished.get(session) == part.message_id and session not in self._awaited
            ):
                self._awaited.put(session, asyncio.Future())
        elif session not in self._awaited:
            return None
        elif isinstance(body, MessageUpdated):
            if isinstance(body.info.summary, Summary):
                self._awaited.pop(session).set_result(body)
        elif _is_idle(body):
            return self._start(self._diffs(session, self._awaited[session]))
        return None

    async def _diffs(self, session: str, awaited: asyncio.Future[Body]) -> list[Body]:
        await asyncio.wait([awaited], timeout=DIFFS_WITHIN)
        if awaited.done():
            return [awaited.result()]
        self._awaited.pop(session, None)
        return []


def _is_idle(body: Body) -> bool:
    return isinstance(body, SessionIdle) or (isinstance(body, SessionStatus) and body.status.type == "idle")
