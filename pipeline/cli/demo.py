import asyncio
import sys
from functools import partial
from pathlib import Path

import click

from opencode_rx import UserInputRequest, sinks
from opencode_rx.cli.turn import play
from opencode_rx.shutdown import before_sigterm
from opencode_rx.testing import ScriptedModel, Step, Tokens, scripted_server, tools

_PROMPT = "The check fails. Find out why, and fix it."
_FILES = {
    "total.sh": "echo $(($1 + $2))  # price, quantity\n",
    "check.sh": 'total=$(sh total.sh 4 3)\necho "3 items at 4 come to $total"\ntest "$total" = 12\n',
}
_PLAN = ("Find the cause", "Agree on a fix", "Fix it and check again")


@click.command()
@click.option("--binary", metavar="PATH", help="The OpenCode to launch, if not the one on PATH.")
def demo(binary: str | None) -> None:
    """Watch a real OpenCode fix a bug in a scratch folder. The model is scripted: no key, and no charge."""
    sys.exit(asyncio.run(_show(binary)))


async def _show(binary: str | None) -> int:
    with before_sigterm():  # so that the scratch folder goes
        async with scripted_server(binary) as opencode:
            for name, content in _FILES.items():
                (opencode.directory / name).write_text(content)
            marker = _script(opencode.model, opencode.directory, delay=0.05 if sys.stdout.isatty() else 0)
            click.echo("A real OpenCode in a scratch folder. The model is scripted, and nothing is charged.")
            click.secho(f"> {_PROMPT}", bold=True)
            return await play(opencode.server, f"{_PROMPT} {marker}", sinks.Console(), on_question=_first)


def _first(ask: UserInputRequest) -> dict[str, str]:
    return {question.id: question.options[0].value for question in ask.questions}


def _script(model: ScriptedModel, project: Path, delay: float) -> str:
    step = partial(Step, delay=delay, usage=Tokens(6200, 140, cache_read=4800))
    read = model.script(
        step("I will start with the script that computes the total.", tools.read(project / "total.sh")),
        step("total.sh adds the price to the quantity, where it should multiply them."),
    )
    check = model.script(
        step("Running the check, to see how it fails.", tools.shell("sh check.sh")),
        step("The check expects 12 for three items at 4 each, and gets 7."),
    )
    fix = step("", _progress(2), tools.edit(project / "total.sh", "$1 + $2", "$1 * $2"))
    leave = step("I changed nothing. To fix it yourself, replace + with * in total.sh.")
    return model.script(
        step(
            "I will make a plan first.", _progress(0), reasoning="The cause is in the code or in the check."
        ),
        step(
            "Two subagents can look into it at once.",
            tools.subagent(read, agent="explore", description="Read the code"),
            tools.subagent(check, description="Run the check"),
        ),
        step(
            "They agree: the total is a sum, and should be a product.",
            _progress(1),
            tools.question("What shall I do about it?", "Fix it", "Only explain"),
        ),
        lambda request: fix if "Fix it" in request.last else leave,
        step("Now the check again.", tools.shell("sh check.sh")),
        step("", _progress(3)),
        step("Fixed: total.sh now multiplies the price by the quantity, and the check passes."),
    )


def _progress(done: int) -> tools.ToolCall:
    statuses = ["completed"] * done + ["in_progress", "pending", "pending"]
    return tools.todos(dict(zip(_PLAN, statuses, strict=False)))
