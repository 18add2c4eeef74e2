"""The `demo` command: a real OpenCode fixes a small bug, with a scripted model in place of a paid one."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from opencode_rx import UserInputRequest, launch, sinks, stores
from opencode_rx.cli.turn import play
from opencode_rx.rx.shutdown import before_sigterm
from opencode_rx.testing import Request, ScriptedModel, Step, Tokens, offline, scripted_server, tools

_PROMPT = "The check fails. Find out why, and fix it."
_READ_BRIEF = "Read total.sh, and say what is wrong with it."
_CHECK_BRIEF = "Run check.sh, and say how it fails."
_FILES = {
    "total.sh": "echo $(($1 + $2))  # price, quantity\n",
    "check.sh": 'total=$(sh total.sh 4 3)\necho "3 items at 4 come to $total"\ntest "$total" = 12\n',
}
_CHECK = tools.ToolCall(  # older 1.x releases require the description
    ("bash", {"command": "sh check.sh", "description": "Run the check"}),
    ("shell", {"command": "sh check.sh"}),
)
_PLAN = ("Find the cause", "Agree on a fix", "Fix it and check again")


@click.command()
@click.option("--binary", metavar="PATH", help="The OpenCode to launch, if not the one on PATH.")
@click.option("--web", is_flag=True, help="Show it on a page, where you approve each change.")
@click.option(
    "--port", default=8787, type=click.IntRange(0, 65535), help="The port of --web. [default: 8787]"
)
def demo(binary: str | None, web: bool, port: int) -> None:
    """Watch a real OpenCode fix a bug in a scratch folder. The model is scripted: no key, and no charge."""
    sys.exit(asyncio.run(_serve(binary, port) if web else _show(binary)))


async def _serve(binary: str | None, port: int) -> int:
    """Serves the page with the demo's turn under way, until Ctrl-C."""
    from opencode_rx.cli.demo_history import made_up_sessions
    from opencode_rx.cli.listening import OWNER, listen
    from opencode_rx.cli.serve import ReportingHost
    from opencode_rx.engine import ASK_FIRST, Engine, Turn

    class Again(ReportingHost):
        """Puts the bug back before each turn, since the script starts over whatever the message says."""

        async def before_prompt(self, turn: Turn) -> None:
            _lay_out(project)

    with before_sigterm(), TemporaryDirectory() as home, TemporaryDirectory() as scratch:
        project = Path(scratch, "shop").resolve()
        project.mkdir()
        async with (
            ScriptedModel() as model,
            launch(
                project, binary=binary, config=model.config, env=offline(home), permissions=ASK_FIRST
            ) as server,
            stores.open("memory://") as store,
            Engine(store, Again(server)) as engine,
        ):
            _rehearse(model, project, delay=0.05)
            for events in made_up_sessions():
                await store.append("made-up history", events)
            run = await engine.send(OWNER, _PROMPT)
            await listen(engine, "127.0.0.1", port, None, thread=run.thread_id)
    return 0


def _lay_out(project: Path) -> None:
    """Writes the project's files, with the bug in them."""
    for name, content in _FILES.items():
        (project / name).write_text(content)


async def _show(binary: str | None) -> int:
    """Plays the demo's turn in the terminal, and returns the exit status."""
    with before_sigterm():  # so that the scratch folder is removed on SIGTERM too
        async with scripted_server(binary) as opencode:
            _lay_out(opencode.directory)
            delay = 0.05 if sys.stdout.isatty() else 0
            _rehearse(opencode.model, opencode.directory, delay)
            click.echo("A real OpenCode in a scratch folder. The model is scripted, and nothing is charged.")
            return await play(opencode.server, _PROMPT, sinks.Console(), on_question=_first)


def _first(ask: UserInputRequest) -> dict[str, str]:
    """Picks the first option of each question, when there is no terminal to ask at."""
    return {question.id: question.options[0].value for question in ask.questions}


def _rehearse(model: ScriptedModel, project: Path, delay: float) -> None:
    """Has the model answer each prompt with its script.

    `model.script` would need a marker in each prompt, which the person who watches would see.
    """
    playing: dict[str | None, Iterator[Step]] = {}  # by session
    latest: dict[str | None, Request] = {}

    def answer(request: Request) -> Step:
        session = request.session_id
        latest[session] = request
        if request.prompt:
            playing[session] = _script(request.prompt, project, delay, lambda: latest[session].last)
        return next(playing[session])

    model.unscripted = answer


def _script(prompt: str, project: Path, delay: float, last_result: Callable[[], str]) -> Iterator[Step]:
    """Yields the steps that answer a prompt: a subagent's brief, or anything else."""
    step = partial(Step, delay=delay, usage=Tokens(6200, 140, cache_read=4800))
    total = project / "total.sh"
    if _READ_BRIEF in prompt:
        yield step("I will start with the script that computes the total.", tools.read(total))
        yield step("total.sh adds the price to the quantity, where it should multiply them.")
        return
    if _CHECK_BRIEF in prompt:
        yield step("Running the check, to see how it fails.", _CHECK)
        yield step("The check expects 12 for three items at 4 each, and gets 7.")
        return

    yield step(
        "I will make a plan first.", _progress(0), reasoning="The cause is in the code or in the check."
    )
    yield step(
        "Two subagents can look into it at once.",
        tools.subagent(_READ_BRIEF, agent="explore", description="Read the code"),
        tools.subagent(_CHECK_BRIEF, description="Run the check"),
    )
    yield step(
        "They agree: the total is a sum, and should be a product.",
        _progress(1),
        tools.question("What shall I do about it?", "Fix it", "Only explain"),
    )
    if "Fix it" in last_result():
        yield step("", _progress(2), tools.edit(total, "$1 + $2", "$1 * $2"))
    if "*" not in total.read_text():  # the person chose not to, or rejected the edit
        yield step("I changed nothing. To fix it yourself, replace + with * in total.sh.")
        return
    yield step("Now the check again.", _CHECK)
    yield step("", _progress(3))
    yield step("Fixed: total.sh now multiplies the price by the quantity, and the check passes.")


def _progress(done: int) -> tools.ToolCall:
    """Returns the call that updates the todo list, with the first `done` items completed."""
    statuses = ["completed"] * done + ["in_progress", "pending", "pending"]
    return tools.todos(dict(zip(_PLAN, statuses, strict=False)))
