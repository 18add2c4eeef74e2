import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from functools import cache

import click
from attrs import asdict
from tabulate import SEPARATING_LINE, tabulate

from opencode_rx import stores
from opencode_rx.cli.storing import source_option
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.terminal import one_line


@cache
def _day(number: int) -> str | None:
    try:
        return str(date(1970, 1, 1) + timedelta(number))
    except OverflowError:  # spend cannot be deleted, so one senseless time must not spoil every report
        return None


_GROUPS: dict[str, Callable[[UsageEvent], str | None]] = {
    "day": lambda call: None if call.time is None else _day(call.time // 86_400_000),
    "model": lambda call: call.model,
    "session": lambda call: call.root_session_id,
    "subagent": lambda call: call.subagent_task_id,
}


@click.command()
@source_option
@click.option(
    "--by",
    type=click.Choice(list(_GROUPS)),
    multiple=True,
    default=["day"],
    show_default=True,
    help="What to group by. Repeat it to combine.",
)
@click.option("--json", "as_json", is_flag=True, help="One group a line, and nothing else.")
def usage(store: str, by: tuple[str, ...], as_json: bool) -> None:
    """Show what the model calls in a store cost. Days are in UTC."""

    async def read() -> list[UsageEvent]:
        async with stores.open(store, create=False) as source:
            return await source.usage()

    groups = defaultdict(list)
    keys = [_GROUPS[name] for name in by]
    for call in asyncio.run(read()):
        groups[tuple([key(call) for key in keys])].append(call.usage)
    order = sorted(groups, key=lambda group: [part or "" for part in group])
    rows = [(group, len(groups[group]), Usage.total(groups[group])) for group in order]
    if as_json:
        for group, calls, spent in rows:
            click.echo(json.dumps({**dict(zip(by, group, strict=True)), "calls": calls, **asdict(spent)}))
    else:
        click.echo(_table(by, rows) if rows else "The store holds no model calls.")


def _table(by: tuple[str, ...], rows: list[tuple[tuple[str | None, ...], int, Usage]]) -> str:
    blanks = ["(root)" if name == "subagent" else "(unknown)" for name in by]
    lines = [
        [
            *[one_line(part or blank) for part, blank in zip(group, blanks, strict=True)],
            *_figures(calls, spent),
        ]
        for group, calls, spent in rows
    ]
    total = Usage.total(spent for *_, spent in rows)
    last = ["total", *[""] * (len(by) - 1), *_figures(sum(calls for _, calls, _ in rows), total)]
    table = tabulate(
        [*lines, SEPARATING_LINE, last],
        [*by, "calls", "input", "cached", "output", "cost"],
        colalign=["left"] * len(by) + ["right"] * 5,
        disable_numparse=True,
    )
    return table if total.complete else f"{table}\n\n+ at least: some calls have no price or no token count"


def _figures(calls: int, spent: Usage) -> list[str]:
    counts = calls, spent.input_tokens, spent.cache_read_tokens, spent.output_tokens
    cost = "?" if spent.cost_usd is None else f"${spent.cost_usd:,.4f}{'' if spent.complete else '+'}"
    return [*["?" if count is None else f"{count:,}" for count in counts], cost]
