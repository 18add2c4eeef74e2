"""The tables that `usage` and `sessions` print."""

from opencode_rx.events.usage import Usage
from opencode_rx.terminal import one_line

INCOMPLETE = "+ at least: some calls have no price or no token count"


def layout(header: list[str], rows: list[list[str]], figures: int, total: list[str] | None = None) -> str:
    """Returns a table whose last `figures` columns are set to the right. A cell's escape codes are inert."""
    lines = [[one_line(cell) for cell in row] for row in [header, *rows, *([total] if total else [])]]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * width for width in widths]
    lines.insert(1, rule)
    if total:
        lines.insert(-1, rule)

    def pad(cell: str, column: int) -> str:
        gap = " " * (widths[column] - _width(cell))
        return cell + gap if column < len(header) - figures else gap + cell

    return "\n".join("  ".join(pad(cell, column) for column, cell in enumerate(line)) for line in lines)


def _width(text: str) -> int:
    """Returns how many cells of a terminal the text fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # slow to import, and most tables do without it

    return cell_len(text)


def cost(spent: Usage) -> str:
    """Returns the cost as text: `?` if it is unknown, and with a `+` if some of it is."""
    if spent.cost_usd is None:
        return "?"
    return f"${spent.cost_usd:,.4f}" if spent.complete else f"${spent.cost_usd:,.4f}+"
