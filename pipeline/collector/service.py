"""Finds the server that OpenCode 2.x keeps running in the background for its terminal."""

import os
from pathlib import Path

import msgspec
import psutil


class BackgroundService(msgspec.Struct, frozen=True):
    """What the service writes about itself when it starts."""

    url: str
    pid: int
    password: str | None = None

    def __repr__(self) -> str:
        return f"<OpenCode service at {self.url}>"


def find_service() -> BackgroundService | None:
    """Returns this user's background service, if it is running.

    A service that was killed leaves its file behind. Another program may have its port by now, and must
    not be sent the password, so the file counts only while its process lives.
    """
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    try:
        service = msgspec.json.decode((state / "opencode/service.json").read_bytes(), type=BackgroundService)
    except (OSError, msgspec.DecodeError):
        return None
    return service if service.pid > 0 and psutil.pid_exists(service.pid) else None
