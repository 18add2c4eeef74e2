import os
import platform
import subprocess
import sys

import pytest

from opencode_rx import stores
from tests.programs import COMMAND, execute, on_cores
from tests.sources.support import execute as execute_sql, restore
from tests.stores.events import CHILD, call

DAY = 86_400_000
CALLS = [
    call("a", 0.5, time=DAY - 1),
    call("b", 0.25, CHILD, time=DAY),
    call("c", None, model="\x1b[2J", time=DAY),
]


@pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)
async def test_it_groups_the_calls_and_counts_each_once(store_url, store):
    await store.append("one reader", CALLS)
    await store.append("another", CALLS)

    async def groups(*by):
        options = [part for name in by for part in ("--by", name)]
        rows = (await execute(COMMAND, "usage", "--store", store_url, "--json", *options)).events
        return [(*[row[name] for name in by], row["calls"], row["cost_usd"], row["complete"]) for row in rows]

    assert await groups("day") == [("1970-01-01", 1, 0.5, True), ("1970-01-02", 2, 0.25, False)]
    assert await groups("session", "subagent") == [
        ("root", None, 2, 0.5, False),
        ("root", "task", 1, 0.25, True),
    ]


async def test_the_table_marks_what_is_unknown_and_obeys_no_escape_code(sqlite_url):
    async with stores.open(sqlite_url) as store:
        assert "no model calls" in (await execute(COMMAND, "usage", "--store", sqlite_url)).out
        await store.append("s", CALLS)
    table = (await execute(COMMAND, "usage", "--store", sqlite_url, "--by", "model")).out
    assert [line.split() for line in table.splitlines() if line[:1] not in "-+"] == [
        ["model", "calls", "input", "cached", "output", "cost"],
        ["␛[2J", "1", "10", "4", "2", "?"],
        ["p/m", "2", "20", "8", "4", "$0.7500"],
        ["total", "3", "30", "12", "6", "$0.7500+"],
    ]


async def test_a_time_beyond_the_calendar_is_an_unknown_day(sqlite_url):
    async with stores.open(sqlite_url) as store:
        await store.append("s", [call("a", 0.5, time=10**15)])
    (row,) = (await execute(COMMAND, "usage", "--store", sqlite_url, "--json")).events
    assert (row["day"], row["cost_usd"]) == (None, 0.5)


async def test_with_no_store_it_reports_on_this_machine(tmp_path):
    restore("both", tmp_path)

    async def report(*options):
        env = {**os.environ, "XDG_DATA_HOME": str(tmp_path)}
        rows = (await execute(COMMAND, "usage", "--json", *options, env=env)).events
        return [(*list(row.values())[: options.count("--by")], row["input_tokens"]) for row in rows]

    assert await report("--by", "project", "--by", "origin") == [("/work/project", platform.node(), 24_900)]
    assert await report("--since", "2027-01-04", "--until", "2027-01-04") == [(24_900,)]
    assert await report("--until", "2027-01-03") == []


async def test_a_report_is_the_same_on_any_number_of_cores_and_warns_once(tmp_path):
    path = restore("both", tmp_path)
    execute_sql(path, "UPDATE message SET data = '{' WHERE json_extract(data, '$.role') = 'user'")
    env = {**os.environ, "OPENCODE_DB": str(path)}
    one, three = [await execute(*on_cores(count), "usage", "--json", env=env) for count in (1, 3)]
    assert one.out == three.out != ""
    assert three.err.count("\n") == 1 and one.err.split()[-1] == three.err.split()[-1]


def test_a_report_on_this_machine_does_not_import_the_mapping():
    heavy = "asyncio", "reactivex", "opencode_rx.events.types"
    imports = "import sys, opencode_rx.cli.usage, opencode_rx.sources.database.reports"
    code = f"{imports}; print(*sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
