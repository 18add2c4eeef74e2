"""`opencode-rx usage`: what the model calls cost, on this machine or in a store."""

import json
from datetime import UTC
from typing import get_args

import click
from attrs import asdict, evolve

from opencode_rx.cli import tables
from opencode_rx.cli.periods import SINCE, UNTIL
from opencode_rx.cli.storing import store_or_history_option
from opencode_rx.events.rows import SpendGroup, SpendQuery, SpendRow
from opencode_rx.events.usage import Usage


@click.command()
@store_or_history_option
@click.option(
    "--by",
    type=click.Choice(get_args(SpendGroup)),
    multiple=True,
    default=["day"],
    show_default=True,
    help="What to group by. Repeat it to combine.",
)
@click.option("--since", type=SINCE, help="From this age (30d, 12h), date or time on.")
@click.option("--until", type=UNTIL, help="Up to this age or time, or to the end of this date.")
@click.option("--json", "as_json", is_flag=True, help="One group a line, and nothing else.")
def usage(
    store: str | None, by: tuple[SpendGroup, ...], since: int | None, until: int | None, as_json: bool
) -> None:
    """Show what the model calls cost, on this machine or in a store. Days are in UTC."""
    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since must be before --until.")
    query = SpendQuery(by=dict.fromkeys(by), since=since, until=until, zone=UTC)
    rows = _of_this_machine(query) if store is None else _of_store(store, query)
    if as_json:
        for row in rows:
            click.echo(json.dumps({**row.group, "calls": row.calls, **asdict(row.usage)}))
    elif rows:
        click.echo(_table(query, rows))
    else:
        period = "" if since is None and until is None else " in that period"
        click.echo(f"The {'store' if store else 'history'} holds no model calls{period}.")


# Each source is imported only when it is used, because importing takes about as long as the report.


def _of_this_machine(query: SpendQuery) -> list[SpendRow]:
    from opencode_rx.cli.history import rows_of_each_share
    from opencode_rx.sources.database.reports import joined

    return [_rounded(row) for row in joined(rows_of_each_share(lambda history: history.spend(query)))]


def _rounded(row: SpendRow) -> SpendRow:
    """Gives the cost in billionths, as a store does. Further digits would depend on the number of cores."""
    cost = row.usage.cost_usd
    return evolve(row, usage=evolve(row.usage, cost_usd=round(cost, 9))) if cost else row


def _of_store(url: str, query: SpendQuery) -> list[SpendRow]:
    import asyncio

    from opencode_rx import stores

    async def read() -> list[SpendRow]:
        async with stores.open(url, create=False) as store:
            return await store.spend(**asdict(query, recurse=False))

    return asyncio.run(read())


def _table(query: SpendQuery, rows: list[SpendRow]) -> str:
    lines = []
    for row in rows:
        names = [row.group[name] or ("(root)" if name == "subagent" else "(unknown)") for name in query.by]
        lines.append([*names, *_figures(row.calls, row.usage)])
    total = Usage.total([row.usage for row in rows])
    last = ["total", *[""] * (len(query.by) - 1), *_figures(sum(row.calls for row in rows), total)]
    table = tables.layout([*query.by, "calls", "input", "cached", "output", "cost"], lines, 5, last)
    return table if total.complete else f"{table}\n\n{tables.INCOMPLETE}"


def _figures(calls: int, spent: Usage) -> list[str]:
    counts = calls, spent.input_tokens, spent.cache_read_tokens, spent.output_tokens
    return [*["?" if count is None else f"{count:,}" for count in counts], tables.cost(spent)]
