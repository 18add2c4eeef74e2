"""A worktree is ready at once, is gone afterwards, and loses no work."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools
from tests.client.actions import repos
from tests.client.actions.repos import FILES, files, git, shell


def branches(repo):
    return set(git(repo, "branch", "--format=%(refname:short)").splitlines())


async def test_worktrees_are_apart_and_leave_their_work_on_branches(opencode, server, repo):
    async def task(word):
        async with server.worktree() as tree:
            assert files(Path(tree.directory)) == FILES
            result = await tree.run(shell(opencode.model, f"echo {word} >> a.txt"))
            Path(tree.directory, "by-hand.txt").write_text(word)
        assert result.changes[0].patch.endswith(f" one\n+{word}\n")
        assert (
            git(repo, "show", f"{tree.branch}:a.txt", f"{tree.branch}:by-hand.txt") == f"one\n{word}\n{word}"
        )
        assert not Path(tree.directory).exists()

    await asyncio.gather(task("red"), task("blue"))
    assert files(repo) == FILES
    assert len(git(repo, "worktree", "list").splitlines()) == 1


async def test_a_worktree_with_no_work_leaves_nothing_even_from_a_detached_head(opencode, repo):
    git(repo, "checkout", "--detach")
    git(repo, "commit", "--allow-empty", "-m", "On no branch")
    before = branches(repo)
    async with opencode.server.within(repo / "sub").worktree() as tree:
        assert files(Path(tree.directory)) == {"c.txt": "sea\n"}
        assert git(tree.directory, "rev-parse", "HEAD") == git(repo, "rev-parse", "HEAD")
    assert (tree.branch, branches(repo)) == (None, before)


async def test_commits_survive_on_whichever_branch_they_were_made(server, repo, major):
    async with server.worktree() as tree:
        git(tree.directory, "commit", "--allow-empty", "-m", "First")
        git(tree.directory, "checkout", "-b", "mine")
        git(tree.directory, "commit", "--allow-empty", "-m", "Second")
    assert git(repo, "log", "-2", "--format=%s", "mine") == "Second\nFirst\n"
    assert tree.branch is None


async def test_commits_that_a_checkout_has_left_behind_are_on_the_branch(server, repo):
    async with server.worktree() as tree:
        git(tree.directory, "commit", "--allow-empty", "-m", "Left behind")
        git(tree.directory, "checkout", "--detach", "main")
    assert git(repo, "log", "-1", "--format=%s", tree.branch) == "Left behind\n"


async def test_ignored_files_are_kept_off_the_branch_but_caches_are_not_kept(server, repo):
    async with server.worktree() as tree:
        for name in ("report.log", "out/run.log", "out/node_modules/npm.log"):
            Path(tree.directory, name).parent.mkdir(exist_ok=True)
            Path(tree.directory, name).write_text("text")
    kept = repo / ".git/opencode-rx" / Path(tree.directory).name
    assert {str(file.relative_to(kept)) for file in kept.rglob("*.log")} == {"report.log", "out/run.log"}
    assert (tree.branch, Path(tree.directory).exists()) == (None, False)


async def test_leaving_stops_work_that_began_in_other_ways_and_ends_undo(opencode, server):
    model, stall = opencode.model, Stall()
    async with server.worktree() as tree:
        done = tree.run(shell(model, "echo two >> a.txt"))
        await done
        if opencode.major == 2:
            call = tools.call("shell", command="sleep 60", background=True)
            await tree.run(model.script(Step("", call), "Started."))
            [background] = (await tree.request("GET", "/api/shell"))["data"]
        other = server.within(tree.directory).run(model.script(Step(["One ", stall])))
        await stall.reached()
    assert (await other).status == "aborted"
    if opencode.major == 2:
        with pytest.raises(ProcessLookupError):
            os.kill(background["pid"], 0)
    assert done.session_id in [row.id for row in await server.sessions()]
    with pytest.raises(oc.RevertError, match="is gone"):
        await done.revert()


async def test_leaving_with_an_error_stops_the_runs_frees_the_directory_and_saves(opencode, server, repo):
    stall, runs = Stall(), []

    async def fail():
        async with server.worktree() as tree:
            runs.extend([tree, tree.run(opencode.model.script(Step(["One ", stall])))])
            await stall.reached()
            Path(tree.directory, "a.txt").unlink()
            raise KeyError

    with pytest.raises(KeyError):
        await fail()
    tree, run = runs
    assert (await run).status == "aborted"
    assert git(repo, "diff", "--name-status", "main", tree.branch) == "D\ta.txt\n"
    if opencode.major == 2:
        assert {"directory": tree.directory} not in await server.request("GET", "/api/debug/location")
    with pytest.raises(oc.OptionError, match="has been left"):
        tree.run("Hello")


async def test_a_worktree_that_a_branch_cannot_hold_stays_with_a_warning(server, repo, caplog):
    async with server.worktree() as tree:
        inner = repos.make(Path(tree.directory, "inner"))
    assert files(inner) == FILES
    assert f"{tree.directory} stays" in caplog.text
    git(repo, "worktree", "remove", "--force", "--force", tree.directory)


async def test_work_is_saved_even_if_the_connection_has_closed(opencode, repo, caplog):
    async with AsyncExitStack() as outliving:
        async with oc.connect(
            opencode.server.url, password=opencode.process.password, directory=repo
        ) as server:
            tree = await outliving.enter_async_context(server.worktree())
        Path(tree.directory, "a.txt").write_text("late\n")
    assert git(repo, "show", f"{tree.branch}:a.txt") == "late\n"
    assert "is closed" in caplog.text
    git(repo, "worktree", "remove", tree.directory)


async def test_outside_git_there_is_no_worktree(opencode):
    with pytest.raises(oc.OptionError, match="needs a git repository"):
        async with opencode.server.worktree():
            pass


async def test_two_worktrees_with_the_same_work_each_get_a_branch(server, repo, monkeypatch):
    for name in "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE":
        monkeypatch.setenv(name, "2027-01-01T00:00:00Z")
    for _ in range(2):
        async with server.worktree() as tree:
            Path(tree.directory, "a.txt").write_text("the same\n")
        assert git(repo, "show", f"{tree.branch}:a.txt") == "the same\n"
