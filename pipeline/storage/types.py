"""The values that go in and out of a store and its back end."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import attrs

from opencode_rx.errors import ConflictError, MarksError
from opencode_rx.events.frozen import frozen
from opencode_rx.events.types import Event

StreamState = Literal["new", "open", "ended", "deleted"]

PAGE = 1000
PAGE_BYTES = 4 << 20
TOMBSTONE_MS = 7 * 86_400_000  # how long the head of a deleted stream is kept


def now() -> int:
    """Returns the time in milliseconds since 1970."""
    return int(time.time() * 1000)


def milliseconds(seconds: float) -> int:
    """Returns a positive duration in whole milliseconds, and never zero."""
    return max(1, round(seconds * 1000))


class Entry(NamedTuple):
    """An event and its place in a stream. `seq` is the cursor to resume after."""

    seq: int
    event: Event


@frozen
class Head:
    """Where a stream stands. It holds the events `first` to `last`, or none if `first` is the greater."""

    first: int = 1
    last: int = 0
    state: StreamState = "new"

    @property
    def ended(self) -> bool:
        """Whether a follower that has read everything should stop."""
        return self.state in ("ended", "deleted")


class Page(NamedTuple):
    """Consecutive events of a stream as JSON, with the head as it stood at the same moment."""

    head: Head
    lines: Sequence[bytes]


@attrs.frozen
class Record:
    """A JSON value with its version. `ttl` is the seconds that it had left when it was read."""

    key: str
    value: Any
    version: int
    ttl: float | None = attrs.field(default=None, eq=False)


@frozen
class Append:
    """The checked arguments of `Store.append`. `lines` has the JSON of each event."""

    stream: str
    events: Sequence[Event]
    lines: Sequence[bytes]
    batch: tuple[str, int] | None
    fence: int | None
    marks: Mapping[str, tuple[str, str]]
    end: bool
    keep: int | None
    ttl: float | None

    def advance(self, head: Head, fence: int, marks: Mapping[str, str]) -> Head:
        """Returns the head after this append, or raises `ConflictError` if the stream must refuse it.

        `head`, `fence` and `marks` are what the stream has now. Only the marks that this append names
        are needed.
        """
        if self.fence is not None and self.fence < fence:
            raise self.fenced()
        if self.marks:
            found = marks.get
            different = {key: found(key, "") for key, (old, _) in self.marks.items() if found(key, "") != old}
            if different:
                raise self.marked(different)
        if head.state == "ended" and self.events:
            raise self.too_late()
        last = head.last + len(self.events)
        first = head.first if self.keep is None else max(head.first, last - self.keep + 1)
        return Head(first, last, "ended" if self.end or head.state == "ended" else "open")

    def changed_marks(self) -> dict[str, str]:
        """Returns the new value of each mark that changes. The others are only checked."""
        return {key: new for key, (expected, new) in self.marks.items() if new != expected}

    def drops_marks(self, before: Head, after: Head) -> bool:
        """Tells whether it is time to drop the marks of the events that `keep` has dropped.

        Finding them means reading all of a stream's marks, so it is done once in every `keep` events.
        """
        period = max(self.keep or 0, 1)
        return before.first // period != after.first // period

    def fenced(self) -> ConflictError:
        """Returns the error for a fence that is lower than the stream's."""
        return ConflictError(f"Another writer has taken over the stream {self.stream!r}.")

    def marked(self, found: dict[str, str]) -> MarksError:
        """Returns the error for marks that are not as expected. `found` has their actual values."""
        return MarksError(f"Another writer has changed marks of the stream {self.stream!r}.", found)

    def too_late(self) -> ConflictError:
        """Returns the error for events that come after the stream's end."""
        return ConflictError(f"The stream {self.stream!r} has ended. Write to another, or delete it first.")
