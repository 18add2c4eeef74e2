"""Spend as whole numbers, which add up exactly and in any order."""

from collections.abc import Iterable
from operator import add
from typing import Any

from opencode_rx.events.usage import NO_USAGE, Usage

# Fourteen numbers: the calls, those that are incomplete, how many calls knew each of the six figures of
# `Usage`, and the sums of those figures, with the cost in billionths of a dollar.
Totals = list[int]

_ZERO = [0] * 14
_NANO = 10**9


def nano_usd(cost_usd: float | None) -> int:
    """Returns a cost in billionths of a dollar. An unknown cost adds nothing."""
    return round((cost_usd or 0) * _NANO)


def usd(nano: int) -> float:
    """Returns billionths of a dollar as dollars."""
    return nano / _NANO


def totals_of(usage: Usage) -> Totals:
    """Returns the totals of one model call."""
    cost = usage.cost_usd
    priced = cost is not None and abs(cost) < 1e18  # JSON holds no infinity, and no NaN
    figures = [
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        nano_usd(cost) if priced else None,
    ]
    known = [int(figure is not None) for figure in figures]
    return [1, int(not usage.complete), *known, *[figure or 0 for figure in figures]]


def total(parts: Iterable[Totals]) -> Totals:
    """Adds totals up."""
    return list(map(sum, zip(_ZERO, *parts, strict=True)))


def plus(one: Totals, other: Totals) -> Totals:
    """Adds two totals, in a third of the time that `total` takes."""
    return list(map(add, one, other))


def negated(totals: Totals) -> Totals:
    """Returns the totals that, when added, take these away."""
    return [-number for number in totals]


def calls_in(totals: Totals) -> int:
    """Returns how many model calls the totals cover."""
    return totals[0]


def usage_of(totals: Totals) -> Usage:
    """Returns the totals as a `Usage`, in which a figure that no call knew is None."""
    if not calls_in(totals):
        return NO_USAGE
    incomplete, known, sums = totals[1], totals[2:8], totals[8:]
    figures: list[Any] = [figure if count else None for count, figure in zip(known, sums, strict=True)]
    if figures[-1] is not None:
        figures[-1] = usd(figures[-1])
    return Usage(*figures, complete=not incomplete)  # type: ignore[misc]
