import pytest

from opencode_rx import stores
from tests.programs import CHECKOUT, COMMAND, ended, execute, started
from tests.stores.events import titles
from tests.stores.servers import free_ports

RECORDING = CHECKOUT / "tests/recordings/2.2.5/parallel-subagents/stream.sse"


@pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)
async def test_it_gives_back_what_another_command_stored(store_url, monkeypatch):
    replayed = await execute(COMMAND, "replay", RECORDING, "--json", "--store", store_url, "--stream", "s")
    monkeypatch.setenv("OPENCODE_RX_STORE", store_url)
    numbered = [{"seq": seq, **event} for seq, event in enumerate(replayed.events, 1)]
    assert (await execute(COMMAND, "tail", "s", "--json", "--after", "2")).events == numbered[2:]
    assert replayed.events[-1]["output"] in (await execute(COMMAND, "tail", "s")).out


async def test_it_ends_quietly_when_its_reader_leaves(sqlite_url):
    async with stores.open(sqlite_url) as store:
        await store.append("s", titles(*range(5000)))
    async with started(
        "sh", "-c", '"$0" tail s --json --store "$1" | head -1', COMMAND, sqlite_url
    ) as process:
        outcome = await ended(process)
    assert (len(outcome.events), outcome.err) == (1, "")


async def test_each_fault_is_one_line_with_its_cause_and_no_password(tmp_path, sqlite_url):
    async with stores.open(sqlite_url) as store:
        await store.append("team", titles(1, 2, 3), keep=1)
    (tmp_path / "notes").write_text("my notes\n" * 100)
    faults = {
        "no stream 's'. Its streams: team": ["s", "--store", sqlite_url],
        "read after 2": ["team", "--store", sqlite_url, "--after", "1"],
        "not a store URL": ["s", "--store", "mysql://me:hunter2@127.0.0.1"],
        "cannot be reached": ["s", "--store", f"redis://:hunter2@127.0.0.1:{free_ports(1)[0]}"],
        "not a database": ["s", "--store", f"sqlite:///{tmp_path}/notes"],
        "no store at": ["s", "--store", f"sqlite:///{tmp_path}/typo.db"],
    }
    for cause, arguments in faults.items():
        status, out, err = await execute(COMMAND, "tail", "--json", *arguments)
        assert (status, out, err.count("\n"), cause in err, "hunter2" in err) == (1, "", 1, True, False), err
    assert not (tmp_path / "typo.db").exists()
