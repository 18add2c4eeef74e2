"""Finds OpenCode's database, opens it read-only, and reads the tables of both versions as one."""

import os
import platform
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from opencode_rx.errors import FormatError
from opencode_rx.protocol.session_info import Info
from opencode_rx.sources.database.spend import Batch, Period
from opencode_rx.sources.database.tables import Rows, Tables
from opencode_rx.sources.database.v1.tables import V1Tables
from opencode_rx.sources.database.v2.tables import V2Tables

if TYPE_CHECKING:
    from opencode_rx.protocol.past import PastTurn

StrPath = str | os.PathLike[str]
LATE_WRITE = 10_000  # milliseconds; a row can reach the file this long after the time that it bears
_NAME = "opencode.db"
_VERSIONS = V1Tables, V2Tables
_LOCK_WAIT = 30  # seconds; a reader waits only while OpenCode recovers or migrates the file


def locate(path: StrPath | None = None) -> Path:
    """Returns the database at `path` or in that folder, or else the one that OpenCode uses here."""
    if path is not None:
        given = Path(path).expanduser().absolute()
        return given / _NAME if given.is_dir() else given
    folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").absolute() / "opencode"
    if os.environ.get("OPENCODE_DB"):
        return folder / os.environ["OPENCODE_DB"]
    if (folder / _NAME).exists():
        return folder / _NAME
    # A build that is no release, such as a distribution's own, puts its channel in the name.
    return max(folder.glob("opencode-*.db"), key=os.path.getmtime, default=folder / _NAME)


def now() -> int:
    """Returns the time in milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def machine_name() -> str:
    """Returns the default `origin` of what is read from a database."""
    return platform.node()


class Database:
    """A read-only connection. Query it inside `reading()`, from one thread at a time.

    A file can hold the tables of both versions, and a session can be in both: begun on 1.x, copied by
    2.x and continued there. Such a session is one session here, and each of its messages is read once.
    With `unserved`, the tables of the version that has a background service are left out.
    """

    def __init__(self, path: Path, *, unserved: bool = False) -> None:
        if not path.is_file():
            raise FormatError(
                f"There is no OpenCode database at {path}. OpenCode has kept its sessions there since "
                "1.2. If yours is elsewhere, set OPENCODE_DB to its path."
            )
        if not os.access(path, os.R_OK):
            raise FormatError(
                f"Cannot read {path}: permission denied. Run this as the user who runs OpenCode."
            )
        self.path = path
        self.skipped: list[str] = []  # why each unreadable row was passed over
        self._unserved = unserved
        self._present: list[Tables] = []
        self._versions: list[Tables] = []  # those of them that we read
        self._schema: int | None = None
        # SQLite reads a database in WAL mode through side files, which it creates if they are missing.
        # In a read-only folder it cannot. With nothing in them, no OpenCode has the file open.
        frozen = not os.access(path.parent, os.W_OK) and not _is_in_use(path)
        address = f"{path.as_uri()}?{'immutable=1' if frozen else 'mode=ro'}"
        with self._explaining():
            self._sql = sqlite3.connect(
                address, _LOCK_WAIT, uri=True, isolation_level=None, check_same_thread=False
            )
        self._sql.text_factory = _text

    def close(self) -> None:
        """Closes the connection."""
        self._sql.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Makes all queries in the block see the same moment. OpenCode goes on writing meanwhile."""
        with self._explaining():
            self._sql.execute("BEGIN")
            try:
                (schema,) = self._sql.execute("PRAGMA schema_version").fetchone()
                if schema != self._schema:  # an upgrade of OpenCode can change it under a follower
                    self._present, self._schema = self._find_tables(), schema
                    self._versions = [each for each in self._present if not (self._unserved and each.served)]
                yield
            finally:
                self._sql.rollback()

    def revision(self) -> int:
        """Returns a number that changes whenever OpenCode writes."""
        with self._explaining():
            return int(self._sql.execute("PRAGMA data_version").fetchone()[0])

    def copied_until(self) -> int:
        """Returns the time up to which one version has copies of the other's messages, or 0."""
        return max(tables.copied_until() for tables in self._present)

    def sessions(self) -> list[Info]:
        """Returns all the sessions, subagents included."""
        return self._sessions("1")

    def tree(self, root: str) -> list[Info]:
        """Returns a session and its descendants, parents first, or nothing if there is no such session."""
        tree = [evolve(session, parent_id=None) for session in self._sessions("id = ?", root)]
        for member in tree:  # which grows as we go
            tree.extend(child for child in self._sessions("parent_id = ?", member.id) if child.id != root)
        return tree

    def turns(self, session: Info, start: int = 0) -> "list[PastTurn]":
        """Returns the turns made of the session's messages from `start` on, oldest first."""
        start = max(start, session.created)
        turns = [turn for tables in self._versions for turn in tables.turns(session, start)]
        return sorted(turns, key=lambda turn: turn.start)

    def spend(self, session: Info, period: Period) -> list[Batch]:
        """Returns the session's model calls, without decoding its text and tools."""
        return [batch for tables in self._versions for batch in tables.spend(session, period)]

    def last_step(self, session: Info) -> tuple[int, bool] | None:
        """Returns when the last prompt or step began, and whether its turn plainly completed."""
        return max(filter(None, (tables.last_step(session) for tables in self._versions)), default=None)

    def _sessions(self, condition: str, *values: str) -> list[Info]:
        found: dict[str, Info] = {}
        for tables in self._versions:
            for session in tables.sessions(condition, *values):
                original = found.get(session.id)
                found[session.id] = _joined(original, session) if original else session
        return list(found.values())

    def _find_tables(self) -> list[Tables]:
        names = {name for (name,) in self._sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        known = {next(iter(version.columns)): version for version in _VERSIONS}
        for name in names - known.keys():
            if re.fullmatch(r"session_v\d+", name):
                raise self._unknown(f"it keeps sessions in a table named {name}")
        present = [version for name, version in known.items() if name in names]
        if not present:
            raise self._unknown(f"its tables are {', '.join(sorted(names)[:10]) or 'none'}")
        rows = Rows(self._sql, names, self.skipped.append)
        for version in present:
            for table, needed in version.columns.items():
                columns = rows.columns(table)
                missing = [name for name in needed.split() if name not in columns]
                if missing:
                    raise self._unknown(f"it has no column {table}.{missing[0]}")
        return [version(rows) for version in present]

    def _unknown(self, reason: str) -> FormatError:
        return FormatError(
            f"{self.path} does not have the schema of OpenCode 1.x or 2.x that we know: {reason}. "
            "If a newer OpenCode wrote it, upgrade opencode-rx."
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeError) as error:
            raise FormatError(f"Cannot read {self.path} as OpenCode's database: {error}.") from error


def _is_in_use(path: Path) -> bool:
    sides = Path(f"{path}-wal"), Path(f"{path}-shm")
    return any(side.exists() and side.stat().st_size for side in sides)


def _joined(original: Info, copy: Info) -> Info:
    """Describes a session that both versions have. The copy's total includes what 1.x spent."""
    latest = copy if copy.updated > original.updated else original
    return evolve(latest, total=None)


def _text(value: bytes) -> str:
    """Decodes a column. A title that OpenCode cut inside an emoji is not valid UTF-8."""
    return value.decode(errors="replace")
