import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.engine import (
    Allow,
    Ask,
    Deny,
    Host,
)
from opencode_rx.testing import Step, assert_invariants, tools
from tests.engine.support import ADA, decisions, log, nth, policy, shell, turn


async def test_remember_covers_that_action_on_those_resources_in_that_thread(opencode, real):
    model = opencode.model
    run = await real.send(ADA, shell(model, "touch a"))
    await real.approve(ADA, run.id, (await nth(real, run, oc.ApprovalRequested)).request_id, remember=True)
    await real.result(ADA, run.id)

    same = await turn(real, shell(model, "touch a"), thread_id=run.thread_id)
    assert decisions(await log(real, same)) == [("approved", "ada")]
    for command, thread_id in (
        ("touch a && touch b", run.thread_id),
        ("touch a > b", run.thread_id),
        ("touch a", None),
    ):
        other = await real.send(ADA, shell(model, command), thread_id=thread_id)
        await real.reject(ADA, other.id, (await nth(real, other, oc.ApprovalRequested)).request_id)
        await real.result(ADA, other.id)
    assert not (opencode.directory / "b").exists()


async def test_a_remembered_command_covers_no_redirection_and_no_other_directory(opencode, real):
    (other := opencode.directory / "other").mkdir()
    elsewhere = [(name, {"command": "touch a", "workdir": str(other)}) for name in ("bash", "shell")]
    calls = *map(tools.shell, ("touch a", "(touch a) > b", "cd other && touch a")), tools.ToolCall(*elsewhere)
    run = await real.send(ADA, opencode.model.script(*[Step("", call) for call in calls], "Done."))
    await real.approve(ADA, run.id, (await nth(real, run, oc.ApprovalRequested)).request_id, remember=True)
    for n in 2, 3, 4:
        await real.reject(ADA, run.id, (ask := await nth(real, run, oc.ApprovalRequested, n)).request_id)

    assert_invariants(await log(real, run))
    assert ask.arguments["workdir"] == str(other)
    assert sorted(opencode.directory.rglob("*")) == [opencode.directory / "a", other]


async def test_what_is_remembered_stays_in_its_directory(fake, server, start):
    class Moving(Host):
        async def directory(self, turn):
            return turn.context

    engine = await start(Moving(server))
    for folder in "/one", "/two":
        run = await engine.send(ADA, shell(fake, "rm *"), thread_id="one", create=True, context=folder)
        ask = await nth(engine, run, oc.ApprovalRequested)
        await engine.approve(ADA, run.id, ask.request_id, remember=True)
        await engine.result(ADA, run.id)


async def test_a_policy_that_never_answers_denies(fake, server, start, monkeypatch):
    class Stuck(Host):
        async def policy(self, turn, request):
            await asyncio.Future()

    monkeypatch.setattr("opencode_rx.engine.approvals.policy.HOOK_TIMEOUT", 0.01)
    engine = await start(Stuck(server))
    assert decisions(await log(engine, await engine.send(ADA, shell(fake, "ls")))) == [("rejected", "policy")]


async def test_a_policy_sees_the_arguments_and_allows_or_denies(opencode, start):
    def decide(request):
        return Allow() if request.arguments["command"] == "touch yes" else Deny("Not on my watch.")

    engine = await start(policy(opencode.server, decide))
    run = await turn(engine, shell(opencode.model, "touch yes", "touch no"))

    assert_invariants(events := await log(engine, run))
    assert decisions(events) == [("approved", "policy"), ("rejected", "policy")]
    assert [path.name for path in opencode.directory.iterdir()] == ["yes"]
    assert "Not on my watch." in opencode.model.requests[-1].last


@pytest.mark.parametrize(
    "decide",
    [
        lambda _: 1 / 0,
        lambda _: True,
        lambda _: Allow,
        lambda _: Deny(ValueError()),
        lambda _: Ask(["admin"]),
        lambda _: Ask(timeout=float("inf")),
    ],
)
async def test_a_broken_policy_denies(fake, server, decide, start):
    engine = await start(policy(server, decide))
    assert decisions(await log(engine, await engine.send(ADA, shell(fake, "ls")))) == [("rejected", "policy")]


async def test_what_is_remembered_does_not_beat_a_denial(fake, server, start):
    verdicts = iter([Ask(), Deny()])
    engine = await start(policy(server, lambda _: next(verdicts)))
    run = await engine.send(ADA, shell(fake, "ls", "ls"))
    await engine.approve(
        ADA, run.id, (await nth(engine, run, oc.ApprovalRequested)).request_id, remember=True
    )

    assert decisions(await log(engine, run)) == [("approved", "ada"), ("rejected", "policy")]
