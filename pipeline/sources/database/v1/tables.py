"""The tables of 1.x: a row for each session, each message and each part of a message."""

from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.json import Decoder

from opencode_rx.protocol.session_info import Info, real_title
from opencode_rx.sources.database.spend import Batch, Billed, Period
from opencode_rx.sources.database.tables import Tables

if TYPE_CHECKING:
    from opencode_rx.protocol.past import PastTurn

_SESSIONS = """
    SELECT id, parent_id, title, directory, time_created, max(time_updated, coalesce((
        SELECT time_updated FROM message WHERE session_id = session.id ORDER BY time_created DESC LIMIT 1
    ), 0))
    FROM session WHERE {}
"""
_MESSAGES = """
    SELECT CAST(data AS BLOB), time_created FROM message WHERE session_id = ? AND time_created >= ?
    ORDER BY time_created
"""
_LAST_MESSAGE = f"{_MESSAGES} DESC, id DESC LIMIT 1"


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


_OUTLINE = Decoder(_Outline)


class V1Tables(Tables):
    columns = {  # noqa: RUF012
        "session": "id parent_id title directory time_created time_updated",
        "message": "id session_id time_created time_updated data",
        "part": "id message_id data",
    }

    def sessions(self, condition: str, *values: str) -> list[Info]:
        rows = self._rows.execute(_SESSIONS.format(condition), values)
        return [
            Info(id, parent_id, real_title(title), directory, updated, None, created)
            for id, parent_id, title, directory, created, updated in rows
        ]

    def turns(self, session: Info, start: int) -> "list[PastTurn]":
        from opencode_rx.sources.database.v1.messages import read_turns

        return read_turns(self._rows, session, start)

    def spend(self, session: Info, period: Period) -> list[Batch]:
        alike: dict[tuple[str | None, str | None, bool, Hashable], list[_Outline]] = defaultdict(list)
        for message, created in self._rows.decoded(_OUTLINE, _MESSAGES, session.id, session.created):
            tokens = message.tokens
            counted = tokens.input > 0 or tokens.output > 0
            if counted or (message.role == "assistant" and message.reached_the_model):
                overlap = tokens.reasoning > 0 and tokens.overlaps()
                kind = period(message.time.completed or created), counted, not message.cost
                alike[message.provider, message.model, overlap, kind].append(message)
        return [
            Batch.of(calls, f"{provider}/{model}" if provider and model else None, overlap)
            for (provider, model, overlap, _), calls in alike.items()
        ]

    def last_step(self, session: Info) -> tuple[int, bool] | None:
        for message, created in self._rows.decoded(_OUTLINE, _LAST_MESSAGE, session.id, session.created):
            return created, message.finish == "stop" and not message.error
        return None
