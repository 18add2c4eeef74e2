"""What each release stored must open in every later one. The samples never change."""

import json
from pathlib import Path

import opencode_rx as oc
from opencode_rx.engine import Attachment, Host, Quota, ledger
from opencode_rx.testing import Step, tools
from tests.engine.support import ADA, decisions, log


async def test_a_thread_of_format_1_goes_on_from_its_open_approval(fake, server, store, monkeypatch, start):
    sample = json.loads((Path(__file__).parent / "formats/1.json").read_text())
    for key, value in sample["records"].items():
        await store.put(key, value)
    for name, stream in sample["streams"].items():
        await store.append(name, map(oc.from_dict, stream["events"]), end=stream["ended"])
    for account, sums in sample["sums"].items():
        await store.add(account, "sample", sums)
    monkeypatch.setattr(ledger, "now", lambda: sample["records"]["engine/run/done"]["created_at"])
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
    (ask,) = await engine.asks(ADA)
    await engine.approve(ADA, "waiting", ask.request.request_id)

    assert (await engine.result(ADA, "waiting")).error is None
    assert decisions(await log(engine, await engine.run(ADA, "queued"))) == [
        ("approved", "ada")
    ]  # remembered
    assert [run.reply for run in await engine.history(ADA, "thread")] == ["One.", "Done.", "Done."]
    assert seen[-1] == (("staff",), {"page": 1}, ("read",), (Attachment("a.txt", b"heron"),))
