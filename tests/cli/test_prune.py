import opencode_rx as oc
from opencode_rx import stores
from tests.programs import COMMAND, execute
from tests.stores.events import ROOT, call

DAY = 86_400_000


async def test_prune_removes_what_is_before_the_date(sqlite_url):
    async with stores.open(sqlite_url) as store:
        await store.append("s", [call("old", 1.0, time=DAY - 1), oc.Title(ROOT, DAY, "New")])
        outcome = await execute(COMMAND, "prune", "--store", sqlite_url, "--before", "1970-01-02")
        assert outcome.out == "Removed events: 1, whole streams: 0, sessions: 0, model calls: 1.\n"
        assert (await store.head("s"), await store.spend()) == (oc.Head(2, 2, "open"), [])


async def test_prune_makes_no_store_at_a_mistyped_path(sqlite_url, tmp_path):
    outcome = await execute(COMMAND, "prune", "--store", sqlite_url, "--before", "90d")
    assert "There is no store at" in outcome.err
    assert not (tmp_path / "store.db").exists()
