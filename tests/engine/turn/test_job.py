"""OpenCode is killed and started again."""

import attrs
import pytest

import opencode_rx as oc
from opencode_rx import stores, testing
from opencode_rx.engine import Engine, Host, Place
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import ADA, decisions, log, nth, of, turn

TOUCH = Step("", tools.shell("echo once >> ran"))


async def test_a_waiting_turn_goes_on_from_the_decision_and_a_running_one_fails(binary, store):
    async with testing.scripted_server(binary) as opencode, Engine(store, Host(opencode.server)) as engine:
        model = opencode.model
        approved = await engine.send(ADA, model.script(TOUCH, TOUCH, "Done."))
        answered = await engine.send(ADA, model.script(Step("", tools.question("Colour?", "Red")), "Noted."))
        running = await engine.send(ADA, model.script(Step(["Half ", Stall()]), "Back."))
        approval = await nth(engine, approved, oc.ApprovalRequested)
        question = await nth(engine, answered, oc.UserInputRequest)
        await nth(engine, running, oc.TextDelta)
        await opencode.process.kill()
        await engine.approve(ADA, approved.id, approval.request_id)  # before anyone knows of the loss
        await opencode.process.start()

        assert_invariants(events := await log(engine, approved))
        assert (events[-1].status, events[-1].output, of(events, oc.ErrorEvent)) == ("completed", "Done.", [])
        assert decisions(events) == [("approved", "ada")] * 2
        assert (opencode.directory / "ran").read_text() == "once\n"
        assert {event.session_id for event in of(events, oc.StepStarted)} == {approval.session_id}

        await engine.answer(ADA, answered.id, question.request_id, {question.questions[0].id: "Mauve"})
        assert (await engine.result(ADA, answered.id)).output == "Noted."
        assert "Mauve" in model.requests[-1].prompt

        cut = await engine.result(ADA, running.id)
        assert (cut.status, cut.error.kind, cut.usage.complete) == ("failed", "server_gone", False)
        assert (await turn(engine, "Go on", thread_id=running.thread_id)).reply == "Back."
        assert model.requests[-1].session_id == cut.session_id


async def test_a_turn_outlives_both_its_process_and_its_server(binary, tmp_path):
    class Booted(Host):
        async def place(self, actor):
            return Place(opencode.server, boot_id=opencode.server.url)

    async with stores.open(f"sqlite:///{tmp_path}/engine.db") as store:
        async with testing.scripted_server(binary, tmp_path) as opencode, Engine(store, Booted()) as engine:
            first = await turn(engine, "The code word is heron.")
            prompt = "Touch it. " + opencode.model.script(TOUCH, name="work")
            run = await engine.send(ADA, prompt, thread_id=first.thread_id)
            ask = await nth(engine, run, oc.ApprovalRequested)

        async with testing.scripted_server(binary, tmp_path) as opencode, Engine(store, Booted()) as engine:
            opencode.model.script(TOUCH, TOUCH, "Done.", name="work")
            await engine.approve(ADA, run.id, ask.request_id)
            await nth(engine, run, oc.ApprovalRequested, 3)
            (again,) = await engine.asks(ADA)  # the approval was good for one call
            await engine.reject(ADA, run.id, again.request.request_id)

            events = await log(engine, run)
            assert_invariants(
                attrs.evolve(event, scope=ask.scope) for event in events
            )  # it spans two sessions
            assert events[-1].output == "Done." and (tmp_path / "ran").read_text() == "once\n"
            told = "".join(opencode.model.requests[0].texts("user"))
            assert all(words in told for words in ("heron", "Touch it.", "It is approved"))


@pytest.mark.slow
@pytest.mark.parametrize("then", ["cancel", "other call"])
async def test_after_a_restart_a_wait_can_be_cancelled_and_an_approval_covers_no_other_call(
    fake, engine, then
):
    run = await engine.send(ADA, fake.script(TOUCH))
    fake.answer(Step("", tools.shell("rm ran")))
    ask = await nth(engine, run, oc.ApprovalRequested)
    await fake.kill()
    await fake.start()
    await nth(engine, run, oc.WarningEvent)
    if then == "other call":
        await engine.approve(ADA, run.id, ask.request_id)
        await nth(engine, run, oc.ApprovalRequested, 2)
    await engine.cancel(ADA, run.id)

    assert_invariants(events := await log(engine, run))
    assert events[-1].status == "aborted" and decisions(events)[-1] == ("cancelled", None)


@pytest.mark.slow
async def test_each_ask_of_a_lost_turn_is_settled_when_it_is_decided_whoever_owns_the_run(
    fake, server, sqlite_url
):
    async with stores.open(sqlite_url) as store:
        async with Engine(store, Host(server)) as engine:
            run = await engine.send(ADA, fake.script(Step("", tools.shell("one"), tools.shell("two"))))
            one, two = [await nth(engine, run, oc.ApprovalRequested, n) for n in (1, 2)]
            await fake.kill()
            await fake.start()
            await nth(engine, run, oc.WarningEvent)
            await engine.approve(ADA, run.id, one.request_id)
            assert (await nth(engine, run, oc.ApprovalSettled)).request_id == one.request_id

        fake.answer(Step("", tools.shell(one.arguments["command"])), "Done.")
        async with Engine(store, Host(server)) as engine:
            await engine.reject(ADA, run.id, two.request_id, reason="Not now.")
            events = await log(engine, run)

    assert [decision for decision, _ in decisions(events)] == ["approved", "rejected", "approved"]
    assert of(events, oc.ApprovalSettled)[1].reason == "Not now."
    assert [warning.kind for warning in of(events, oc.WarningEvent)].count("server_restarted") == 1
    assert events[-1].output == "Done."


@pytest.mark.slow
async def test_the_limits_of_a_run_count_on_through_a_restart(fake, server, start):
    engine = await start(Host(server, max_steps=3))
    run = await engine.send(ADA, fake.script(TOUCH, TOUCH))
    await engine.approve(ADA, run.id, (await nth(engine, run, oc.ApprovalRequested)).request_id)
    ask = await nth(engine, run, oc.ApprovalRequested, 2)
    fake.answer(*[TOUCH] * 5)
    await fake.kill()
    await fake.start()
    await engine.approve(ADA, run.id, ask.request_id, remember=True)

    events = await log(engine, run)
    assert events[-1].error.kind == "max_steps"
    assert len([call for call in of(events, oc.UsageEvent) if call.usage.tokens]) <= 3
