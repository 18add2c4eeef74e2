import opencode_rx as oc
from opencode_rx.testing import Stall, Step, assert_invariants
from tests.engine.support import ADA, assert_exact_ledger, log, of, turn


async def test_a_compaction_waits_its_turn_and_is_in_the_ledger(opencode, real):
    model = opencode.model
    first = await real.send(ADA, model.script(Step([stall := Stall(), "One."])))
    compaction = await real.compact(ADA, first.thread_id)
    assert (compaction.status, compaction.message) == ("queued", None)
    stall.release()

    assert_invariants(events := await log(real, compaction))
    assert (events[-1].status, events[-1].usage.tokens) == ("completed", 2100)
    assert "Play the script" in of(events, oc.Compaction)[0].summary
    assert (await turn(real, model.script("Two."), thread_id=first.thread_id)).reply == "Two."
    assert "Play the script" in str(model.requests[-1].body)
    await assert_exact_ledger(real, model)


async def test_a_compaction_can_be_cancelled_and_fails_without_a_session(opencode, real):
    first = await turn(real, "Hello")
    opencode.model.compaction = Step(["Half ", stall := Stall()])
    cancelled = await real.compact(ADA, first.thread_id)
    await stall.reached()
    await real.cancel(ADA, cancelled.id)
    assert (await real.result(ADA, cancelled.id)).status == "aborted"

    await opencode.server.session(opencode.model.requests[0].session_id).delete()
    failed = await real.compact(ADA, first.thread_id)
    assert (await real.result(ADA, failed.id)).error.kind == "nothing_to_compact"
