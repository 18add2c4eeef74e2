from types import SimpleNamespace

import pytest

import opencode_rx as oc
from opencode_rx.client.launch_options import Settings
from opencode_rx.engine import (
    ASK_FIRST,
    Engine,
    Host,
    TooLate,
)
from opencode_rx.testing import ScriptedModel, Step, assert_invariants, offline, tools
from tests.engine.support import ADA, decisions, log, nth, of, shell, turn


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
async def test_a_subagents_shell_waits_for_the_owner_too(opencode, real):
    child = tools.subagent(shell(opencode.model, "touch ran"))
    run = await real.send(ADA, opencode.model.script(Step("", child), "Done."))
    ask = await nth(real, run, oc.ApprovalRequested)
    assert ask.subagent_task_id and not (opencode.directory / "ran").exists()
    await real.approve(ADA, run.id, ask.request_id)
    assert (await real.result(ADA, run.id)).output == "Done." and (opencode.directory / "ran").exists()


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


async def test_calls_that_share_an_id_keep_their_own_approvals(opencode, real, monkeypatch):
    monkeypatch.setattr("opencode_rx.testing.completion.secrets", SimpleNamespace(token_hex=lambda _: "0"))
    run = await real.send(ADA, shell(opencode.model, "touch one", "touch two"))
    one = await nth(real, run, oc.ApprovalRequested)
    await real.approve(ADA, run.id, one.request_id)
    two = await nth(real, run, oc.ApprovalRequested, 2)
    await real.reject(ADA, run.id, two.request_id)

    assert_invariants(events := await log(real, run))
    assert [call.tool_use_id for call in of(events, oc.ToolUse)] == [one.tool_use_id, two.tool_use_id]
    assert [ask.arguments["command"] for ask in (one, two)] == ["touch one", "touch two"]
    assert [path.name for path in opencode.directory.iterdir()] == ["one"]
