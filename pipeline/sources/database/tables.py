"""What we read from the tables of one OpenCode version."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from msgspec.json import Decoder

from opencode_rx.protocol.lenient_json import mend
from opencode_rx.protocol.session_info import Info
from opencode_rx.sources.database.spend import Batch, Period

if TYPE_CHECKING:
    from opencode_rx.protocol.past import PastTurn

T = TypeVar("T")


class Rows:
    """Runs queries, and decodes the JSON that OpenCode keeps in each row's `data` column.

    A row that we cannot decode is passed over, and `skip` is told why, so that it does not hide a
    whole history.
    """

    def __init__(self, sql: sqlite3.Connection, tables: set[str], skip: Callable[[str], None]) -> None:
        self.execute = sql.execute
        self.tables = tables  # the names of all those in the file
        self._open = sql.blobopen
        self._skip = skip

    def columns(self, table: str) -> set[str]:
        """Returns the names of a table's columns, or none if there is no such table."""
        return {row[1] for row in self.execute(f"PRAGMA table_info({table})")}

    def peek(self, table: str, rowid: int) -> bytes:
        """Returns the start of a row's JSON. Any query would read all of it, which can be megabytes."""
        with self._open(table, "data", rowid, readonly=True) as data:
            return data.read(1024)

    def decoded(self, decoder: Decoder[T], query: str, session: str, *more: Any) -> list[tuple[T, Any]]:
        """Runs a query for a session's JSON and one other column, and returns both with the JSON decoded."""
        readable, decode = [], decoder.decode
        for data, other in self.execute(query, (session, *more)):
            try:
                try:
                    value = decode(data)
                except (ValueError, TypeError):
                    value = decode(mend(data or b""))
            except (ValueError, RecursionError) as error:
                self._skip(f"Skipped a row of session {session} that cannot be read: {error}.")
            else:
                readable.append((value, other))
        return readable


class Tables(ABC):
    """The tables of one version. Times are milliseconds since 1970."""

    columns: ClassVar[dict[str, str]]  # the columns that we need, by table; the sessions' table is first
    served: ClassVar[bool]  # whether the version's terminals work through a server that we can follow

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def copied_until(self) -> int:
        """Returns the time up to which these tables have copies of another version's messages, or 0."""
        return 0

    @abstractmethod
    def sessions(self, condition: str, *values: str) -> list[Info]:
        """Returns the sessions that meet an SQL condition. `updated` covers their newest message too."""

    @abstractmethod
    def turns(self, session: Info, start: int) -> "list[PastTurn]":
        """Returns the turns made of the session's messages from `start` on."""

    @abstractmethod
    def spend(self, session: Info, period: Period) -> list[Batch]:
        """Returns the session's own model calls, which a fork's copies are not."""

    @abstractmethod
    def last_step(self, session: Info) -> tuple[int, bool] | None:
        """Returns when the last prompt or step began, and whether its turn plainly completed."""
