import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.client.launch_options import Settings
from opencode_rx.engine import (
    ASK_FIRST,
    Actor,
    Allow,
    Ask,
    Deny,
    Engine,
    Forbidden,
    Host,
    Invalid,
    NotFound,
    TooLate,
)
from opencode_rx.testing import ScriptedModel, Step, assert_invariants, offline, tools
from tests.engine.support import ADA, BOB, decisions, log, nth, of, turn


def policy(server, decide):
    class Policed(Host):
        async def policy(self, turn, request):
            return decide(request)

    return Policed(server)


def shell(scripts, *commands):
    return scripts.script(*[Step("", tools.shell(command)) for command in commands], "Done.")


async def test_by_default_reads_run_and_shell_and_edits_wait_for_the_owner(opencode, real):
    folder, model = opencode.directory, opencode.model
    (folder / "in.txt").write_text("heron")
    steps = tools.read(folder / "in.txt"), tools.shell("touch ran"), tools.write(folder / "out.txt", "x")
    run = await real.send(ADA, model.script(*[Step("", call) for call in steps], "Done."))

    command = await nth(real, run, oc.ApprovalRequested)
    assert (command.action, command.resources) == ("shell", ("touch ran",)) and not (folder / "ran").exists()
    assert [ask.request for ask in await real.asks(ADA)] == [command]
    await real.approve(ADA, run.id, command.request_id)
    edit = await nth(real, run, oc.ApprovalRequested, 2)
    await real.reject(ADA, run.id, edit.request_id, reason="Not that file.")

    assert_invariants(events := await log(real, run))
    assert edit.action == "write" and decisions(events) == [("approved", "ada"), ("rejected", "ada")]
    assert (folder / "ran").exists() and not (folder / "out.txt").exists()
    assert "Not that file." in model.requests[-1].last and events[-1].output == "Done."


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


async def test_a_skipped_question_ends_as_the_server_allows(opencode, real):
    run = await real.send(ADA, opencode.model.script(Step("", tools.question("Why?", "So")), "Never mind."))
    await real.skip(ADA, run.id, (await nth(real, run, oc.UserInputRequest)).request_id)

    events = await log(real, run)
    assert decisions(events) == [("skipped", "ada")]
    assert events[-1].status == {1: "declined", 2: "completed"}[opencode.major]


async def test_a_launched_servers_subagents_ask_at_once_and_its_other_rules_hold(binary, store, tmp_path):
    (home := tmp_path / "home").mkdir()
    (folder := tmp_path / "project").mkdir()
    rules = [*ASK_FIRST, oc.Rule("shell", "allow", "echo *"), oc.Rule("shell", "deny", "touch never")]
    async with (
        ScriptedModel() as model,
        oc.launch(folder, binary=binary, config=model.config, env=offline(home), permissions=rules) as server,
        Engine(store, Host(server), ask_timeout=60) as engine,
    ):
        children = [tools.subagent(shell(model, f"touch {name}")) for name in "ab"]
        run = await engine.send(ADA, model.script(Step("", *children), "Both done."))
        await nth(engine, run, oc.ApprovalRequested, 2)
        asks = {ask.request.resources[0]: ask.request for ask in await engine.asks(ADA, run.id)}
        await engine.approve(ADA, run.id, asks["touch b"].request_id)
        await nth(engine, run, oc.SubagentCompleted)
        await engine.reject(ADA, run.id, asks["touch a"].request_id)

        assert_invariants(await log(engine, run))
        assert [(folder / name).exists() for name in "ab"] == [False, True]
        assert len({row.subagent_task_id for row in await engine.ledger(ADA)}) == 3

        events = await log(engine, await engine.send(ADA, shell(model, "echo hi", "touch never")))
        assert decisions(events) == [] and [each.is_error for each in of(events, oc.ToolResult)] == [
            False,
            True,
        ]


async def test_what_launch_denies_is_not_asked_about(fake, server, engine, monkeypatch):
    given, run = [], server.run
    server._project.projects.settings = Settings(permissions={"shell": "deny"})
    monkeypatch.setattr(
        server, "run", lambda text, **how: given.extend(how["permissions"]) or run(text, **how)
    )
    await turn(engine, "Hello")
    assert given == [*ASK_FIRST, oc.Rule("shell", "deny")]


@pytest.mark.parametrize("major", [1])
async def test_a_server_whose_subagents_would_not_ask_has_none_and_says_so(opencode, real):
    child = tools.subagent(shell(opencode.model, "touch ran"))
    events = await log(real, await real.send(ADA, opencode.model.script(Step("", child), "Done.")))

    assert "delegation_denied" in [warning.kind for warning in of(events, oc.WarningEvent)]
    assert not (opencode.directory / "ran").exists()


async def test_refusing_one_of_two_parallel_calls_leaves_the_other_to_be_approved(opencode, real):
    script = opencode.model.script(Step("", tools.shell("touch a"), tools.shell("touch b")), "Done.")
    run = await real.send(ADA, script)
    await nth(real, run, oc.ApprovalRequested, 2)
    asks = {ask.request.resources[0]: ask.request.request_id for ask in await real.asks(ADA)}
    await real.reject(ADA, run.id, asks["touch a"])
    await nth(real, run, oc.ApprovalSettled)
    await real.approve(ADA, run.id, asks["touch b"])

    assert_invariants(events := await log(real, run))
    assert decisions(events) == [("rejected", "ada"), ("approved", "ada")] and events[-1].output == "Done."
    assert [path.name for path in opencode.directory.iterdir()] == ["b"]


async def test_an_ask_answered_in_opencodes_own_interface_settles_here(opencode, real):
    run = await real.send(ADA, shell(opencode.model, "touch ran"))
    ask = await nth(real, run, oc.ApprovalRequested)
    await opencode.server._project.client.reply(ask, True)

    assert decisions(await log(real, run)) == [("approved", "opencode")]
    with pytest.raises(TooLate, match="approved"):
        await real.reject(ADA, run.id, ask.request_id)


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


@pytest.mark.parametrize(
    "call", [tools.shell("ls"), tools.question("Why?", "So")], ids=["approval", "question"]
)
async def test_an_ask_expires(fake, server, call, start):
    engine = await start(server, ask_timeout=0.05)
    run = await engine.send(ADA, fake.script(Step("", call), "Left undone."))

    events = await log(engine, run)
    assert decisions(events) == [("expired", None)]
    ask = of(events, oc.ApprovalRequested | oc.UserInputRequest)[0]
    with pytest.raises(TooLate, match="expired"):
        await (engine.reject if isinstance(ask, oc.ApprovalRequested) else engine.skip)(
            ADA, run.id, ask.request_id
        )


async def test_a_cancel_closes_the_open_asks(opencode, real):
    run = await real.send(ADA, shell(opencode.model, "touch ran"))
    ask = await nth(real, run, oc.ApprovalRequested)
    await real.cancel(ADA, run.id)

    assert_invariants(events := await log(real, run))
    assert decisions(events) == [("cancelled", None)] and await real.asks(ADA, run.id) == []
    with pytest.raises(TooLate):
        await real.approve(ADA, run.id, ask.request_id)
