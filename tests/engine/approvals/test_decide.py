import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.engine import (
    Actor,
    Ask,
    Forbidden,
    Invalid,
    NotFound,
    TooLate,
)
from opencode_rx.testing import Step, assert_invariants, tools
from tests.engine.support import ADA, BOB, decisions, log, nth, of, policy, shell


async def test_a_form_takes_only_answers_that_fit(opencode, real):
    form = tools.form(
        tools.question("Colour?", "Red", "Blue"), tools.question("Food?", "Ham", "Kale", multiple=True)
    )
    run = await real.send(ADA, opencode.model.script(Step("", form), "Noted."))
    ask = await nth(real, run, oc.UserInputRequest)
    colour, food = (question.id for question in ask.questions)

    with pytest.raises(Invalid, match="list"):
        await real.answer(ADA, run.id, ask.request_id, {colour: "Blue", food: "Ham"})
    with pytest.raises(Invalid):
        await real.approve(ADA, run.id, ask.request_id)
    await real.answer(ADA, run.id, ask.request_id, answers := {colour: "Blue", food: ["Ham", "Kale"]})

    assert_invariants(events := await log(real, run))
    assert [(each.answers, each.decided_by) for each in of(events, oc.UserInputSettled)] == [(answers, "ada")]
    assert all(word in opencode.model.requests[-1].last for word in ("Blue", "Ham", "Kale"))


async def test_a_roles_asks_are_found_without_reading_other_threads(fake, server, store, start, monkeypatch):
    engine = await start(policy(server, lambda ask: Ask("admin" if ask.resources == ("rm",) else None)))
    boss, read, get = Actor("eve", ["admin", "admin", "staff"]), [], store.get
    runs = [
        (who, await engine.send(who, shell(fake, c))) for who, c in ((boss, "rm"), (ADA, "rm"), (BOB, "ls"))
    ]
    for who, run in runs:
        await nth(engine, run, oc.ApprovalRequested, actor=who)
    monkeypatch.setattr(store, "get", lambda key: read.append(key) or get(key))

    asks = await engine.asks(boss)
    assert [ask.actor_id for ask in asks] == ["eve", "ada"]
    assert not any("bob" in key or runs[2][1].id in key for key in read)
    for ask in asks:
        await engine.approve(boss, ask.run_id, ask.request.request_id)
        await engine.result(Actor(ask.actor_id), ask.run_id)
    assert await store.records("engine/waiting/") == []


async def test_an_approval_for_a_role_is_decided_by_its_holders_alone(fake, server, start):
    engine, boss = await start(policy(server, lambda _: Ask("admin"))), Actor("eve", ["admin"])
    run = await engine.send(ADA, shell(fake, "ls"))
    ask = await nth(engine, run, oc.ApprovalRequested)

    assert ask.approver == "admin" and [each.actor_id for each in await engine.asks(boss)] == ["ada"]
    for actor, refusal in (ADA, Forbidden), (BOB, NotFound):
        with pytest.raises(refusal):
            await engine.approve(actor, run.id, ask.request_id)
    await engine.approve(boss, run.id, ask.request_id)
    assert decisions(await log(engine, run)) == [("approved", "eve")]


async def test_the_first_decision_wins_and_the_others_are_told(fake, engine):
    run = await engine.send(ADA, shell(fake, "ls"))
    key = ADA, run.id, (await nth(engine, run, oc.ApprovalRequested)).request_id
    first, *late = await asyncio.gather(
        engine.reject(*key), engine.approve(*key), engine.reject(*key), return_exceptions=True
    )

    assert first is None and all(isinstance(error, TooLate) for error in late)
    assert decisions(await log(engine, run)) == [("rejected", "ada")]
