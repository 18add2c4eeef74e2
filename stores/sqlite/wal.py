"""Keeps the write-ahead log short while several processes write without a pause.

SQLite copies the log into the database after a commit, and starts it afresh if that is finished when the
next write begins. Where writers take turns, it never is, and the log grows as large as all that they write.
"""

import os
import time
from sqlite3 import Connection

LONGEST = 2**27  # bytes
_LOOK_EVERY = 0.1  # seconds
_WAIT = 2.0


class WalLimit:
    """Makes a writer stop when the log is long, until it or another writer has emptied it."""

    def __init__(self, database: str) -> None:
        self._path = f"{os.path.realpath(database)}-wal"
        self._stuck_at = 0  # the size at which a reader last kept us from emptying it
        self._next_look = 0.0

    def enforce(self, connection: Connection) -> None:
        """Call this between transactions. A long read holds it up only each time that the log doubles."""
        now = time.monotonic()
        if now < self._next_look:
            return
        self._next_look = now + _LOOK_EVERY
        if self._size() < self._stuck_at:
            self._stuck_at = 0
        while self._size() > max(LONGEST, 2 * self._stuck_at):
            if time.monotonic() > now + _WAIT:
                self._stuck_at = self._size()
                return
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            time.sleep(0.001)

    def _size(self) -> int:
        try:
            return os.path.getsize(self._path)
        except FileNotFoundError:
            return 0
