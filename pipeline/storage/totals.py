"""Spend as whole numbers, which add up exactly and in any order."""

_NANO = 10**9


def nano_usd(cost_usd: float | None) -> int:
    """Returns a cost in billionths of a dollar. An unknown cost adds nothing."""
    return round((cost_usd or 0) * _NANO)


def usd(nano: int) -> float:
    """Returns billionths of a dollar as dollars."""
    return nano / _NANO
