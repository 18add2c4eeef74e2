"""The tables of each format. `docs/storage-format.md` describes them. A released migration never changes."""

from sqlite3 import Connection

from sqlite_utils import Database, Migrations

from opencode_rx.stores.sqlite.format import APPLICATION_ID

migrations = Migrations("opencode-rx")

_FORMAT_1 = """
CREATE TABLE streams (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    fence INTEGER NOT NULL,
    expires_at INTEGER
);
CREATE INDEX streams_expiry ON streams (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE events (
    stream INTEGER NOT NULL REFERENCES streams (id),
    seq INTEGER NOT NULL,
    type TEXT NOT NULL,
    session_id TEXT,
    root_session_id TEXT,
    subagent_task_id TEXT,
    time INTEGER,
    event TEXT NOT NULL,
    PRIMARY KEY (stream, seq)
);
CREATE TABLE writers (
    stream INTEGER NOT NULL REFERENCES streams (id),
    writer TEXT NOT NULL,
    batch INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    PRIMARY KEY (stream, writer)
) WITHOUT ROWID;
CREATE TABLE calls (
    call_id TEXT NOT NULL PRIMARY KEY,
    event TEXT NOT NULL
);
CREATE VIEW usage AS SELECT
    call_id,
    datetime(json_extract(event, '$.time') / 1000, 'unixepoch') AS time,
    date(json_extract(event, '$.time') / 1000, 'unixepoch') AS day,
    json_extract(event, '$.model') AS model,
    json_extract(event, '$.purpose') AS purpose,
    json_extract(event, '$.root_session_id') AS root_session_id,
    json_extract(event, '$.session_id') AS session_id,
    json_extract(event, '$.subagent_task_id') AS subagent_task_id,
    json_extract(event, '$.usage.input_tokens') AS input_tokens,
    json_extract(event, '$.usage.output_tokens') AS output_tokens,
    json_extract(event, '$.usage.cache_read_tokens') AS cache_read_tokens,
    json_extract(event, '$.usage.cache_write_tokens') AS cache_write_tokens,
    json_extract(event, '$.usage.reasoning_tokens') AS reasoning_tokens,
    json_extract(event, '$.usage.cost_usd') AS cost_usd,
    json_extract(event, '$.cost_source') AS cost_source,
    json_extract(event, '$.usage.complete') AS complete
FROM calls;
CREATE TABLE records (
    key TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL,
    version INTEGER NOT NULL,
    expires_at INTEGER
);
CREATE INDEX records_expiry ON records (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE counted (
    account TEXT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (account, entry)
) WITHOUT ROWID;
CREATE TABLE sums (
    account TEXT NOT NULL,
    name TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (account, name)
) WITHOUT ROWID;
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL
)
"""

_FORMAT_2_TABLES = """
CREATE TABLE marks (
    stream INTEGER NOT NULL REFERENCES streams (id),
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (stream, key)
) WITHOUT ROWID;
CREATE TABLE index_rows (
    key TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX streams_listed ON streams (name) WHERE state != 'deleted'
"""

