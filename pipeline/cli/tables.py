"""The tables that `usage` and `sessions` print."""

from opencode_rx.events.usage import Usage
from opencode_rx.terminal import one_line

INCOMPLETE = "+ at least: some calls have no price or no token count"


def layout(header: list[str], rows: list[list[str]], figures: int, total: list[str] | None = None) -> str:
    """Returns a table whose last `figures` columns are set to the right. A cell's escape codes are inert."""
    from tabulate import SEPARATING_LINE, tabulate  # slow to import, and `--json` does without it

    lines = [[one_line(cell) for cell in row] for row in rows]
    alignment = ["left"] * (len(header) - figures) + ["right"] * figures
    footer = [SEPARATING_LINE, total] if total else []
    return str(tabulate([*lines, *footer], header, colalign=alignment, disable_numparse=True))


def cost(spent: Usage) -> str:
    """Returns the cost as text: `?` if it is unknown, and with a `+` if some of it is."""
    if spent.cost_usd is None:
        return "?"
    return f"${spent.cost_usd:,.4f}" if spent.complete else f"${spent.cost_usd:,.4f}+"
