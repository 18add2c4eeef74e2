"""The tables of 1.x: a row for each session, each message and each part of a message."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from opencode_rx.protocol.session_info import Info, real_title
from opencode_rx.sources.database.spend import Batch, Billed, Period
from opencode_rx.sources.database.tables import Rows, Tables

if TYPE_CHECKING:
    from opencode_rx.protocol.past import PastTurn

_SESSIONS = """
    SELECT id, parent_id, title, directory, time_created, time_updated, max(time_updated, coalesce((
        SELECT time_updated FROM message WHERE session_id = session.id ORDER BY time_created DESC LIMIT 1
    ), 0))
    FROM session WHERE {}
"""
_MESSAGES = """
    SELECT CAST(data AS BLOB), rowid FROM message WHERE session_id = ? AND time_created >= ?
    ORDER BY time_created
"""
_LAST_MESSAGE = f"{_MESSAGES} DESC, id DESC LIMIT 1"
_STEPS = """
    SELECT CAST(data AS BLOB), id FROM part
    WHERE message_id = (SELECT id FROM message WHERE session_id = ? AND rowid = ?)
    AND instr(CAST(data AS BLOB), CAST('"step-finish"' AS BLOB))
"""
_PARTS = """
    SELECT message.rowid, part.rowid FROM message JOIN part ON message_id = message.id
    WHERE message.session_id = ?
"""
# Totals came shortly before 1.15. For the sessions that were there by then, they were made from the messages.
_TOTAL_OF_PARTS = """
    SELECT tokens_input + tokens_cache_read FROM session
    WHERE id = ? AND NOT (version GLOB '0.*' OR version GLOB '1.[0-9].*' OR version GLOB '1.1[0-4].*')
"""


class _Error(Struct):
    name: str = ""


class _Outline(Billed, gc=False):
    """What a report needs of a message."""

    role: str = ""
    provider: str | None = field(default=None, name="providerID")
    model: str | None = field(default=None, name="modelID")
    finish: str | None = None
    error: _Error | None = None

    @property
    def reached_the_model(self) -> bool:
        """Whether a step with no figures cost something, unlike a refused request or a person's command."""
        if self.error:
            return self.error.name == "MessageAbortedError"
        return self.finish is not None or self.time.completed is None


class _Part(Billed, gc=False):
    """What a report needs of a part."""

    type: str = ""
    reason: str | None = None


_OUTLINE, _PART = Decoder(_Outline), Decoder(_Part)


class V1Tables(Tables):
    columns = {  # noqa: RUF012
        "session": "id parent_id title directory time_created time_updated",
        "message": "id session_id time_created time_updated data",
        "part": "id message_id data",
    }
    served = False

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self._has_totals = {"tokens_input", "tokens_cache_read", "version"} <= rows.columns("session")

    def sessions(self, condition: str, *values: str) -> list[Info]:
        rows = self._rows.execute(_SESSIONS.format(condition), values)
        return [
            Info(id, parent_id, real_title(title), directory, updated, None, created, described)
            for id, parent_id, title, directory, created, described, updated in rows
        ]

    def turns(self, session: Info, start: int) -> "list[PastTurn]":
        from opencode_rx.sources.database.v1.messages import read_turns

        return read_turns(self._rows, session, start)

    def spend(self, session: Info, period: Period) -> list[Batch]:
        alike: dict[tuple[str | None, str | None, bool, bool, bool], list[_Outline]] = defaultdict(list)
        for step in self._steps(session):
            tokens = step.tokens
            counted = tokens.input > 0 or tokens.output > 0
            if counted or step.reached_the_model:
                overlap = tokens.reasoning > 0 and tokens.overlaps()
                alike[step.provider, step.model, overlap, counted, not step.cost].append(step)
        batches = []
        for (provider, model, overlap, *_), calls in alike.items():
            batches += Batch.of(calls, f"{provider}/{model}" if provider and model else None, period, overlap)
        return batches

    def last_step(self, session: Info) -> tuple[int, bool] | None:
        for message, _ in self._rows.decoded(_OUTLINE, _LAST_MESSAGE, session.id, session.created):
            return message.time.created, message.finish == "stop" and not message.error
        return None

    def _steps(self, session: Info) -> list[_Outline]:
        """Returns the session's assistant messages, with one that holds several steps split into those.

        Such a message has the tokens of its last step alone, and only its parts have them all. We also go by
        the parts of a message with no `finish`, which was cut short or is from an early release.
        """
        messages = self._rows.decoded(_OUTLINE, _MESSAGES, session.id, session.created)
        taken = sum([message.tokens.input + message.tokens.cache.read for message, _ in messages])
        several = self._with_several_steps(session, taken)
        steps = []
        for message, rowid in messages:
            if message.finish and rowid not in several:
                steps.append(message)
            elif message.role == "assistant":
                steps += self._split(message, session, rowid) or [message]
        return steps

    def _with_several_steps(self, session: Info, taken: int) -> set[int]:
        """Returns the messages that hold several steps. `taken` is the input tokens of all the messages.

        Parts are most of the file, so we look at none if the session's total agrees with `taken`.
        """
        total = self._rows.execute(_TOTAL_OF_PARTS, (session.id,)).fetchone() if self._has_totals else None
        if total and taken >= total[0]:
            return set()
        parts = self._rows.execute(_PARTS, (session.id,)).fetchall()
        steps = Counter(
            message for message, part in parts if b'"step-finish"' in self._rows.peek("part", part)
        )
        return {message for message, count in steps.items() if count > 1}

    def _split(self, message: _Outline, session: Info, rowid: int) -> list[_Outline]:
        """Returns a copy of the message for each step that it finished, with that step's spend."""
        return [
            replace(message, tokens=part.tokens, cost=part.cost, finish=part.reason or "stop", error=None)
            for part, _ in self._rows.decoded(_PART, _STEPS, session.id, rowid)
            if part.type == "step-finish"
        ]
