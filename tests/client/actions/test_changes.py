"""A result says what its turn changed, to a run, a watcher and a reader of the past alike."""

import asyncio

import pytest
from reactivex import operators as rx

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import Stall, Step, tools
from tests.client.actions import repos
from tests.client.actions.repos import FILES, files, git, shell
from tests.guarantees.proxy import Proxy

RESULTS = op.standard(), op.of_type(oc.Result)


def summary(result):
    return [(change.path, change.status, change.additions, change.deletions) for change in result.changes]


async def test_every_reader_gets_the_same_patches_and_git_applies_them(opencode, server, repo):
    watched = asyncio.Queue()
    with server.frames.pipe(*RESULTS).subscribe(watched.put_nowait):
        prompt = opencode.model.script(
            Step("", tools.write(str(repo / "é new.txt"), "new\n")),
            Step("", tools.shell("printf two >> a.txt; rm b.txt; echo x > x.log; echo y > gone")),
            Step("", tools.shell("rm gone x.log")),
            "Done.",
        )
        result = await server.run(prompt)
        assert (await watched.get()).changes == result.changes
    assert summary(result) == [
        ("a.txt", "modified", 1, 0),
        ("b.txt", "deleted", 0, 1),
        ("é new.txt", "added", 1, 0),
    ]
    assert (await server.session(result.session_id).history.pipe(*RESULTS)).changes == result.changes
    git(repo, "apply", "--reverse", input="".join(change.patch for change in result.changes))
    assert files(repo) == FILES


async def test_a_turn_in_a_gap_is_repaired_with_its_patches(opencode, server, repo):
    watched = asyncio.Queue()
    async with (
        Proxy(server.url) as proxy,
        oc.connect(proxy.url, password=opencode.process.password, directory=repo) as watcher,
    ):
        watcher.frames.pipe(*RESULTS).subscribe(watched.put_nowait)
        await watcher.run("Hello")  # by which time the watcher has joined
        await watched.get()
        proxy.flowing.clear()
        result = await server.run(shell(opencode.model, "echo two >> a.txt"))
        proxy.cut()
        proxy.flowing.set()
        assert (await watched.get()).changes == result.changes
    assert result.changes[0].patch.endswith("+two\n")


@pytest.mark.parametrize("major", [2])
async def test_diffs_that_do_not_come_hold_up_no_other_run_and_cost_only_the_patch(
    opencode, server, monkeypatch
):
    asked, give_up = asyncio.Event(), asyncio.Event()

    async def stuck(*_):
        asked.set()
        await give_up.wait()
        raise oc.ServerError("No diffs today.", 500)

    monkeypatch.setattr("opencode_rx.client.api.v2.supplements.diffs_of", stuck)
    run = server.run(shell(opencode.model, "echo two >> a.txt"))
    await asked.wait()
    assert (await server.run("Hello")).status == "completed"
    give_up.set()
    assert ((await run).status, summary(await run)) == ("completed", [("a.txt", None, None, None)])


async def test_each_turn_has_only_its_own_changes(opencode, server):
    model = opencode.model
    first, second = Step("", tools.shell("echo 2 >> a.txt")), Step("", tools.shell("echo 3 >> a.txt"))
    results = [await server.run(model.script(first, "Done.", "Nothing.", second, "Done."))]
    session = results[0].session_id
    results += [await server.run("Rest", session=session), await server.run("More", session=session)]
    assert [summary(result) for result in results] == [[("a.txt", "modified", 1, 0)], [], summary(results[0])]
    past = await server.session(session).history.pipe(*RESULTS, rx.to_list())
    assert [result.changes for result in past] == [result.changes for result in results]


async def test_a_steered_turn_has_one_patch_for_a_file(opencode, server):
    stall = Stall()
    first, second = Step([stall], tools.shell("echo 2 >> a.txt")), Step("", tools.shell("echo 3 >> a.txt"))
    run = server.run(opencode.model.script(first, second, "Done."))
    await stall.reached()
    await run.steer("And a three")
    stall.release()
    [change] = (await run).changes
    assert change.patch.endswith(" one\n+2\n+3\n")


async def test_a_turn_that_ends_with_its_edit_waits_for_the_patch(opencode, server):
    """The refusal of the second call ends the turn in the very step that made the change."""
    step = Step("", tools.shell("echo 2 >> a.txt"), tools.question("Go on?", "Yes", "No"))
    edited = asyncio.Event()

    async def refuse(ask):
        await edited.wait()
        return oc.Reject()

    run = server.run(
        opencode.model.script(step, Step("", tools.shell("rm b.txt")), "Done."), on_question=refuse
    )
    async for event in run:
        if isinstance(event, oc.ToolResult):
            edited.set()
    assert summary(await run) == [("a.txt", "modified", 1, 0)]
    assert summary(await server.run("Go on", session=run.session_id)) == [("b.txt", "deleted", 0, 1)]


async def test_a_file_that_came_and_went_is_no_change(opencode, server):
    assert (await server.run(shell(opencode.model, "echo x > gone", "rm gone"))).changes == ()


async def test_a_subagents_changes_are_its_parents(opencode, server):
    model = opencode.model
    result = await server.run(model.script(Step("", tools.subagent(shell(model, "rm b.txt"))), "Done."))
    assert summary(result) == [("b.txt", "deleted", 0, 1)]


async def test_the_changes_of_a_commands_subagent_are_the_runs(opencode, tmp_path):
    server = opencode.server.within(repos.with_command(tmp_path))
    result = await server.run(shell(opencode.model, "echo two >> a.txt"), command="fix")
    assert summary(result) == [("a.txt", "modified", 1, 0)]
    assert (await server.session(result.session_id).history.pipe(*RESULTS)).changes == result.changes


async def test_outside_git_the_changes_are_unknown(opencode):
    assert (await opencode.server.run(shell(opencode.model, "touch file"))).changes is None


@pytest.mark.parametrize(("first", "end"), [("echo first", "first\n"), ("seq 200000", "200000\n")])
async def test_a_running_shell_shows_the_end_of_its_output(opencode, server, repo, first, end):
    run = server.run(shell(opencode.model, f"{first}; until [ -e go.log ]; do sleep 0.05; done; echo last"))
    async for event in run:
        if isinstance(event, oc.ToolOutput) and event.output.endswith(end):
            assert len(event.output) <= 16_384
            (repo / "go.log").touch()
    assert (await run).status == "completed"
