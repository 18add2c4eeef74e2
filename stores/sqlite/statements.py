"""Statements that move many rows in one step.

Python gives up the GIL at every step of a statement, and a busy event loop takes milliseconds to give it
back. So rows go in by one `VALUES` list or as one JSON text, and come out joined into one value.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER, Connection
from typing import Any

import msgspec

SEPARATOR = b"\x1e"  # JSON never holds it, and in SQL it is char(30)

_MOST_ROWS = 512


def with_rows(db: Connection, statement: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Runs a statement for some rows at a time, and returns the single result of each run, if it has one.

    Its `{}` stands for the list after `VALUES`. The length of that list is always a power of two, so that
    SQLite soon has every such statement compiled.
    """
    results: list[Any] = []
    width = len(rows[0]) if rows else 1
    most = min(_MOST_ROWS, db.getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // width)
    start = 0
    while start < len(rows):
        count = 1 << (min(most, len(rows) - start).bit_length() - 1)
        values = list(chain.from_iterable(rows[start : start + count]))
        results += db.execute(_filled(statement, width, count), values).fetchone() or ()
        start += count
    return results


@cache
def _filled(statement: str, width: int, count: int) -> str:
    row = f"({','.join('?' * width)})"
    return statement.format(",".join([row] * count))


def as_json(value: object) -> str:
    """Returns a parameter for `json_each`, the quickest way in for short texts. They must have no NUL."""
    return msgspec.json.encode(value).decode()


def starting(prefix: str) -> dict[str, object]:
    """Returns the parameters for `x >= :low AND x < CAST(:high AS TEXT)`. No UTF-8 has the byte FF."""
    return {"low": prefix, "high": prefix.encode() + b"\xff"}
