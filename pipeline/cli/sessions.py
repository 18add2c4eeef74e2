"""`opencode-rx sessions`: the root sessions of this machine, a server or a store."""

import json
from datetime import UTC, datetime

import click
from attrs import asdict
from click.core import ParameterSource

import opencode_rx as oc
from opencode_rx.cli import tables
from opencode_rx.cli.storing import store_or_history_option
from opencode_rx.events.rows import SessionRow

_PAGE = 1000
_TITLE_WIDTH = 60


@click.command()
@click.option("--url", metavar="URL", help="Ask this running server.")
@store_or_history_option
@click.option("--json", "as_json", is_flag=True, help="One session a line, and nothing else.")
@click.pass_context
def sessions(context: click.Context, url: str | None, store: str | None, as_json: bool) -> None:
    """List the root sessions, newest first: of this machine, a server or a store. Times are in UTC."""
    if url and context.get_parameter_source("store") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --url or --store, not both.")
    rows = _of_this_machine() if url is None and store is None else _from_elsewhere(url, store)
    if as_json:
        click.echo("".join(f"{_json(row)}\n" for row in rows), nl=False)
    else:
        click.echo(_table(rows) if rows else "There are no sessions.")


def _of_this_machine() -> list[SessionRow]:
    from opencode_rx.cli.history import rows_of_each_share  # a server or a store does without it

    rows = rows_of_each_share(lambda history: history.sessions())
    return sorted(rows, key=lambda row: (row.last, row.id), reverse=True)


def _from_elsewhere(url: str | None, store: str | None) -> list[SessionRow]:
    import asyncio  # slow to import, and this machine's history does without it

    return asyncio.run(_of_store(store or "") if url is None else _of_server(url))


async def _of_server(url: str) -> list[SessionRow]:
    async with oc.connect(url) as server:
        return await server.sessions()


async def _of_store(url: str) -> list[SessionRow]:
    async with oc.stores.open(url, create=False) as store:
        page = await store.sessions(limit=_PAGE)
        rows = page.rows
        while page.next:
            page = await store.sessions(limit=_PAGE, after=page.next)
            rows += page.rows
        return rows


def _json(row: SessionRow) -> str:
    fields = asdict(row)
    del fields["logs"]  # where a store keeps the events, which concerns only its readers
    return json.dumps(fields)


def _table(rows: list[SessionRow]) -> str:
    header = ["id", "title", "project", "when", "status", "cost"]
    lines = [
        [row.id, _title(row), row.project or "?", _when(row.last), row.status, tables.cost(row.usage)]
        for row in rows
    ]
    if len({row.origin for row in rows}) > 1:
        header.insert(3, "origin")
        for line, row in zip(lines, rows, strict=True):
            line.insert(3, row.origin)
    return tables.layout(header, lines, figures=1)


def _title(row: SessionRow) -> str:
    title = row.title or "(untitled)"
    return title if len(title) <= _TITLE_WIDTH else f"{title[: _TITLE_WIDTH - 1]}…"


def _when(time: int | None) -> str:
    try:
        return "?" if time is None else f"{datetime.fromtimestamp(time // 1000, UTC):%Y-%m-%d %H:%M}"
    except (OverflowError, ValueError, OSError):  # a time that no calendar has
        return "?"
