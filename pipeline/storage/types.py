"""The values that go in and out of a store."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from attrs import field, frozen

from opencode_rx.errors import ConflictError, FormatError
from opencode_rx.events.codec import from_json, to_json
from opencode_rx.events.types import Event

State = Literal["new", "open", "ended", "deleted"]


class Entry(NamedTuple):
    """An event and its place in a stream. `seq` is the cursor to resume after."""

    seq: int
    event: Event


@frozen
class Head:
    """Where a stream stands. It holds the events `first` to `last`: none if `first` is the greater."""

    first: int = 1
    last: int = 0
    state: State = "new"

    @property
    def ended(self) -> bool:
        return self.state in ("ended", "deleted")


class Page(NamedTuple):
    """Consecutive entries, and the head as it stood when they were read."""

    head: Head
    entries: list[Entry]

    @staticmethod
    def parse(after: int, head: Head, lines: Iterable[str | bytes]) -> "Page":
        """From the JSON of the kept events that follow `after`."""
        return Page(
            head, list(map(Entry._make, enumerate(map(from_json, lines), max(after + 1, head.first))))
        )


@frozen
class Record:
    key: str
    value: Any
    version: int
    ttl: float | None = field(default=None, eq=False)  # seconds that it had left when it was read


@frozen
class Append:
    """The arguments of `Store.append`, checked."""

    stream: str
    events: Sequence[Event]
    batch: tuple[str, int] | None
    fence: int | None
    end: bool
    keep: int | None
    ttl: float | None

    def lines(self) -> list[bytes]:
        try:
            return list(map(to_json, self.events))
        except (TypeError, ValueError) as error:
            raise FormatError(f"An event for {self.stream!r} cannot be written as JSON: {error}.") from error

    def refusal(self, why: Literal["fenced", "ended"]) -> ConflictError:
        if why == "fenced":
            return ConflictError(f"Another writer has taken over the stream {self.stream!r}.")
        return ConflictError(f"The stream {self.stream!r} has ended. Write to another, or delete it first.")

    def advance(self, head: Head, fence: int) -> Head:
        """The head after this append, on a stream whose highest fence so far is `fence`."""
        if self.fence is not None and self.fence < fence:
            raise self.refusal("fenced")
        if head.state == "ended" and self.events:
            raise self.refusal("ended")
        last = head.last + len(self.events)
        first = head.first if self.keep is None else max(head.first, last - self.keep + 1)
        return Head(first, last, "ended" if self.end or head.state == "ended" else "open")
