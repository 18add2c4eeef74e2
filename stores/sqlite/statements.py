"""Statements that move many rows in one step.

Python gives up the GIL at every step of a statement, and a busy event loop takes milliseconds to give it
back. So rows go in by one `VALUES` list, and come out joined into one value.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from sqlite3 import Connection
from typing import Any

SEPARATOR = b"\x1e"  # JSON never holds it, and in SQL it is char(30)

_MOST_PARAMETERS = 990  # SQLite before 3.32 allows 999


def insert(db: Connection, statement: str, rows: Sequence[Sequence[Any]]) -> None:
    """Runs a statement for all the rows. Its `{}` stands for the list after `VALUES`."""
    if not rows:
        return
    marks = f"({','.join('?' * len(rows[0]))})"
    step = _MOST_PARAMETERS // len(rows[0])
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        db.execute(statement.format(",".join([marks] * len(some))), list(chain.from_iterable(some)))


def among(db: Connection, statement: str, values: Collection[Any], *first: Any) -> Iterator[Any]:
    """Runs a statement for some values at a time, and yields each single result that is not null.

    Its `{}` stands for the list after `IN`. `first` are the parameters that come before that list.
    """
    values = list(values)
    for start in range(0, len(values), _MOST_PARAMETERS):
        some = values[start : start + _MOST_PARAMETERS]
        row = db.execute(statement.format(",".join("?" * len(some))), [*first, *some]).fetchone()
        if row and row[0] is not None:
            yield row[0]


def starting(prefix: str) -> dict[str, object]:
    """Returns the parameters for `x >= :low AND x < CAST(:high AS TEXT)`. No UTF-8 has the byte FF."""
    return {"low": prefix, "high": prefix.encode() + b"\xff"}


def unhex(text: str) -> str:
    """Undoes SQL's `hex`, which is how text that can hold any character comes out of a joined value."""
    return bytes.fromhex(text).decode()
