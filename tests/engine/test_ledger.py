from datetime import datetime

import pytest

import opencode_rx as oc
from opencode_rx.engine import Host, Quota, QuotaExceeded, ledger
from opencode_rx.testing import Stall, Step, Tokens, tools
from tests.engine.support import ADA, BOB, assert_exact_ledger, nth, turn

CALL = 1050  # the tokens of a scripted step


async def test_a_spent_quota_pauses_the_queue_and_refuses_sends_but_spares_the_final_answer(opencode, start):
    engine, model = await start(Host(opencode.server, quotas=[Quota("day", tokens=CALL)])), opencode.model
    first = await engine.send(ADA, model.script(Step(["Half ", stall := Stall(), "done."])))
    queued = await engine.send(ADA, "Next", thread_id=first.thread_id)
    stall.release()

    assert (await engine.result(ADA, first.id)).status == "completed"
    thread = await engine.thread(ADA, first.thread_id)
    assert (thread.paused, thread.queue) == ("quota_exceeded", (queued.id,))
    for call in engine.send(ADA, "More"), engine.resume(ADA, thread.id), engine.regenerate(ADA, thread.id):
        with pytest.raises(QuotaExceeded, match="day"):
            await call
    assert [(each.tokens, each.exhausted) for each in await engine.quota(ADA)] == [(CALL, True)]
    assert len(model.requests) == 1 and (await turn(engine, "Hello", BOB)).status == "completed"


async def test_a_quota_in_dollars_stops_a_turn_half_way(opencode, start):
    engine = await start(Host(opencode.server, quotas=[Quota("month", cost_usd=0.005)]))
    look = Step("", tools.read(opencode.directory))
    run = await turn(engine, opencode.model.script(look, look, Step([Stall()])))

    assert (run.status, run.error.kind) == ("aborted", "quota_exceeded")
    assert (await engine.quota(ADA))[0].cost_usd == run.usage.cost_usd == pytest.approx(0.0075)


@pytest.mark.parametrize("major", [2])
async def test_a_quota_in_dollars_fails_a_run_on_a_model_with_no_price(opencode, start):
    engine = await start(Host(opencode.server, model="scripted/unpriced", quotas=[Quota("day", cost_usd=1)]))
    run = await turn(engine, "Hello")
    assert (run.status, run.error.kind) == ("failed", "unpriced")


async def test_a_compaction_has_its_row(opencode, start):
    engine, model = await start(Host(opencode.server, model="scripted/small")), opencode.model
    full = Step("", tools.read(opencode.directory), usage=Tokens(39_000, 50))
    run = await turn(engine, model.script(full, "Done."))

    rows = await engine.ledger(ADA, run.thread_id)
    assert [row.purpose for row in rows] == ["step", "compaction", "step"]
    assert {(r.actor_id, r.run_id, r.model, r.cost_source) for r in rows} == {
        ("ada", run.id, "scripted/small", "provider")
    }
    await assert_exact_ledger(engine, model)


@pytest.mark.parametrize("major", [2])
async def test_a_host_can_leave_the_title_to_opencode_which_has_its_row(opencode, start):
    engine = await start(Host(opencode.server, title=None))
    run = await engine.send(ADA, opencode.model.script(Step([stall := Stall(), "Done."])))
    await nth(engine, run, oc.Title)
    stall.release()
    await engine.result(ADA, run.id)

    assert (await engine.thread(ADA, run.thread_id)).title == "Scripted title"
    assert sorted(row.purpose for row in await engine.ledger(ADA)) == ["step", "title"]
    await assert_exact_ledger(engine, opencode.model)


async def test_quotas_turn_over_at_midnight_utc(server, monkeypatch, start):
    def at(time):
        return int(datetime.fromisoformat(f"{time}Z").timestamp()) * 1000

    engine = await start(Host(server, quotas=[Quota("day", tokens=10**6), Quota("month", tokens=10**6)]))
    for time, day, month, ends in [
        ("2031-12-30 23:59:59", 1, 1, ("2031-12-31", "2032-01-01")),
        ("2031-12-31 00:00:00", 1, 2, ("2032-01-01", "2032-01-01")),
        ("2031-12-31 23:59:59", 2, 3, ("2032-01-01", "2032-01-01")),
        ("2032-01-01 00:00:00", 1, 1, ("2032-01-02", "2032-02-01")),
    ]:
        monkeypatch.setattr(ledger, "now", lambda time=time: at(time))
        await turn(engine, "Hello")
        allowances = await engine.quota(ADA)
        assert [each.tokens for each in allowances] == [day * CALL, month * CALL]
        assert [each.resets_at for each in allowances] == [at(f"{end} 00:00") for end in ends]


@pytest.mark.parametrize("bad", [("week", 1), ("day",), ("day", -1), ("day", None, float("nan"))])
def test_a_quota_needs_a_period_and_a_limit(bad):
    with pytest.raises(oc.OptionError):
        Quota(*bad)
