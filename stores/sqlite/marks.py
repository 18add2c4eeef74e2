"""The marks of streams in SQL. Each function runs inside a transaction, and serves many streams at once.

Marks travel as JSON, in which SQLite ends a text at a NUL. So a NUL is stored as U+0001 U+0002, and U+0001
itself as U+0001 U+0003.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from opencode_rx.stores.sqlite.statements import as_json, with_rows

_FIND = """
    SELECT json_group_array(json_array(stream, marks.key, marks.value))
    FROM (VALUES {}) CROSS JOIN json_each(column2) AS wanted
    CROSS JOIN marks ON stream = column1 AND marks.key = wanted.key
"""
_SET = "REPLACE INTO marks SELECT column1, key, value, column2 FROM (VALUES {}) CROSS JOIN json_each(column3)"
_UNSET = """
    DELETE FROM marks WHERE stream = ? AND value = '' AND key IN (SELECT key FROM json_each(?))
"""


class NewMarks(NamedTuple):
    """The marks that one append changes, and the stream's last number after it. "" removes a mark."""

    stream_id: int
    last: int
    values: Mapping[str, str]


def find(db: Connection, wanted: Sequence[tuple[int, Collection[str]]]) -> defaultdict[int, dict[str, str]]:
    """Returns, by the id of each stream, those of its wanted marks that exist."""
    rows = [(stream_id, _packed(dict.fromkeys(keys, ""))) for stream_id, keys in wanted]
    found: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for joined in with_rows(db, _FIND, rows):
        for stream_id, key, value in msgspec.json.decode(joined):
            found[stream_id][_unescaped(key)] = _unescaped(value)
    return found


def write(db: Connection, changes: Sequence[NewMarks]) -> None:
    """Makes the changes in order."""
    with_rows(db, _SET, [(stream_id, last, _packed(values)) for stream_id, last, values in changes])
    for stream_id, _, values in changes:
        if not all(values.values()):
            db.execute(_UNSET, [stream_id, _packed(values)])


def drop_old(db: Connection, stream_id: int, first: int) -> None:
    """Drops the marks that were set by appends which ended before the event `first`."""
    db.execute("DELETE FROM marks WHERE stream = ? AND seq < ?", [stream_id, first])


def _packed(marks: Mapping[str, str]) -> str:
    text = as_json(marks)
    if "\\u000" in text:
        return as_json({_escaped(key): _escaped(value) for key, value in marks.items()})
    return text


def _escaped(text: str) -> str:
    return text.replace("\1", "\1\3").replace("\0", "\1\2")


def _unescaped(text: str) -> str:
    return text.replace("\1\2", "\0").replace("\1\3", "\1") if "\1" in text else text
