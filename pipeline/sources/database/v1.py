"""The tables of 1.x: a row for each session, each message and each part of a message."""

from collections import defaultdict

from msgspec.json import Decoder

from opencode_rx.events.usage import UNKNOWN
from opencode_rx.protocol.past import Info, PastTurn
from opencode_rx.protocol.v1 import history
from opencode_rx.protocol.v1.shapes import Message, Part, SessionInfo, Times, usage
from opencode_rx.sources.database.tables import ModelCall, Tables

_SESSIONS = """
    SELECT id, parent_id, title, directory, time_created, max(time_updated, coalesce((
        SELECT time_updated FROM message WHERE session_id = session.id ORDER BY time_created DESC LIMIT 1
    ), 0))
    FROM session WHERE {}
"""
_OF_SESSION = "FROM message WHERE session_id = ? AND time_created >= ?"
_MESSAGES = f"SELECT id, CAST(data AS BLOB) {_OF_SESSION} ORDER BY time_created, id"
_PARTS = f"""
    SELECT id, message_id, CAST(data AS BLOB) FROM part
    WHERE message_id IN (SELECT id {_OF_SESSION}) ORDER BY message_id, id
"""
_BARE_MESSAGES = f"SELECT CAST(data AS BLOB) {_OF_SESSION}"
_LAST_MESSAGE = f"SELECT time_created, CAST(data AS BLOB) {_OF_SESSION} ORDER BY time_created DESC LIMIT 1"


class _MessageRow(Message, kw_only=True):
    """A message whose id is in a column, not in the JSON."""

    id: str = ""


class _PartRow(Part, kw_only=True):
    """A part whose ids are in columns, not in the JSON."""

    id: str = ""
    message_id: str = ""


_MESSAGE, _PART = Decoder(_MessageRow), Decoder(_PartRow)


class V1Tables(Tables):
    columns = {  # noqa: RUF012
        "session": "id parent_id title directory time_created time_updated",
        "message": "id session_id time_created time_updated data",
        "part": "id message_id data",
    }

    def sessions(self, condition: str, *values: str) -> list[Info]:
        rows = self._sql.execute(_SESSIONS.format(condition), values)
        return [
            history.session_info(SessionInfo(id, parent_id, title, directory, Times(created, updated)))
            for id, parent_id, title, directory, created, updated in rows
        ]

    def turns(self, session: Info, start: int) -> list[PastTurn]:
        parts: dict[str, list[Part]] = defaultdict(list)
        for id, message_id, data in self._sql.execute(_PARTS, (session.id, start)):
            if part := self._decode(_PART, data, session):
                part.id, part.message_id = id, message_id
                parts[message_id].append(part)
        messages = []
        for id, data in self._sql.execute(_MESSAGES, (session.id, start)):
            if message := self._decode(_MESSAGE, data, session):
                message.id = id
                messages.append(history.Stored(message, parts[id]))
        return history.turns(session.id, messages, session.created)

    def calls(self, session: Info) -> list[ModelCall]:
        calls = []
        for (data,) in self._sql.execute(_BARE_MESSAGES, (session.id, session.created)).fetchall():
            message = self._decode(_MESSAGE, data, session)
            if message and message.role == "assistant":
                spent = usage(message.tokens, message.cost) if message.tokens else UNKNOWN
                if spent is not UNKNOWN or _reached_the_model(message):
                    time = message.time.completed or message.time.created or session.created
                    calls.append((time, message.model, spent))
        return calls

    def last_step(self, session: Info) -> tuple[int, bool] | None:
        for created, data in self._sql.execute(_LAST_MESSAGE, (session.id, session.created)).fetchall():
            message = self._decode(_MESSAGE, data, session)
            return created, bool(message and message.finish == "stop" and not message.error)
        return None


def _reached_the_model(message: Message) -> bool:
    """Whether a step with no figures cost something, unlike a refused request or a person's shell line."""
    if message.error:
        return message.error.name == "MessageAbortedError"
    return message.finish is not None or message.time.completed is None
