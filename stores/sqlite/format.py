"""Telling whose a database file is, and what format it has."""

from sqlite3 import Connection

from opencode_rx.errors import StoreError

APPLICATION_ID = int.from_bytes(b"ocrx", "big")
FORMAT = 2


def stored_format(path: str, db: Connection) -> int:
    """Returns the file's format, or 0 if it is empty. It refuses a file that we must not write to."""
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
