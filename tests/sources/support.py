"""Databases to read, and ways to compare what was read."""

import sqlite3
from contextlib import closing
from pathlib import Path
from time import time_ns

from reactivex import operators as rxop

import opencode_rx as oc
from benchmarks.database import Writer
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


def drop_1x(path):
    """Leaves only 2.x's copies of the sessions of 1.x, which are all that a 2.x server has."""
    for table in ("part", "message", "session"):
        execute(path, f"DROP TABLE {table}")


def type_in_1x(path, session):
    """Adds a session of 1.x with one turn, which ends now."""
    now = time_ns() // 1_000_000
    with closing(sqlite3.connect(path)) as sql, sql:
        writer = Writer(sql, major=1, output=10, seed=1)
        writer.now = now
        writer.id = lambda kind, new=writer.id: session if kind == "ses" else new(kind)
        writer.tick = lambda _: now
        writer.session("/project", steps=1)


def join_steps(path):
    """Moves the steps of each turn of 1.x into its last message, whose tokens stay those of the last step."""
    same_turn = """other.session_id = message.session_id
        AND json_extract(other.data, '$.parentID') = json_extract(message.data, '$.parentID')"""
    execute(
        path,
        f"""UPDATE part SET message_id = coalesce((
            SELECT max(other.id) FROM message, message other
            WHERE message.id = part.message_id AND {same_turn}
        ), message_id)""",
    )
    execute(
        path, "DELETE FROM message WHERE id NOT IN (SELECT message_id FROM part) AND data LIKE '%\"finish\"%'"
    )


def as_migrated(path):
    """Joins the steps of sessions from before 1.x had totals, which it then made from their messages."""
    join_steps(path)
    for column, field in (("tokens_input", "input"), ("tokens_cache_read", "cache.read")):
        tokens = f"total(json_extract(data, '$.tokens.{field}'))"
        execute(
            path,
            f"UPDATE session SET {column} = (SELECT {tokens} FROM message WHERE session_id = session.id)",
        )
    execute(path, "UPDATE session SET version = '1.2.6'")


def as_an_early_release(path):
    """Rewrites a database of 1.x to have one message a turn, with no reasons for finishing and no totals."""
    join_steps(path)
    execute(path, "UPDATE message SET data = json_remove(data, '$.finish')")
    execute(path, "UPDATE part SET data = json_remove(data, '$.reason')")
    execute(path, "ALTER TABLE session DROP COLUMN tokens_input")


def events_of(frames):
    return frames.pipe(op.standard(), rxop.to_list()).run()


def endings(events):
    return [(event.status, event.output) for event in events if isinstance(event, oc.Result)]


def spent(events):
    return oc.Usage.total([event.usage for event in events if isinstance(event, oc.UsageEvent)])
