"""The tables of 2.x: a row for each session, and one for each message with all its content."""

from collections import defaultdict

from msgspec import Raw, field
from msgspec.json import Decoder

from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.past import Info, PastTurn
from opencode_rx.protocol.spend import Cache, Tokens, less
from opencode_rx.protocol.v2 import history
from opencode_rx.protocol.v2.history import Item, Stored, Times
from opencode_rx.protocol.v2.shapes import Model, Problem
from opencode_rx.sources.database.tables import ModelCall, Tables

_SESSIONS = """
    SELECT id, parent_id, title, directory, time_created, max(time_updated, coalesce((
        SELECT time_updated FROM session_message WHERE session_id = session_v2.id ORDER BY seq DESC LIMIT 1
    ), 0)), version,
    cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write
    FROM session_v2 WHERE {}
"""
_OF_SESSION = "FROM session_message WHERE session_id = ?1 AND time_created >= ?2"
# When it first starts, 2.x copies all the messages of 1.x, with their times. We read the originals.
_NO_COPY = "AND time_created NOT IN (SELECT time_created FROM message WHERE session_id = ?1)"
_ITEMS = "SELECT message_id, CAST(data AS BLOB) FROM session_part WHERE session_id = ? ORDER BY ordinal"


class _MessageRow(Stored, kw_only=True):
    """A message whose id and type are in columns, not in the JSON."""

    id: str = ""
    type: str = ""


class _Outline(Wire):
    """A message with its content left undecoded, since that is most of its size."""

    time: Times = field(default_factory=Times)
    model: Model | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    error: Problem | None = None
    outcome: str | None = None
    content: Raw = Raw()

    @property
    def was_refused(self) -> bool:
        """Whether the provider refused the request, which then cost nothing."""
        said_nothing = len(self.content) <= len("[]")
        return bool(self.error and self.error.type != "aborted" and said_nothing and not self.tokens)


_MESSAGE, _OUTLINE, _ITEM = Decoder(_MessageRow), Decoder(_Outline), Decoder(Item)


class V2Tables(Tables):
    columns = {  # noqa: RUF012
        "session_v2": """id parent_id title directory version time_created time_updated cost
            tokens_input tokens_output tokens_reasoning tokens_cache_read tokens_cache_write""",
        "session_message": "id session_id type seq time_created time_updated data",
    }

    def sessions(self, condition: str, *values: str) -> list[Info]:
        found = []
        for row in self._sql.execute(_SESSIONS.format(condition), values):
            id, parent_id, title, directory, created, updated, version, cost, *counts = row
            total = Tokens(counts[0], counts[1], counts[2], Cache(counts[3], counts[4])).usage(cost)
            began_on_v1 = version.startswith(("0.", "1.")) and not version.startswith("0.0.0")
            found.append(
                Info(id, parent_id, title, directory, updated, None if began_on_v1 else total, created)
            )
        return found

    def turns(self, session: Info, start: int) -> list[PastTurn]:
        items = self._items(session)
        messages: list[Stored] = []
        query = f"SELECT id, type, CAST(data AS BLOB) {self._own_messages} ORDER BY seq"
        for id, type, data in self._sql.execute(query, (session.id, start)):
            if message := self._decode(_MESSAGE, data, session):
                message.id, message.type = id, type
                if id in items:
                    message.content = tuple(items[id])
                messages.append(message)
        return history.turns(session.id, messages, session.created)

    def calls(self, session: Info) -> list[ModelCall]:
        query = f"""
            SELECT type, CAST(data AS BLOB) {self._own_messages}
            AND type IN ('assistant', 'compaction', 'idle') ORDER BY seq
        """
        calls: list[ModelCall] = []
        first_end = None
        for type, data in self._sql.execute(query, (session.id, session.created)):
            message = self._decode(_OUTLINE, data, session)
            if message is None:
                continue
            time = message.time.completed or message.time.created or session.created
            if type == "idle":
                first_end = first_end or time
            elif not message.was_refused:
                spent = message.tokens.usage(message.cost) if message.tokens else UNKNOWN
                calls.append((time, str(message.model) if message.model else None, spent))
        # The call that wrote the title is only in the session's total. It is billed to the first turn.
        counted = Usage.total([spent for _, _, spent in calls])
        if session.total and session.total.tokens > counted.tokens:
            calls.append((first_end or session.updated, None, less(session.total, counted)))
        return calls

    def last_step(self, session: Info) -> tuple[int, bool] | None:
        query = f"""
            SELECT type, time_created, CASE type WHEN 'idle' THEN CAST(data AS BLOB) END {self._own_messages}
            AND type IN ('user', 'assistant', 'compaction', 'idle') ORDER BY seq DESC LIMIT 2
        """
        rows = self._sql.execute(query, (session.id, session.created)).fetchall()
        if not rows:
            return None
        type, created, data = rows[0]
        if type != "idle":
            return created, False
        idle = self._decode(_OUTLINE, data, session)
        return rows[-1][1], bool(idle and idle.outcome == "succeeded")

    @property
    def _own_messages(self) -> str:
        """The SQL for a session's messages from a time on, less those that 1.x's tables have too."""
        return f"{_OF_SESSION} {_NO_COPY}" if "message" in self._names else _OF_SESSION

    def _items(self, session: Info) -> dict[str, list[Item]]:
        """Returns the content that is kept in a table of its own, which then replaces its message's."""
        items = defaultdict(list)
        if "session_part" in self._names:
            for message_id, data in self._sql.execute(_ITEMS, (session.id,)):
                if item := self._decode(_ITEM, data, session):
                    items[message_id].append(item)
        return items
