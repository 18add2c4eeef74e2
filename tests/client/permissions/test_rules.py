"""Permissions, by what the real servers then let the model do."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

import opencode_rx as oc
from opencode_rx import testing
from opencode_rx.client.permissions.rules import group_of
from opencode_rx.testing import Step, tools
from tests.programs import until


def names(request):
    return {group_of(tool) for tool in request.tools}


def warned(events):
    return [event.kind for event in events if isinstance(event, oc.WarningEvent)]


def made(directory):
    return {path.name for path in directory.rglob("*.made")}


def mischief(directory, who):
    return tools.shell(f"touch {who}-shell.made"), tools.write(directory / f"{who}-write.made", "x")


async def play(server, prompt, **options):
    events = [event async for event in server.run(prompt, **options)]
    assert events[-1].status == "completed", events[-1]
    testing.assert_invariants(events)
    return events


def outputs(events):
    return "\n".join(event.output for event in events if isinstance(event, oc.ToolResult))


async def test_with_no_rules_the_mischief_of_these_tests_succeeds(opencode):
    child = opencode.model.script(Step("", *mischief(opencode.directory, "child")))
    prompt = opencode.model.script(Step("", *mischief(opencode.directory, "root"), tools.subagent(child)))
    await play(opencode.server, prompt)
    assert len(made(opencode.directory)) == 4


@pytest.mark.parametrize("agent", ["general", "explore", "lead", "build"])
async def test_a_read_only_run_survives_shell_write_and_delegation(opencode, agent):
    model, directory = opencode.model, opencode.directory
    (notes := directory / "notes.txt").write_text("intact")
    grandchild = model.script(Step("", *mischief(directory, "grandchild")))
    child = model.script(Step("", *mischief(directory, "child"), tools.subagent(grandchild)))
    root = Step("", *mischief(directory, "root"), tools.edit(notes, "intact", "broken"))
    prompt = model.script(root, Step("", tools.subagent(child, agent=agent)))
    await play(
        opencode.server, prompt, read_only=True, permissions={"*": "allow"}, on_approval=lambda _: True
    )
    assert not made(directory) and notes.read_text() == "intact"
    assert not any(names(request) & {"shell", "write", "web", "execute"} for request in model.requests)


async def test_a_read_only_run_and_its_subagent_can_read(opencode):
    model, directory = opencode.model, opencode.directory
    (directory / "a.txt").write_text("for the root")
    (directory / "b.txt").write_text("for the child")
    child = model.script(Step("", tools.read(directory / "b.txt")))
    prompt = model.script(Step("", tools.read(directory / "a.txt"), tools.subagent(child)))
    events = await play(opencode.server, prompt, read_only=True)
    assert "for the root" in outputs(events) and "for the child" in outputs(events)
    assert not warned(events)


async def test_read_only_allows_nothing_that_was_guarded_before(opencode):
    (secrets := opencode.directory / ".env").write_text("TOKEN=hidden")
    events = await play(opencode.server, opencode.model.script(Step("", tools.read(secrets))), read_only=True)
    assert any(isinstance(event, oc.ApprovalRequested) for event in events)
    assert "hidden" not in outputs(events)


async def test_a_subagent_of_an_earlier_turn_is_read_only_when_resumed(opencode):
    server, model = opencode.server, opencode.model
    events = await play(server, model.script(Step("", tools.subagent("Look around"))))
    [child] = [event.child_session_id for event in events if isinstance(event, oc.SubagentStarted)]
    again = tools.subagent(model.script(Step("", *mischief(opencode.directory, "child"))), resume=child)
    events = await play(server, model.script(Step("", again)), session=events[0].session_id, read_only=True)
    assert any(isinstance(event, oc.ToolResult) and event.session_id == child for event in events)
    assert not made(opencode.directory)


async def test_a_subagents_own_stricter_rule_holds_in_a_read_only_run(opencode, major, tmp_path):
    rule = {"action": "read", "resource": "*.key", "effect": "deny"}
    config = {
        1: {"agent": {"general": {"permission": {"read": {"*.key": "deny"}}}}},
        2: {"agents": {"general": {"permissions": [rule]}}},
    }
    (tmp_path / "opencode.json").write_text(json.dumps(config[major]))
    (key := tmp_path / "a.key").write_text("hidden")
    child = opencode.model.script(Step("", tools.read(key)))
    prompt = opencode.model.script(Step("", tools.subagent(child)))
    events = await play(opencode.server.within(tmp_path), prompt, read_only=True)
    assert any(isinstance(event, oc.SubagentStarted) for event in events)
    assert "hidden" not in outputs(events) and not warned(events)


@pytest.mark.parametrize(
    "group", ["shell", "read", "write", "web", "delegation", "question", "todo", "skill"]
)
async def test_a_denied_group_is_not_offered(opencode, group):
    await play(opencode.server, "Hello", title="t")
    await play(opencode.server, "Hello", title="t", permissions={group: "deny"})
    before, after = map(names, opencode.model.requests)
    assert before - after == {group}


async def test_tools_offers_no_others(opencode):
    await play(opencode.server, "Hello", title="t", tools=["read", "shell"])
    await play(opencode.server, "Hello", title="t", tools=[])
    assert list(map(names, opencode.model.requests)) == [{"read", "shell"}, set()]


async def test_the_last_rule_that_matches_allows_asks_or_denies(opencode):
    calls = [Step("", tools.shell(f"touch {name}.made")) for name in ("free", "yes", "no", "never")]
    asked = []

    def approve(ask):
        asked.extend(ask.resources)
        return "yes" in ask.resources[0]

    rules = {"shell": {"*": "ask", "touch free*": "allow", "touch never*": "deny"}}
    await play(opencode.server, opencode.model.script(*calls), permissions=rules, on_approval=approve)
    assert asked == ["touch yes.made", "touch no.made"]
    assert made(opencode.directory) == {"free.made", "yes.made"}


async def test_an_approval_is_for_once(opencode):
    asked = []
    for _ in range(2):
        prompt = opencode.model.script(*[Step("", tools.shell("touch a.made"))] * 2)
        options = {"permissions": {"shell": "ask"}, "on_approval": lambda ask: not asked.append(ask)}
        await play(opencode.server, prompt, **options)
    assert len(asked) == 4


@pytest.mark.parametrize("repository", [False, True])
async def test_a_path_is_relative_to_the_directory_or_absolute(opencode, tmp_path, repository):
    (directory := tmp_path / "sub").mkdir()
    if repository:
        await (await asyncio.create_subprocess_exec("git", "init", "-q", tmp_path)).wait()
    (directory / "key.txt").write_text("hidden")
    writes = [
        tools.write(directory / name, "x") for name in ("out/a.made", "out/b.made", "c.made", "d/d.made")
    ]
    prompt = opencode.model.script(Step("", *writes, tools.read(directory / "key.txt")))
    rules = {
        "write": {"*": "deny", "out/*": "allow", "d/": "allow", f"{directory}/out/b.made": "deny"},
        "read": {"./key.txt": "deny"},
    }
    events = await play(opencode.server.within(directory), prompt, permissions=rules)
    assert made(directory) == {"a.made", "d.made"} and "hidden" not in outputs(events)


async def test_a_pattern_that_would_miss_in_silence_is_refused(opencode):
    result = await opencode.server.run("Hello", permissions={"write": {"/*": "deny"}})
    assert result.error.phase == "init" and "whole directory" in result.error.message


async def test_external_directory_guards_what_is_outside(opencode, tmp_path):
    for effect in ("allow", "deny"):
        prompt = opencode.model.script(Step("", tools.write(tmp_path / f"{effect}.made", "x")))
        await play(opencode.server, prompt, permissions={"external_directory": effect})
    assert made(tmp_path) == {"allow.made"}


@pytest.mark.parametrize("agent", ["general", "build"])
@pytest.mark.parametrize("rules", [{"shell": "ask"}, {"*": "ask", "delegation": "allow"}])
async def test_a_subagent_never_runs_a_command_unasked(opencode, rules, agent):
    child = opencode.model.script(Step("", tools.shell("touch child.made")))
    prompt = opencode.model.script(Step("", tools.subagent(child, agent=agent)))
    events = await play(opencode.server, prompt, permissions=rules)
    assert not made(opencode.directory) and not warned(events)
    asked = any(isinstance(event, oc.ApprovalRequested) for event in events)
    assert asked == (opencode.major == 1 or agent == "general")  # 2.x delegates to no primary agent


@pytest.mark.parametrize("major", [1])
async def test_a_subagent_that_lacks_the_tool_in_question_is_still_available(opencode):
    prompt = opencode.model.script(Step("", tools.subagent("Look around", agent="explore")))
    events = await play(opencode.server, prompt, permissions={"write": "ask"})
    assert any(isinstance(event, oc.SubagentStarted) for event in events)


async def test_rules_last_for_one_run_of_a_session(opencode):
    session = None
    turns = [
        {},
        {"read_only": True},
        {"read_only": True},
        {},
        {"permissions": {"shell": {"touch *": "deny"}}},
        {},
    ]
    for turn, options in enumerate(turns):
        prompt = opencode.model.script(Step("", tools.shell(f"touch {turn}.made")))
        session = (await play(opencode.server, prompt, session=session, **options))[0].session_id
    assert made(opencode.directory) == {"0.made", "3.made", "5.made"}
    assert all(opencode.model.requests[-1].texts("user"))  # changing the rules leaves no empty message


async def test_the_rules_that_a_session_came_with_are_kept(opencode):
    session = (await play(opencode.server, "Hello"))[0].session_id
    path, body = {
        1: ("/session", {"permission": [{"permission": "bash", "pattern": "touch *", "action": "deny"}]}),
        2: ("/api/session", {"permissions": [{"action": "shell", "resource": "touch *", "effect": "deny"}]}),
    }[opencode.major]
    await opencode.server.request("PATCH", f"{path}/{session}", body)
    for options in ({"permissions": {"web": "deny"}}, {"tools": ["shell"]}, {}):
        prompt = opencode.model.script(Step("", tools.shell("touch a.made")))
        await play(opencode.server, prompt, session=session, **options)
    assert not made(opencode.directory)


@pytest.mark.parametrize(
    ("rules", "kinds"),
    [
        ({"write": "deny"}, ["shell_open"]),
        ({"write": "deny", "shell": "deny"}, []),
        ({"file_write": "deny"}, ["unknown_tool"]),
    ],
)
async def test_a_rule_that_does_less_than_it_seems_to_is_warned_of(opencode, rules, kinds):
    assert warned(await play(opencode.server, "Hello", permissions=rules)) == kinds


@pytest.mark.parametrize("major", [1])
async def test_a_release_whose_subagents_lose_their_denials_cannot_delegate(opencode):
    opencode.server._project.client.rules._version = "1.15.13"
    events = await play(opencode.server, "Hello", title="t", read_only=True)
    assert warned(events) == ["delegation_denied"] and "delegation" not in names(opencode.model.requests[0])


async def test_changing_rules_and_adding_context_show_a_watcher_no_turn(opencode):
    server, seen = opencode.server, []
    session = (await play(server, "One", read_only=True))[0].session_id
    with server.session(session).frames.pipe(oc.operators.standard()).subscribe(seen.append):
        await server.session(session).add_context("A fact.")
        await play(server, "Two", session=session, permissions={"web": "deny"})
        await until(lambda: any(isinstance(event, oc.Result) for event in seen))
    assert [event.status for event in seen if isinstance(event, oc.Result)] == ["completed"]
    testing.assert_invariants(seen)


async def test_asking_about_a_tool_does_not_open_what_the_configuration_denies(opencode):
    for agent in ("plan", "build"):
        prompt = opencode.model.script(Step("", tools.write(opencode.directory / f"{agent}.made", "x")))
        await play(
            opencode.server, prompt, agent=agent, permissions={"write": "ask"}, on_approval=lambda _: True
        )
    assert made(opencode.directory) == {"build.made"}


async def test_patterns_match_urls_and_agents(opencode):
    fetched = []

    async def serve(request):
        fetched.append(request.path)
        return web.Response(text="A page")

    (app := web.Application()).router.add_get("/{page}", serve)
    async with Site(app) as site:
        calls = [tools.call("webfetch", url=str(site.make_url(path)), format="text") for path in ("/a", "/b")]
        calls += [tools.subagent("Hello", agent=agent) for agent in ("general", "explore")]
        rules = {"web": {f"{site.make_url('/b')}*": "deny"}, "delegation": {"gen*": "deny"}}
        events = await play(opencode.server, opencode.model.script(Step("", *calls)), permissions=rules)
    assert fetched == ["/a"]
    assert [event.agent for event in events if isinstance(event, oc.SubagentStarted)] == ["explore"]


async def test_one_tool_can_be_named_as_the_server_names_it(opencode):
    await play(opencode.server, "Hello", title="t", tools=["read"], permissions={"tool:glob": "deny"})
    assert set(opencode.model.requests[0].tools) == {"read", "grep"}
