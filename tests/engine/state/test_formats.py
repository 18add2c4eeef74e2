"""What each release stored must open in every later one. The samples never change."""

import json
from pathlib import Path
from urllib.parse import unquote

import pytest

import opencode_rx as oc
from opencode_rx.engine import Actor, Attachment, Host, Quota, ledger
from opencode_rx.engine.state.records import Records
from opencode_rx.testing import Step, tools
from tests.engine.support import ADA, decisions, log


@pytest.fixture(params=[1, 2])
def sample(request):
    return json.loads((Path(__file__).parents[1] / f"formats/{request.param}.json").read_text())


async def test_a_stored_thread_goes_on_from_its_open_approval(
    sample, fake, server, store, monkeypatch, start
):
    for key, value in sample["records"].items():
        await store.put(key, value)
    for name, stream in sample["streams"].items():
        await store.append(name, map(oc.from_dict, stream["events"]), end=stream["ended"])
    for account, sums in sample["sums"].items():
        await store.add(account, "sample", sums)
    monkeypatch.setattr(ledger, "now", lambda: sample["records"]["engine/thread/ada/thread"]["created_at"])
    fake.answer(Step("", tools.shell("ls")), "Done.")
    seen = []

    class Watching(Host):
        async def prompt(self, turn):
            seen.append((turn.actor.roles, turn.context, turn.agent.tools, turn.files))
            return turn.message, []

    engine = await start(Watching(server, quotas=[Quota("day", tokens=10**6)]), max_runs=2)
    assert (
        (await engine.quota(ADA))[0].tokens
        == sum(row.usage.tokens for row in await engine.ledger(ADA))
        == 2100
    )
    (ask,) = await engine.asks(boss := Actor("eve", ["admin"]))
    await engine.approve(boss, "waiting", ask.request.request_id)

    assert (await engine.result(ADA, "waiting")).error is None
    assert decisions(await log(engine, await engine.run(ADA, "queued"))) == [
        ("approved", "ada")
    ]  # remembered
    assert [run.reply for run in await engine.history(ADA, "thread")] == ["One.", "Done.", "Done."]
    assert seen[-1] == (("staff",), {"page": 1}, ("read",), (Attachment("a.txt", b"heron"),))


async def test_no_field_is_lost_when_its_record_is_stored_again(sample, store):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        return new == old

    tables = {table._table: table for table in vars(Records(store)).values() if table is not store}
    for key, value in sample["records"].items():
        await store.put(key, value)
        _, table, *parts = map(unquote, key.split("/"))
        await tables[table].put(await tables[table].get(*parts), *parts)
        assert holds((await store.get(key)).value, value), key
