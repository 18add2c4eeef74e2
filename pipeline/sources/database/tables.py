"""What we read from the tables of one OpenCode version."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeVar

from msgspec.json import Decoder

from opencode_rx.events.usage import Usage
from opencode_rx.protocol.lenient_json import mend
from opencode_rx.protocol.past import Info, PastTurn

T = TypeVar("T")

ModelCall = tuple[int, str | None, Usage]
"""When a call ended, its `provider/model`, and what it spent."""


class Tables(ABC):
    """The tables of one version. Times are milliseconds since 1970.

    OpenCode keeps each message as JSON in a column named `data`. A row whose JSON we cannot read is
    passed over, and `skip` is told why, so that one bad row does not hide a whole history.
    """

    columns: ClassVar[dict[str, str]]  # the columns that we need, by table; the sessions' table is first

    def __init__(self, sql: sqlite3.Connection, names: set[str], skip: Callable[[str], None]) -> None:
        self._sql = sql
        self._names = names  # of all the tables in the file
        self._skip = skip

    @abstractmethod
    def sessions(self, condition: str, *values: str) -> list[Info]:
        """Returns the sessions that meet an SQL condition. `updated` covers their newest message too."""

    @abstractmethod
    def turns(self, session: Info, start: int) -> list[PastTurn]:
        """Returns the turns made of the session's messages from `start` on."""

    @abstractmethod
    def calls(self, session: Info) -> list[ModelCall]:
        """Returns the session's model calls. This reads far less than `turns` does."""

    @abstractmethod
    def last_step(self, session: Info) -> tuple[int, bool] | None:
        """Returns when the last prompt or step began, and whether its turn plainly completed."""

    def _decode(self, decoder: Decoder[T], data: bytes, session: Info) -> T | None:
        try:
            try:
                return decoder.decode(data)
            except ValueError:
                return decoder.decode(mend(data or b""))
        except (ValueError, TypeError, RecursionError) as error:
            self._skip(f"Skipped a row of session {session.id} that cannot be read: {error}.")
            return None
