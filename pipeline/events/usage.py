"""Tokens and dollars, of one model call or of many."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import TypeVar

from opencode_rx.events.frozen import frozen

N = TypeVar("N", int, float)


@frozen
class Usage:
    """The tokens and dollars that one or more calls of a model used.

    A figure that is unknown is None. Usages add up with `+`: the sum has what is known, and `complete`
    says whether that was everything.
    """

    input_tokens: int | None = None  # cache included
    output_tokens: int | None = None  # reasoning included
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    complete: bool = False

    @property
    def tokens(self) -> int:
        """All known tokens, in and out."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            _plus(self.input_tokens, other.input_tokens),
            _plus(self.output_tokens, other.output_tokens),
            _plus(self.cache_read_tokens, other.cache_read_tokens),
            _plus(self.cache_write_tokens, other.cache_write_tokens),
            _plus(self.reasoning_tokens, other.reasoning_tokens),
            _plus(self.cost_usd, other.cost_usd),
            self.complete and other.complete,
        )

    @staticmethod
    def total(calls: Iterable["Usage"]) -> "Usage":
        """Adds up `calls`. The sum of no calls is zero, and a figure that no call knows stays None."""
        rest = iter(calls)
        return reduce(add, rest, next(rest, NO_USAGE))


NO_USAGE = Usage(0, 0, 0, 0, 0, 0.0, complete=True)
UNKNOWN = Usage()


def _plus(a: N | None, b: N | None) -> N | None:
    if a is None:
        return b
    if b is None:
        return a
    return a + b
