"""Slash commands and effort, by what the model behind the real servers then gets."""

import pytest

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.client.permissions.test_rules import made, play
from tests.programs import COMMAND, execute

COMMANDS = {
    "explain": "---\ndescription: Explains a thing\n---\nExplain $ARGUMENTS now!",
    "git/pair": "Compare $1 with $2",
    "status": "Status: !`touch inline.made; echo fine`. $ARGUMENTS",
    "plan": "---\nagent: plan\nmodel: scripted/small\n---\nPlan $ARGUMENTS",
    "scout": "---\nagent: general\nsubtask: true\n---\nScout $ARGUMENTS",
    "count": "$1 has !`printf %s '$1' | wc -c | tr -dc 0-9` bytes",
    "quote": "Read @key.txt and @notes.txt $ARGUMENTS",
}


@pytest.fixture(scope="module")
def _folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    for name, template in COMMANDS.items():
        file = folder / ".opencode/commands" / f"{name}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(template)
    (folder / "key.txt").write_text("swordfish")
    (folder / "notes.txt").write_text("harmless")
    return folder


@pytest.fixture
def project(_folder):
    yield _folder
    for file in _folder.glob("*.made"):
        file.unlink()


@pytest.fixture
def server(opencode, project):
    return opencode.server.within(project)


def asked(opencode):
    return "\n".join(text for request in opencode.model.requests for text in request.texts("user"))


async def test_a_command_is_listed_and_runs_with_the_prompt_as_its_arguments(opencode, server):
    assert oc.Command("explain", "Explains a thing") in await server.commands()
    marker = opencode.model.script(Step("", tools.shell("true")), "Explained.")
    events = await play(server, marker, command="explain", title="t", system="Be brief.", context="A fact.")
    [typed] = [event.text for event in events if isinstance(event, oc.UserMessage) and not event.synthetic]
    assert (typed, events[-1].output) == (f"Explain {marker} now!", "Explained.")
    assert (events[0].config["command"], events[-1].usage.input_tokens) == ("explain", 2000)
    assert "Be brief." in str(opencode.model.requests[0].body) and "A fact." in asked(opencode)


async def test_arguments_can_be_numbered_or_absent(opencode, server):
    await play(server, "one 'two three'", command="git/pair", title="t")
    await play(server, "", command="explain", title="t")
    assert asked(opencode) == "Compare one with two three\nExplain  now!"


async def test_a_prompt_that_begins_with_a_slash_stays_text(opencode, server):
    await play(server, "/status now", title="t")
    assert asked(opencode) == "/status now"


async def test_an_unknown_command_names_the_near_ones(opencode, server):
    result = await server.run("it", command="explian")
    assert (result.status, result.error.phase, result.session_id) == ("failed", "init", None)
    assert "Did you mean explain" in result.error.message


@pytest.mark.parametrize(
    "text", ["!`touch a.made`", "$'`touch a.made`", "@key.txt and a@b.c, $$5 or $& and $ARGUMENTS!"]
)
async def test_arguments_stay_text(opencode, server, project, text):
    await play(server, text, command="explain", title="t")
    assert asked(opencode) == f"Explain {text} now!" and not made(project)


async def test_a_templates_shell_line_gets_an_argument_as_it_was_given(opencode, server):
    await play(server, "@me!", command="count", title="t")
    assert asked(opencode) == "@me! has 4 bytes"


async def test_inline_shell_runs_unless_the_shell_is_restricted(opencode, server, project):
    for options in ({"read_only": True}, {"tools": ["read"]}, {"permissions": {"shell": {"rm *": "ask"}}}):
        result = await server.run("", command="status", **options)
        assert result.error.phase == "init" and "has inline shell" in result.error.message
    assert not made(project)
    await play(server, "", command="status", title="t", permissions={"web": "deny"})
    assert made(project) == {"inline.made"} and "Status: fine" in asked(opencode)


