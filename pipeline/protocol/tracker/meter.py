"""The spend that 2.x reports only as a rise in a session's running total: the title call."""

from opencode_rx.events.usage import NO_USAGE, Usage


class Meter:
    __slots__ = ("_counted", "_total")

    def __init__(self) -> None:
        self._counted: list[Usage] | None = None  # None without a baseline
        self._total = NO_USAGE

    def start(self) -> None:
        """We see the session from its birth."""
        if self._counted is None:
            self._counted = []

    def stop(self) -> None:
        """A step may have gone unseen, and would pass for a title."""
        self._counted = None

    def count(self, usage: Usage) -> None:
        if self._counted is not None:
            self._counted.append(usage)

    def read(self, total: Usage, *, baseline: bool = False) -> None:
        if total.tokens > self._total.tokens:  # after a snapshot, the stream repeats older totals
            self._total = total
        if baseline and self._counted is None:
            self._counted = [self._total]

    def take_rest(self) -> Usage | None:
        """What the total holds beyond all that was counted."""
        if self._counted is None:
            return None
        total, known = self._total, Usage.total(self._counted)
        self._counted = [total if total.tokens > known.tokens else known]
        return less(total, known) if total.tokens > known.tokens else None


def less(a: Usage, b: Usage) -> Usage:
    cost = round((a.cost_usd or 0) - (b.cost_usd or 0), 12)
    return Usage(
        _less(a.input_tokens, b.input_tokens),
        _less(a.output_tokens, b.output_tokens),
        _less(a.cache_read_tokens, b.cache_read_tokens),
        _less(a.cache_write_tokens, b.cache_write_tokens),
        _less(a.reasoning_tokens, b.reasoning_tokens),
        cost if cost > 1e-11 else None,
        cost > 1e-11,
    )


def _less(a: int | None, b: int | None) -> int:
    return max((a or 0) - (b or 0), 0)
