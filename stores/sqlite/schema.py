"""The file's format. `docs/storage-format.md` describes it; a released migration never changes."""

from sqlite_utils import Database, Migrations

from opencode_rx.errors import StoreError

APPLICATION_ID = int.from_bytes(b"ocrx", "big")
FORMAT = 1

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


@migrations()
def format_1(db: Database) -> None:
    for statement in _FORMAT_1.split(";"):  # `executescript` would commit
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute("PRAGMA user_version = 1")


def stored_format(db: Database, path: str) -> int:
    """The file's format, 0 if it is empty. It only reads, and refuses a file that we must not write to."""
    application, version, objects = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or objects):
        raise StoreError(f"{path} is another application's database. Name a file for opencode-rx alone.")
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, and this release reads {FORMAT}. Upgrade opencode-rx."
        )
    return int(version)
