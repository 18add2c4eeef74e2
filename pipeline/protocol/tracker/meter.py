"""The spend that 2.x reports only as a rise in a session's running total: the call that makes the title."""

from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.protocol.spend import less


class Meter:
    """Compares a session's total with the sum of the model calls that we have seen."""

    __slots__ = ("_counted", "_total")

    def __init__(self) -> None:
        self._counted: list[Usage] | None = None  # None while we do not know what was spent before
        self._total = NO_USAGE

    def start(self) -> None:
        """Starts from zero, for a session that we see from its creation."""
        if self._counted is None:
            self._counted = []

    def stop(self) -> None:
        """Stops comparing, because a step's spend may have gone unseen and would be taken for a title's."""
        self._counted = None

    def count(self, usage: Usage) -> None:
        """Adds a model call that we have seen."""
        if self._counted is not None:
            self._counted.append(usage)

    def read(self, total: Usage, *, baseline: bool = False) -> None:
        """Takes the server's total. With `baseline`, a meter that is not running starts from it."""
        if total.tokens > self._total.tokens:  # after a snapshot, the stream repeats older totals
            self._total = total
        if baseline and self._counted is None:
            self._counted = [self._total]

    def take_rest(self) -> Usage | None:
        """Returns what the total holds beyond all that was counted, and counts it."""
        if self._counted is None:
            return None
        known = Usage.total(self._counted)
        if self._total.tokens <= known.tokens:
            self._counted = [known]
            return None
        self._counted = [self._total]
        return less(self._total, known)
