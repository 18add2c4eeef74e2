"""Databases to read, and ways to compare what was read."""

import sqlite3
from contextlib import closing
from pathlib import Path

from reactivex import operators as rxop

import opencode_rx as oc
from opencode_rx import operators as op

SAMPLES = Path(__file__).parent / "samples"
VERSIONS = ("1.19.5", "2.2.5")


def restore(version, folder):
    """Returns the path of a fresh copy of a real database."""
    path = Path(folder, "opencode", "opencode.db")
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(f"BEGIN; {(SAMPLES / version / 'database.sql').read_text()} COMMIT;")
        sql.execute("PRAGMA journal_mode = WAL")
    return path


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as sql, sql:
        return sql.execute(statement, values).fetchall()


def events_of(frames):
    return frames.pipe(op.standard(), rxop.to_list()).run()


def endings(events):
    return [(event.status, event.output) for event in events if isinstance(event, oc.Result)]


def spent(events):
    return oc.Usage.total([event.usage for event in events if isinstance(event, oc.UsageEvent)])