# A fact that is in several streams is one row of a view.
_FORMAT_2_VIEWS = """
DROP VIEW usage;
CREATE VIEW usage AS SELECT
    json_extract(value, '$.call_id') AS call_id,
    datetime(json_extract(value, '$.time') / 1000, 'unixepoch') AS time,
    date(json_extract(value, '$.time') / 1000, 'unixepoch') AS day,
    json_extract(value, '$.model') AS model,
    json_extract(value, '$.purpose') AS purpose,
    json_extract(value, '$.root_session_id') AS root_session_id,
    json_extract(value, '$.session_id') AS session_id,
    json_extract(value, '$.subagent_task_id') AS subagent_task_id,
    json_extract(value, '$.usage.input_tokens') AS input_tokens,
    json_extract(value, '$.usage.output_tokens') AS output_tokens,
    json_extract(value, '$.usage.cache_read_tokens') AS cache_read_tokens,
    json_extract(value, '$.usage.cache_write_tokens') AS cache_write_tokens,
    json_extract(value, '$.usage.reasoning_tokens') AS reasoning_tokens,
    json_extract(value, '$.usage.cost_usd') AS cost_usd,
    json_extract(value, '$.cost_source') AS cost_source,
    json_extract(value, '$.usage.complete') AS complete,
    json_extract(value, '$.origin') AS origin,
    (
        SELECT json_extract(session.value, '$.project') FROM index_rows AS session
        WHERE session.key = 'session/'
            || replace(replace(json_extract(call.value, '$.root_session_id'), '%', '%25'), '/', '%2F')
    ) AS project,
    json_extract(value, '$.duration_ms') AS duration_ms,
    json_extract(value, '$.first_token_ms') AS first_token_ms,
    json_extract(value, '$.finish') AS finish
FROM index_rows AS call WHERE key >= 'call/' AND key < 'call0';
CREATE VIEW tool_calls AS SELECT
    json_extract(used, '$.tool_use_id') AS tool_use_id,
    datetime(json_extract(used, '$.time') / 1000, 'unixepoch') AS time,
    date(json_extract(used, '$.time') / 1000, 'unixepoch') AS day,
    json_extract(used, '$.tool_name') AS tool_name,
    json_extract(used, '$.kind') AS kind,
    json_extract(used, '$.target') AS target,
    json_extract(ended, '$.duration_ms') AS duration_ms,
    json_extract(ended, '$.is_error') AS is_error,
    json_extract(ended, '$.exit_code') AS exit_code,
    json_extract(used, '$.root_session_id') AS root_session_id,
    json_extract(used, '$.session_id') AS session_id,
    json_extract(used, '$.subagent_task_id') AS subagent_task_id,
    json_extract(used, '$.origin') AS origin
FROM (
    SELECT
        max(CASE type WHEN 'tool_use' THEN json_remove(event, '$.input') END) AS used,
        max(CASE type WHEN 'tool_result' THEN json_remove(event, '$.output', '$.calls') END) AS ended
    FROM events WHERE type IN ('tool_use', 'tool_result')
    GROUP BY session_id, json_extract(event, '$.tool_use_id')
) WHERE used IS NOT NULL;
CREATE VIEW turns AS SELECT
    json_extract(coalesce(ended, started), '$.turn_id') AS turn_id,
    datetime(json_extract(coalesce(started, ended), '$.time') / 1000, 'unixepoch') AS time,
    date(json_extract(coalesce(started, ended), '$.time') / 1000, 'unixepoch') AS day,
    session_id,
    json_extract(started, '$.directory') AS project,
    json_extract(coalesce(ended, started), '$.origin') AS origin,
    coalesce(json_extract(ended, '$.status'), 'running') AS status,
    json_extract(ended, '$.duration_ms') AS duration_ms,
    json_extract(ended, '$.usage.input_tokens') AS input_tokens,
    json_extract(ended, '$.usage.output_tokens') AS output_tokens,
    json_extract(ended, '$.usage.cost_usd') AS cost_usd,
    json_extract(ended, '$.usage.complete') AS complete,
    CASE json_type(ended, '$.changes') WHEN 'array' THEN json_array_length(ended, '$.changes') END
        AS files_changed,
    json_extract(ended, '$.error.kind') AS error_kind,
    json_extract(ended, '$.output') AS output
FROM (
    SELECT
        session_id,
        max(CASE type WHEN 'turn_started' THEN event END) AS started,
        -- A failure may only say that one reader lost sight of the turn, so any other result comes first.
        coalesce(
            max(CASE WHEN type = 'result' AND json_extract(event, '$.status') != 'failed' THEN event END),
            max(CASE type WHEN 'result' THEN event END)
        ) AS ended
    FROM events
    WHERE type = 'result' OR (type = 'turn_started' AND json_extract(event, '$.turn_id') IS NOT NULL)
    GROUP BY session_id, coalesce(json_extract(event, '$.turn_id'), event)
)
"""


@migrations()
def format_1(db: Database) -> None:
    _run(db, _FORMAT_1)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute("PRAGMA user_version = 1")


@migrations()
def format_2_tables(db: Database) -> None:
    """The file is still one of format 1 after this, until its index has been filled."""
    _run(db, _FORMAT_2_TABLES)


@migrations()
def format_2(db: Database) -> None:
    _run(db, _FORMAT_2_VIEWS)
    db.execute("PRAGMA user_version = 2")


def migrate(connection: Connection, stop_before: str | None = None) -> None:
    """Applies the migrations that the file lacks, inside the caller's transaction."""
    migrations.apply(Database(connection, execute_plugins=False), stop_before=stop_before)


def _run(db: Database, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would commit
        db.execute(statement)
