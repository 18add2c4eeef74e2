"""Reads the messages of 2.x with their content."""

from collections import defaultdict

from msgspec.json import Decoder

from opencode_rx.protocol.past import PastTurn
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v2.history import Item, Stored, turns
from opencode_rx.sources.database.tables import Rows

_ITEMS = """
    SELECT CAST(data AS BLOB), message_id FROM session_part WHERE session_id = ? ORDER BY message_id, ordinal
"""


class _MessageRow(Stored, kw_only=True):
    """A message whose id and type are in columns, not in the JSON."""

    id: str = ""
    type: str = ""


_MESSAGE, _ITEM = Decoder(_MessageRow), Decoder(Item)


def read_turns(rows: Rows, selection: str, session: Info, start: int) -> list[PastTurn]:
    """Returns the turns made of the messages that `selection`, an SQL clause, picks from `start` on."""
    items = defaultdict(list)
    if "session_part" in rows.tables:  # content that is kept here replaces that of its message
        for item, message_id in rows.decoded(_ITEM, _ITEMS, session.id):
            items[message_id].append(item)
    messages: list[Stored] = []
    query = f"SELECT CAST(data AS BLOB), type || ' ' || id {selection} ORDER BY seq"
    for message, names in rows.decoded(_MESSAGE, query, session.id, start):
        message.type, _, message.id = names.partition(" ")
        if message.id in items:
            message.content = tuple(items[message.id])
        messages.append(message)
    return turns(session.id, messages, session.created)
