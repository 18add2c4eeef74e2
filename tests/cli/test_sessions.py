import os

import pytest

from tests.programs import COMMAND, execute
from tests.sources import support


@pytest.fixture
def machine(tmp_path):
    """The environment of a user who has run both versions."""
    support.restore("both", tmp_path)
    return {**os.environ, "XDG_DATA_HOME": str(tmp_path)}


async def test_it_lists_this_machines_root_sessions_newest_first(machine):
    rows = (await execute(COMMAND, "sessions", "--json", env=machine)).events
    assert [row["status"] for row in rows[:4]] == ["aborted", "failed", "completed", "completed"]
    assert (len(rows), rows[3]["title"], rows[3]["project"]) == (
        10,
        "Scripted title (fork #1)",
        "/work/project",
    )
    assert rows[3]["usage"]["cost_usd"] == 0.00375


async def test_the_table_is_aligned_and_obeys_no_escape_code(machine, tmp_path):
    title = "日本\x1b[2J\nx"
    support.execute(
        tmp_path / "opencode/opencode.db", "UPDATE session_v2 SET title = ? WHERE cost < 0.002", title
    )
    lines = (await execute(COMMAND, "sessions", env=machine)).out.splitlines()
    assert lines[0].split() == ["id", "title", "project", "when", "status", "cost"]
    assert len(lines) == 12 and "\x1b" not in lines[2] and lines[2].split()[-2:] == ["aborted", "$0.0016+"]
    assert len(lines[2]) + len("日本") == len(lines[0])


async def test_a_session_that_was_replayed_into_a_store_is_listed_alike(machine, sqlite_url):
    row = (await execute(COMMAND, "sessions", "--json", env=machine)).events[3]
    played = await execute(COMMAND, "replay", "--session", row["id"], "--store", sqlite_url, env=machine)
    assert "in fork" in played.out and "All done" not in played.out
    (stored,) = (await execute(COMMAND, "sessions", "--json", "--store", sqlite_url)).events
    assert stored | {"started": 0, "last": 0} == row | {"started": 0, "last": 0}


@pytest.mark.parametrize("command", [["sessions"], ["usage"], ["replay", "--session", "ses_1"]])
async def test_a_machine_with_no_history_is_told_where_we_looked(command, tmp_path):
    done = await execute(COMMAND, *command, env={**os.environ, "XDG_DATA_HOME": str(tmp_path)})
    assert done.status == 1 and f"no OpenCode database at {tmp_path}/opencode/opencode.db" in done.err


async def test_it_lists_a_servers_sessions(opencode, password):
    result = await opencode.server.run(opencode.model.script("Hello"), title="Mine")
    row = (await execute(COMMAND, "sessions", "--json", "--url", opencode.process.url)).events[0]
    assert (row["id"], row["title"], row["usage"]["input_tokens"]) == (result.session_id, "Mine", 1000)
