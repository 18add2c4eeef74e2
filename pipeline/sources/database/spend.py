"""Sums stored model calls in batches, so that little work is left for each call."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from attrs import define
from msgspec import Struct, field

from opencode_rx.events.usage import Usage
from opencode_rx.protocol.spend import Cache, Tokens

Period = Callable[[int], Hashable]
"""Cuts time into stretches that a report must tell apart, and gives each stretch a value of its own."""


class Span(Struct, gc=False):
    """When a message began and ended."""

    created: int = 0
    completed: int | None = None


class Billed(Struct, gc=False):
    """The fields that say what a stored message cost. They are the same on both versions."""

    time: Span = field(default_factory=Span)
    tokens: Tokens = field(default_factory=Tokens)
    cost: float | None = None


@define
class Batch:
    """The sum of some model calls of one session, which ended from `first` to `last`."""

    first: int
    last: int
    model: str | None
    count: int
    usage: Usage
    calls: Sequence[Billed] = ()  # kept only until the batch is priced
    overlap: bool = False

    @staticmethod
    def of(calls: Sequence[Billed], model: str | None, overlap: bool = False) -> "Batch":
        """Sums calls that are in the order of time, and alike in having a cost and in having tokens.

        For such calls, the rule for reading spend gives the same on their sum as on each of them.
        """
        input = output = reasoning = read = write = 0
        cost = 0.0
        for call in calls:
            tokens = call.tokens
            input += tokens.input
            output += tokens.output
            reasoning += tokens.reasoning
            read += tokens.cache.read
            write += tokens.cache.write
            cost += call.cost or 0
        usage = Tokens(input, output, reasoning, Cache(read, write)).usage(cost, overlap=overlap)
        return Batch(_ended(calls[0]), _ended(calls[-1]), model, len(calls), usage, calls, overlap)

    def each(self) -> Iterator[tuple[int, Usage]]:
        """Yields the time and the usage of each call."""
        for call in self.calls:
            yield _ended(call), call.tokens.usage(call.cost, overlap=self.overlap)


def _ended(call: Billed) -> int:
    return call.time.completed or call.time.created
