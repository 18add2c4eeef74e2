"""Reads the messages that 1.x has stored, including those that it refuses to list.

1.x checks a page of messages against its own schema if that page reaches the start of the session. A prompt
that asked for structured output fails the check, so the page is answered with 400. Pages that stop short of
the start go unchecked, so all but the session's very first message can be read that way.
"""

import msgspec

from opencode_rx.client.api.http import Http, unless_missing
from opencode_rx.client.api.v1.http import session_path
from opencode_rx.errors import ServerError
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.v1.history import Stored
from opencode_rx.protocol.v1.shapes import Message, Part, SessionInfo, Times

ALL = 10**9  # as a limit
_MOST_SKIPPED = 500  # sessions. The server makes an SQL term of each, and SQLite takes 1,000 terms.
_PAGE = 256


class _Change(Wire):
    info: dict[str, object] | None = None  # a session or a message
    part: Part | None = None


class _Logged(Wire):
    """One entry of the server's own log of changes."""

    type: str
    data: _Change
    session: str = msgspec.field(name="aggregate_id")


async def newest(http: Http, session: str, limit: int = ALL) -> list[Stored]:
    """Returns the last `limit` messages of a session, oldest first. A session that is gone has none."""
    try:
        found = await unless_missing(http.read(list[Stored], f"{session_path(session)}/message", limit=limit))
    except ServerError as error:
        if not is_unlistable(error):
            raise
        return await _piece_by_piece(http, session, error)
    return found or []


def is_unlistable(error: ServerError) -> bool:
    """Tells whether the server refused to show a message because of its `format`."""
    return error.status == 400 and "OutputFormat" in str(error)


async def _piece_by_piece(http: Http, session: str, refusal: ServerError) -> list[Stored]:
    """Reads backwards, with a page half the size after each refusal, until only the first message is left."""
    path = f"{session_path(session)}/message"
    messages: list[Stored] = []
    before, limit = None, _PAGE
    while limit:
        try:
            response = await http.fetch("GET", path, None, {"limit": limit, "before": before})
        except ServerError as error:
            if not is_unlistable(error):
                raise
            limit //= 2
            continue
        messages[:0] = http.decode(list[Stored], response, f"GET {path}")
        before = response.headers.get("x-next-cursor")
        if not before:
            return messages
    first = await _from_log(http, session) or _implied(messages)
    if not first:
        raise refusal
    return [first, *messages]


async def _from_log(http: Http, session: str) -> Stored | None:
    """Rebuilds a session's first message from the server's log of changes.

    That route gives all that it has of every session that the request does not tell it to skip. So it is of
    no use on a server with very many sessions.
    """
    listed = await http.read(
        list[SessionInfo], "/experimental/session", directory=None, archived="true", limit=_MOST_SKIPPED + 1
    )
    if len(listed) > _MOST_SKIPPED:
        return None
    skipped = {other.id: ALL for other in listed if other.id != session}
    log = await unless_missing(http.send(list[_Logged], "POST", "/sync/history", skipped))
    first: Message | None = None
    parts: dict[str, Part] = {}
    for entry in log or ():
        change = entry.data
        if entry.session != session:
            continue
        if entry.type.startswith("message.updated") and change.info and not first:
            if change.info.get("format"):
                first = msgspec.convert(change.info, Message)
        elif first and change.part and change.part.message_id == first.id:
            parts[change.part.id] = change.part
    return Stored(first, list(parts.values())) if first else None


def _implied(later: list[Stored]) -> Stored | None:
    """Stands in for an unreadable first prompt, with the id and the time that its answer tells."""
    answer = later[0].info if later else None
    if not (answer and answer.parent_id):
        return None
    prompt = Message(answer.parent_id, "user", session_id=answer.session_id, time=Times(answer.time.created))
    return Stored(prompt, [])
