"""The manual is true: its examples run, its links lead somewhere, and it covers every command."""

import os
import re
import sys
from textwrap import dedent

import click
import pytest

from opencode_rx.cli import COMMANDS, main
from tests.client.actions import repos
from tests.programs import CHECKOUT, execute

PAGES = {
    path: path.read_text()
    for path in [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/**/*.md"))]
}
BLOCK = re.compile(r"^( *)```(\w+)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
USES_OPENCODE = re.compile(r"launch\(|scripted_server\(|OPENCODE_URL")


def blocks(language):
    for path, text in PAGES.items():
        for block in BLOCK.finditer(text):
            if block[2] == language:
                yield f"{path.name}:{text.count(chr(10), 0, block.start()) + 1}", dedent(block[3])


EXAMPLES = [
    pytest.param(code, major, id=f"{place}-v{major}")
    for place, code in blocks("python")
    for major in ((1, 2) if USES_OPENCODE.search(code) else (2,))
]


@pytest.mark.parametrize(("code", "major"), EXAMPLES)
async def test_an_example_runs_as_a_script_of_its_own(code, user, shared, redis_url, tmp_path):
    (model, env), (process, its_model) = user, shared
    env |= {"OPENCODE_URL": process.url, "OPENCODE_SERVER_PASSWORD": process.password, "REDIS_URL": redis_url}
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/recordings").symlink_to(CHECKOUT / "tests/recordings")
    (tmp_path / "example.py").write_text(code)
    if ".worktree(" in code or ".revert(" in code:
        repos.make(tmp_path)
    has_tests = re.search(r"^(async def test_|def test_|class Test)", code, re.MULTILINE)
    runner = ("-m", "pytest", "--asyncio-mode=auto") if has_tests else ()
    done = await execute(sys.executable, *runner, "example.py", env=env, cwd=tmp_path)
    assert done.status == 0 and "Traceback" not in done.err, done.out + done.err
    if "server.run(" in code and "testing" not in code:  # a run that fails does not raise
        assert model.requests or its_model.requests, f"No turn reached the model: {done.out}"


@pytest.mark.slow
async def test_every_example_passes_the_type_checker(tmp_path):
    for place, code in blocks("python"):
        (tmp_path / (re.sub(r"\W", "_", place) + ".py")).write_text(code)
    examples = sorted(tmp_path.glob("*.py"))
    assert (await execute("make", "layout", cwd=CHECKOUT)).status == 0
    env = {**os.environ, "MYPYPATH": str(CHECKOUT / ".venv/layout")}
    options = "--check-untyped-defs", "--follow-imports=silent", f"--cache-dir={CHECKOUT}/.mypy_cache/docs"
    done = await execute(sys.executable, "-m", "mypy", *options, *examples, env=env, cwd=tmp_path)
    assert done.status == 0, done.out + done.err


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_link_leads_to_a_file_and_a_heading_that_exist(path):
    def leads_somewhere(file, anchor):
        target = (path.parent / file).resolve() if file else path
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        return target.exists() and anchor in ["", *anchors]

    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", PAGES[path]))
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_a_section_that_names_each_of_its_options(name):
    section = re.search(
        rf"^## `?{name}`?$(.*?)(?=^## |\Z)", PAGES[CHECKOUT / "docs/commands.md"], re.M | re.S
    )
    assert section, f"docs/commands.md has no section '## {name}'"
    options = [each.opts for each in main.get_command(None, name).params if isinstance(each, click.Option)]
    named = set(re.findall(r"--?[\w-]+", section[1]))
    assert [spellings for spellings in options if not named & set(spellings)] == []
