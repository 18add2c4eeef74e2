"""The tables of 2.x: a row for each session, and one for each message with all its content."""

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from opencode_rx.events.usage import Usage
from opencode_rx.protocol.session_info import Info, real_title
from opencode_rx.protocol.spend import Cache, Tokens, less
from opencode_rx.sources.database.spend import Batch, Billed, Period
from opencode_rx.sources.database.tables import Rows, Tables

if TYPE_CHECKING:
    from opencode_rx.protocol.past import PastTurn

_SESSIONS = """
    SELECT id, parent_id, title, directory, time_created, time_updated, max(time_updated, coalesce((
        SELECT time_updated FROM session_message WHERE session_id = session_v2.id ORDER BY seq DESC LIMIT 1
    ), 0)), version GLOB '1.*' OR version GLOB '0.[1-9]*',
    cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write
    FROM session_v2 WHERE {}
"""
# A `+` keeps SQLite on the index by `seq`. On another, it would copy whole messages in order to sort them.
_OF_SESSION = "FROM session_message WHERE session_id = ?1 AND +time_created >= ?2"
# When it first starts, 2.x copies all the messages of 1.x, with their times. We read the originals.
_NO_COPY = "AND time_created NOT IN (SELECT time_created FROM message WHERE session_id = ?1)"
_LAST_COPY = "SELECT max(time_updated) FROM session_message WHERE id IN (SELECT id FROM message)"


class _Model(Struct, frozen=True, gc=False):
    id: str
    provider: str = field(name="providerID")


class _Error(Struct):
    type: str = ""


class _Outline(Billed, gc=False):
    """What a report needs of a message. Its content, which is most of its size, is left undecoded."""

    model: _Model | None = None
    error: _Error | None = None
    finish: str | None = None
    outcome: str | None = None
    content: Raw = Raw()

    @property
    def reached_the_model(self) -> bool:
        """Whether a step with no figures cost something, unlike a refused request or a person's command."""
        if self.error:
            return self.error.type == "aborted" or len(self.content) != len("[]")
        # Only the copy of a command that was run on 1.x has ended with a cost of 0 and no `finish`.
        return self.finish is not None or self.time.completed is None or self.cost is None


_OUTLINE = Decoder(_Outline)


class V2Tables(Tables):
    columns = {  # noqa: RUF012
        "session_v2": """id parent_id title directory version time_created time_updated cost
            tokens_input tokens_output tokens_reasoning tokens_cache_read tokens_cache_write""",
        "session_message": "id session_id type seq time_created time_updated data",
    }
    served = True

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self._own_messages = f"{_OF_SESSION} {_NO_COPY}" if "message" in rows.tables else _OF_SESSION
        self._select = f"SELECT CAST(data AS BLOB), type = 'idle' {self._own_messages}"

    def copied_until(self) -> int:
        if "message" not in self._rows.tables:
            return 0
        return int(self._rows.execute(_LAST_COPY).fetchone()[0] or 0)

    def sessions(self, condition: str, *values: str) -> list[Info]:
        found = []
        for row in self._rows.execute(_SESSIONS.format(condition), values):
            id, parent_id, title, directory, created, described, updated, began_on_v1, cost, *counts = row
            input, output, reasoning, read, write = counts
            # The total of a session from 1.x includes a fork's copies, and would pass for a title's spend.
            total = None if began_on_v1 else Tokens(input, output, reasoning, Cache(read, write)).usage(cost)
            found.append(
                Info(id, parent_id, real_title(title), directory, updated, total, created, described)
            )
        return found

    def turns(self, session: Info, start: int) -> "list[PastTurn]":
        from opencode_rx.sources.database.v2.messages import read_turns

        return read_turns(self._rows, self._own_messages, session, start)

    def spend(self, session: Info, period: Period) -> list[Batch]:
        alike: dict[tuple[_Model | None, bool, bool], list[_Outline]] = defaultdict(list)
        ends = []
        query = f"{self._select} AND +type IN ('assistant', 'compaction', 'idle') ORDER BY seq"
        for message, is_idle in self._rows.decoded(_OUTLINE, query, session.id, session.created):
            counted = message.tokens.input > 0 or message.tokens.output > 0
            if is_idle:
                ends.append(message.time.completed or message.time.created)
            elif counted or message.reached_the_model:
                alike[message.model, counted, not message.cost].append(message)
        batches = []
        for (model, *_), calls in alike.items():
            batches += Batch.of(calls, f"{model.provider}/{model.id}" if model else None, period)
        # The call that wrote the title is only in the session's total. It is billed to the first turn.
        known = Usage.total([batch.usage for batch in batches])
        if session.total and session.total.tokens > known.tokens:
            time = min(ends, default=session.updated)
            batches.append(Batch(time, time, None, 1, less(session.total, known)))
        return batches

    def last_step(self, session: Info) -> tuple[int, bool] | None:
        query = f"""{self._select} AND +type IN ('user', 'assistant', 'compaction', 'idle')
            ORDER BY seq DESC LIMIT 2"""
        last = self._rows.decoded(_OUTLINE, query, session.id, session.created)
        if not last:
            return None
        starts = [message.time.created for message, is_idle in last if not is_idle]
        return max(starts, default=session.created), last[0][0].outcome == "succeeded"