async def test_a_command_keeps_the_runs_rules_and_limits(opencode, server, project):
    steps = Step("", tools.shell("touch a.made")), Step("", tools.read("notes.txt")), Step([Stall()])
    result = await server.run(opencode.model.script(*steps), command="review", read_only=True, max_steps=2)
    assert (result.status, result.error.kind) == ("aborted", "max_steps") and not made(project)
    assert not await server.busy()


@pytest.mark.parametrize("major", [1])
async def test_a_template_cannot_attach_a_file_that_the_run_may_not_read(opencode, server):
    await play(server, "", command="quote", title="t", permissions={"read": {"key.txt": "deny"}})
    assert "swordfish" not in asked(opencode)


async def test_a_commands_agent_and_model_are_the_runs(opencode, server, project):
    marker = opencode.model.script(Step("", tools.write(project / "a.made", "x")))
    options = {"permissions": {"write": "ask"}, "on_approval": lambda _: True}
    events = await play(server, marker, command="plan", title="t", **options)
    assert events[0].model == "scripted/small" and opencode.model.requests[0].model == "small"
    assert not made(project)


async def test_a_command_for_a_subagent_keeps_the_rules_and_reports_its_spend(opencode, server, project):
    marker = opencode.model.script(Step("", tools.shell("touch a.made")), "Scouted.")
    events = await play(server, marker, command="scout", title="t", permissions={"shell": "ask"})
    assert [event.agent for event in events if isinstance(event, oc.SubagentStarted)] == ["general"]
    assert any(isinstance(event, oc.ApprovalRequested) for event in events) and not made(project)
    assert events[-1].usage.input_tokens == opencode.model.spent().input_tokens
    refused = await server.run("", command="scout", permissions={"delegation": "deny"})
    assert "delegates to general" in refused.error.message


async def test_aborting_a_command_stops_its_subagent(opencode, server):
    stall = Stall()
    run = server.run(opencode.model.script(Step([stall])), command="scout", title="t")
    await stall.reached()
    await run.abort()
    events = [event async for event in run]
    assert events[-1].status == "aborted" and not await server.busy()
    assert_invariants(events)
    assert not any(isinstance(event, oc.WarningEvent) for event in events)


async def test_a_commands_turn_can_be_picked_up_again(opencode, server):
    stall, id = Stall(), oc.new_prompt_id()
    marker = opencode.model.script(Step(["One ", stall, "two"]))
    left = server.run(marker, command="explain", prompt_id=id, title="t")
    await stall.reached()
    await left.detach()
    again = server.run(marker, command="explain", prompt_id=id, session=left.session_id)
    stall.release()
    events = [event async for event in again]
    assert_invariants(events)
    assert (events[-1].output, len(opencode.model.requests)) == ("One two", 1)


async def test_effort_picks_the_models_variant_for_one_run(opencode):
    server, model, stall = opencode.server, opencode.model, Stall()
    run = server.run(model.script(Step([stall], tools.shell("true"))), effort="high", title="t")
    await stall.reached()
    await run.steer("And more")
    stall.release()
    await run
    await play(server, "Again", session=run.session_id)
    await play(server, "Again", session=run.session_id, effort="low", model="small")
    efforts = [request.body.get("reasoning_effort") for request in model.requests]
    assert efforts == ["high", "high", None, "low"]


async def test_an_effort_that_the_model_lacks_lists_those_it_has(opencode):
    result = await opencode.server.run("Hello", effort="huge")
    assert result.error.phase == "init" and "It has low, medium, high." in result.error.message


async def test_both_reach_the_run_command(opencode, project, monkeypatch):
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", opencode.process.password)
    where = "--url", opencode.process.url, "--directory", project, "--title", "t"
    done = await execute(COMMAND, "run", "--command", "explain", "--effort", "low", *where)
    assert (done.status, asked(opencode)) == (0, "Explain  now!")
    assert opencode.model.requests[0].body["reasoning_effort"] == "low"
