"""Where a session's events go, and what each of them is stamped with."""

from opencode_rx.events.content import Scope
from opencode_rx.events.types import Event, WarningEvent
from opencode_rx.rx.stage import Routes


class Outlet:
    """The side of a session that its steps, calls and asks can see."""

    # Every frame reads a session's attributes, and Python is slow to find over thirty without slots.
    __slots__ = ("out", "scope", "time")

    def __init__(self, scope: Scope, out: Routes) -> None:
        self.scope = scope
        self.time: int | None = None  # the last time that the server gave for the session
        self.out = out

    def emit(self, event: Event) -> None:
        """Sends an event to the next stage that wants its type."""
        self.out[type(event)](event)

    def warn(self, kind: str, message: str) -> None:
        """Sends a warning about this session."""
        self.emit(WarningEvent(self.scope, self.time, kind, message))

    def advance(self, time: int | None) -> None:
        """Moves the session's clock to `time`, but never back, since 1.x sends old messages again."""
        if time and time > (self.time or 0):
            self.time = time


def elapsed(start: int | None, end: int | None) -> int | None:
    """Returns the milliseconds between two times, or None if either is unknown or they are out of order."""
    if start is None or end is None or end < start:
        return None
    return end - start
