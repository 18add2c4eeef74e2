"""Reads the messages of 1.x with their parts."""

from collections import defaultdict

from msgspec.json import Decoder

from opencode_rx.protocol.past import PastTurn
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v1.history import Stored, turns
from opencode_rx.protocol.v1.shapes import Message, Part
from opencode_rx.sources.database.tables import Rows

_OF_SESSION = "FROM message WHERE session_id = ? AND time_created >= ?"
_MESSAGES = f"SELECT CAST(data AS BLOB), id {_OF_SESSION} ORDER BY time_created, id"
_PARTS = f"""
    SELECT CAST(data AS BLOB), message_id || ' ' || id FROM part
    WHERE message_id IN (SELECT id {_OF_SESSION}) ORDER BY message_id, id
"""


class _MessageRow(Message, kw_only=True):
    """A message whose id is in a column, not in the JSON."""

    id: str = ""


class _PartRow(Part, kw_only=True):
    """A part whose ids are in columns, not in the JSON."""

    id: str = ""
    message_id: str = ""

    def __post_init__(self) -> None:
        """Drops the second copy of a finished command's output, which is half of a session's size."""
        if self.state and self.state.status == "completed" and self.state.metadata:
            self.state.metadata.pop("output", None)


_MESSAGE, _PART = Decoder(_MessageRow), Decoder(_PartRow)


def read_turns(rows: Rows, session: Info, start: int) -> list[PastTurn]:
    """Returns the turns made of the session's messages from `start` on."""
    parts: dict[str, list[Part]] = defaultdict(list)
    for part, ids in rows.decoded(_PART, _PARTS, session.id, start):
        part.message_id, _, part.id = ids.rpartition(" ")
        parts[part.message_id].append(part)
    messages = []
    for message, id in rows.decoded(_MESSAGE, _MESSAGES, session.id, start):
        message.id = id
        messages.append(Stored(message, parts[id]))
    return turns(session.id, messages, session.created)
