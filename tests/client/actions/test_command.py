"""`opencode-rx run --fork` and `--worktree`."""

import os

import pytest

from tests.client.actions.repos import FILES, files, git, shell
from tests.programs import COMMAND, execute


@pytest.fixture
def run(opencode):
    env = {**os.environ, "OPENCODE_SERVER_PASSWORD": opencode.process.password}
    return lambda *arguments: execute(COMMAND, "run", *arguments, "--url", opencode.server.url, env=env)


async def test_fork_continues_a_copy(opencode, run):
    first = await opencode.server.run("Apples", title="t")
    result = (await run("Pears", "--json", "--session", first.session_id, "--fork")).events[-1]
    assert result["session_id"] != first.session_id
    assert "Apples" in str(opencode.model.requests[-1].body)


async def test_worktree_leaves_the_checkout_alone_and_names_the_branch(opencode, run, repo):
    done = await run(shell(opencode.model, "echo two >> a.txt"), "--worktree", "--directory", str(repo))
    branch = done.err.removeprefix("The work is on the branch ").removesuffix(".\n")
    assert (done.status, git(repo, "show", f"{branch}:a.txt"), files(repo)) == (0, "one\ntwo\n", FILES)


@pytest.mark.parametrize("flags", [["--fork"], ["--worktree", "--session", "ses_1"]])
async def test_each_needs_the_right_company(flags):
    done = await execute(COMMAND, "run", "Hello", *flags)
    assert done.status == 2 and "--session" in done.err
