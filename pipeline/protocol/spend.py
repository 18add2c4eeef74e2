"""The rules for reading OpenCode's token counts and costs, wherever they come from.

The mapping and the reports on a database both use them. This module imports little, so that a report
starts quickly.
"""

from msgspec import Struct, field

from opencode_rx.events.usage import UNKNOWN, Usage


class Cache(Struct, gc=False):
    """Tokens read from the prompt cache, and written to it."""

    read: int = 0
    write: int = 0


class Tokens(Struct, gc=False):
    """Tokens as OpenCode counts them, where `input` excludes the cache and `output` excludes reasoning."""

    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = field(default_factory=Cache)
    total: int | None = None

    def usage(self, cost: float | None, *, overlap: bool = False) -> Usage:
        """Converts to our totals. `overlap` says that `output` includes reasoning, as in early releases.

        OpenCode reports zero when the provider gave no figures or the model has no price. We report None.
        """
        read, write = self.cache.read, self.cache.write
        taken = self.input + read + write
        given = self.output if overlap else self.output + self.reasoning
        if not (taken or given):
            return Usage(cost_usd=cost) if cost else UNKNOWN
        return Usage(taken, given, read, write, self.reasoning, cost or None, bool(cost))

    def overlaps(self) -> bool:
        """Whether a step of 1.x has its reasoning in `output` too, as up to 1.3. Its total tells."""
        if self.reasoning > self.output:
            return False
        return (
            self.total is None or self.total == self.input + self.cache.read + self.cache.write + self.output
        )


def less(a: Usage, b: Usage) -> Usage:
    """Returns `a` minus `b`. No figure falls below zero, and a cost of zero is unknown."""
    cost = round((a.cost_usd or 0) - (b.cost_usd or 0), 12)
    is_priced = cost > 1e-11
    return Usage(
        _less(a.input_tokens, b.input_tokens),
        _less(a.output_tokens, b.output_tokens),
        _less(a.cache_read_tokens, b.cache_read_tokens),
        _less(a.cache_write_tokens, b.cache_write_tokens),
        _less(a.reasoning_tokens, b.reasoning_tokens),
        cost if is_priced else None,
        is_priced,
    )


def _less(a: int | None, b: int | None) -> int:
    return max((a or 0) - (b or 0), 0)
