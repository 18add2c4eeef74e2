"""Sums stored model calls in batches, so that little work is left for each call."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from attrs import evolve
from msgspec import Struct, field

from opencode_rx.events.usage import Usage
from opencode_rx.protocol.spend import Cache, Tokens

if TYPE_CHECKING:
    from opencode_rx.events.prices import Prices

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


class Batch(Struct):
    """The sum of some model calls of one session, which ended from `first` to `last`."""

    first: int
    last: int
    model: str | None
    count: int
    usage: Usage
    calls: Sequence[Billed] = ()  # kept only until the batch is priced
    overlap: bool = False

    @staticmethod
    def of(
        calls: Sequence[Billed], model: str | None, period: Period, overlap: bool = False
    ) -> "list[Batch]":
        """Sums calls that are alike in having a cost and in having tokens, once for each stretch of time.

        For such calls, the rule for reading spend gives the same on their sum as on each of them.
        """
        times = [call.time.completed or call.time.created for call in calls]
        first, last = min(times), max(times)
        if period(first) != period(last):
            stretches = defaultdict(list)
            for time, call in zip(times, calls, strict=True):
                stretches[period(time)].append(call)
            return [batch for some in stretches.values() for batch in Batch.of(some, model, period, overlap)]
        return [Batch(first, last, model, len(calls), _total(calls, overlap), calls, overlap)]

    def price(self, prices: "Prices") -> None:
        """Gives the batch an estimate as its cost, if there is one."""
        model, calls = self.model, self.calls
        if not model or prices.estimate(model, self.usage) is None:
            return
        sizes = [call.tokens.input + call.tokens.cache.read + call.tokens.cache.write for call in calls]
        cost = prices.estimate_alike(model, self.usage, sizes, self.first, self.last)
        if cost is None:  # a rate can depend on a call's size and time
            cost = 0.0
            for call in calls:
                usage = call.tokens.usage(call.cost, overlap=self.overlap)
                cost += prices.estimate(model, usage, call.time.completed or call.time.created) or 0
        self.usage = evolve(self.usage, cost_usd=cost, complete=True)


def _total(calls: Sequence[Billed], overlap: bool) -> Usage:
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
    return Tokens(input, output, reasoning, Cache(read, write)).usage(cost, overlap=overlap)
