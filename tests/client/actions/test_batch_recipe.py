"""The manual's batch job, as it is printed, does its work on a real server."""

import re
import sys

from opencode_rx.testing import Step, Tokens, tools
from tests.client.actions import repos
from tests.programs import CHECKOUT, execute


async def test_the_batch_job_gives_verdicts_and_patches_until_its_budget_is_spent(user, tmp_path):
    model, env = user
    page = (CHECKOUT / "docs/recipes.md").read_text()
    (tmp_path / "batch.py").write_text(re.search(r"## A batch.*?```python\n(.*?)```", page, re.DOTALL)[1])
    project = repos.make(tmp_path / "project")

    def task(name, *corrected):
        verdict = Step(output={"fixed": True, "summary": f"Edited {name}."})
        return model.script(Step("", tools.shell(f"echo more >> {name}")), *corrected, verdict)

    tasks = task("a.txt"), task("b.txt", "Not JSON"), task("sub/c.txt"), task("new.txt")
    done = await execute(sys.executable, "../batch.py", *tasks, env=env, cwd=project)
    names = ["a.txt", "b.txt", "sub/c.txt", "new.txt"]
    assert done.out.splitlines() == [f"{n}: fixed. Edited {name}." for n, name in enumerate(names, 1)], (
        done.err
    )
    repos.git(project, "apply", "1.patch", "2.patch", "3.patch", "4.patch")
    assert [(project / name).read_text() for name in names] == [
        "one\nmore\n",
        "bee\nmore\n",
        "sea\nmore\n",
        "more\n",
    ]

    costly = Step("", tools.shell("true"), usage=Tokens(input=1000, output=400_000))
    done = await execute(sys.executable, "../batch.py", model.script(costly, "Never"), env=env, cwd=project)
    assert "1: The run ended as aborted" in done.out and "budget" in done.out
    assert len(repos.git(project, "worktree", "list").splitlines()) == 1
