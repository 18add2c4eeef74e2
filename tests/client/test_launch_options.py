"""What `launch` can be asked, by its effect on the real servers. A launch is slow, so each is asked much."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

import opencode_rx as oc
from opencode_rx.client.launch.environment import overlay
from opencode_rx.testing import Refusal, ScriptedModel, Step, offline, tools
from tests.conftest import BINARIES, binary_of

pytestmark = pytest.mark.opencode

KEY = 'sk-SECRET-"key"'
DESCRIPTION = 'Brews: "tea" 🍵\n---\nname: other'
SKILLS = [
    oc.Skill("tea", DESCRIPTION, "\ufeffSteep it.\r\n", {"ref/a.txt": "Hot."}),
    oc.Skill("x-1", "d", "Hidden."),
    oc.Skill("123", "null", "---\nname: tea\n---\nA number."),
]
RULES = {"shell": {"*": "ask", "env": "allow", "touch free*": "allow"}, "write": {"guarded/*": "ask"}}
NO_TEMPERATURE = {
    1: {"provider": {"scripted": {"models": {"small": {"temperature": False}}}}},
    2: {"providers": {"scripted": {"models": {"small": {"capabilities": {"temperature": False}}}}}},
}


@pytest.fixture(scope="module", params=BINARIES, ids="v{}".format)
def major(request):
    return request.param


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*")}


def their_skill(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: The user's own\n---\nTheirs.")
    return str(folder)


@pytest.fixture(scope="module")
async def _endpoint(major, tmp_path_factory):
    project, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home")
    paths = [their_skill(home / "skills", "theirs")]
    theirs = {
        "$schema": "https://opencode.ai/config.json",
        "skills": {"paths": paths} if major == 1 else paths,
    }
    (project / "opencode.json").write_text(json.dumps(theirs))
    before = contents(project)
    async with (
        ScriptedModel() as model,
        oc.launch(
            project,
            binary=binary_of(major),
            env={**offline(home), "MY_PROVIDER": KEY},
            config=overlay(model.config(major), NO_TEMPERATURE[major]),
            provider="local",
            model="org/llama",
            base_url=model.url,
            api_key=f"{KEY}\n",
            temperature=0,
            top_p=0.4,
            permissions=RULES,
            skills=SKILLS,
        ) as server,
    ):
        [ours] = [Path(skill.location) for skill in await server.skills() if skill.name == "tea"]
        yield server, model, project
    assert contents(project) == before and not ours.parent.exists(), "launch left something behind"


@pytest.fixture
def endpoint(_endpoint):
    """A server with every setting, on a provider that no configuration names; its model; its directory."""
    _, model, project = _endpoint
    model.reset()
    yield _endpoint
    for path in project.glob("*.made"):
        path.unlink()


@pytest.fixture(scope="module")
async def providers(major, tmp_path_factory):
    """A server on the providers that OpenCode knows, each at an address of ours."""
    bodies = []

    async def refuse(request):
        bodies.append(await request.json())
        return web.json_response({"error": {"message": "Seen."}}, status=400)

    (app := web.Application()).router.add_post("/{path:.*}", refuse)
    async with ScriptedModel() as model, Site(app) as site:
        table, key = ("provider", "options") if major == 1 else ("providers", "settings")
        access = {key: {"baseURL": str(site.make_url("/v1")), "apiKey": "key"}}
        config = {table: {"google": access, "amazon-bedrock": access}}
        config |= {"permission": {"task": "allow"}} if major == 1 else {}
        env = {
            **offline(tmp_path_factory.mktemp("home")),
            "OPENROUTER_API_KEY": KEY,
            "AWS_BEARER_TOKEN_BEDROCK": "key",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HTTPS_PROXY": str(site.make_url("")),  # nothing leaves, even if an address were ignored
        }
        async with oc.launch(
            tmp_path_factory.mktemp("project"),
            binary=binary_of(major),
            env=env,
            config=config,
            provider="openrouter",
            base_url=model.url,
            temperature=0.3,
            top_p=0.4,
        ) as server:
            yield SimpleNamespace(server=server, model=model, bodies=bodies)


async def play(server, prompt, **options):
    return [event async for event in server.run(prompt, title="t", **options)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


async def test_an_endpoint_needs_no_configuration_and_its_key_never_shows(endpoint):
    server, model, _ = endpoint
    events = await play(server, model.script(Step("", tools.shell("env"), tools.subagent("Hello"))))
    printed = "".join(model.requests[-1].texts("tool"))
    assert events[-1].status == "completed" and "PATH=" in printed and "SECRET" not in printed
    assert len({request.session_id for request in model.requests}) == 2
    for request in model.requests:
        assert (request.model, request.headers["authorization"]) == ("org/llama", f"Bearer {KEY}")
        assert (request.body["temperature"], request.body["top_p"]) == (0, 0.4)
    events += await play(server, model.script(Step(fail=Refusal(401, f"Wrong key {KEY}."))))
    assert "Wrong key" in events[-1].error.message
    assert "SECRET" not in repr((events, server))


async def test_a_key_that_a_tool_prints_is_cut_out(endpoint):
    server, model, project = endpoint
    (project / "key.made").write_text(f"The key is {KEY}.")
    events = await play(server, model.script(Step("", tools.read(project / "key.made"))))
    assert "The key is [redacted]." in only(oc.ToolResult, events)[0].output and "SECRET" not in repr(events)


async def test_a_temperature_that_the_model_would_not_get_is_refused(endpoint):
    server, model, _ = endpoint
    assert "takes no temperature" in (await server.run("Hello", model="small")).error.message
    await play(server, "Hello", model="scripted/priced")
    assert [request.body["temperature"] for request in model.requests] == [0]


@pytest.mark.parametrize("depth", [1, 2])
async def test_subagents_ask_by_the_rules_given_to_launch(endpoint, depth):
    server, model, project = endpoint
    steps = [Step("", tools.shell(f"touch {name}.made")) for name in ("free", "yes", "no")]
    call = tools.subagent(model.script(*steps, Step("", tools.write(project / "guarded/no.made", "x"))))
    if depth == 2:
        call = tools.subagent(model.script(Step("", call)), agent="lead")
    prompt = model.script(Step("", tools.shell("touch root.made")), Step("", call))
    events = await play(server, prompt, on_approval=lambda ask: "yes" in ask.resources[0])
    assert {path.name for path in project.rglob("*.made")} == {"free.made", "yes.made"}
    deep = [bool(ask.subagent_task_id) for ask in only(oc.ApprovalRequested, events)]
    assert deep == [False, True, True, True] and not only(oc.WarningEvent, events)


async def test_a_subagent_that_may_delegate_cannot_resume_an_unrelated_session(endpoint):
    server, model, _ = endpoint
    other = (await play(server, "Hello"))[-1].session_id
    lead = model.script(Step("", tools.subagent("Hello", resume=other)))
    events = await play(server, model.script(Step("", tools.subagent(lead, agent="lead"))), read_only=True)
    assert [event.agent for event in only(oc.SubagentStarted, events)] == ["lead"]
    assert [request.session_id for request in model.requests].count(other) == 1


async def test_inline_skills_join_the_users_and_obey_a_runs_rules(endpoint):
    server, model, _ = endpoint
    listed = {skill.name: skill for skill in await server.skills()}
    assert (listed["tea"].description, listed["123"].description) == (DESCRIPTION, "null")
    assert "theirs" in listed
    folder = Path(listed["tea"].location).parent
    calls = tools.skill("tea"), tools.skill("x-1"), tools.read(folder / "ref/a.txt")
    for effect, loads in (("allow", True), ("ask", False), ("deny", False), (None, True)):
        rules = effect and {"skill": {"x-*": effect}}
        events = await play(server, model.script(*(Step("", call) for call in calls)), permissions=rules)
        said = "".join(model.requests[-1].texts("tool"))
        assert "Steep it." in said and "Hot." in said and ("Hidden." in said) == loads
        assert "\ufeff" not in said
        assert len(only(oc.ApprovalRequested, events)) == (effect == "ask")
        assert only(oc.SkillInvoked, events)[0].name == "tea"


async def test_openrouter_takes_its_key_from_the_environment_and_short_names_from_the_list(providers):
    server, model = providers.server, providers.model
    model.reset()
    for options in (
        {"model": "deepseek-r1"},
        {"model": "claude-sonnet-4.6", "provider": "openrouter"},
        {"model": "gemini-2.5-pro", "provider": "openrouter"},
        {"model": "openrouter/anthropic/claude-opus-4.5"},
        {"model": "anthropic/claude-opus-4.6", "provider": "openrouter"},
    ):
        result = (await play(server, "Hello", **options))[-1]
        assert result.status == "completed", result
    retired = await server.run("Hello", model="claude-opus-4")
    assert "openrouter/anthropic/claude-opus-4.1" in retired.error.message
    assert "openrouter/anthropic/claude-opus-4.1" in await server.models()
    assert [request.model for request in model.requests] == [
        "deepseek/deepseek-r1-0528",
        "anthropic/claude-sonnet-4.6",
        "google/gemini-2.5-pro-preview",
        "anthropic/claude-opus-4.5",
        "anthropic/claude-opus-4.6",
    ]
    assert {request.headers["authorization"] for request in model.requests} == {f"Bearer {KEY}"}


async def test_a_subagent_that_the_default_depth_keeps_from_delegating_is_available(providers):
    prompt = providers.model.script(Step("", tools.subagent("Hello")))
    events = await play(providers.server, prompt, model="deepseek-r1", read_only=True)
    assert only(oc.SubagentStarted, events) and not only(oc.WarningEvent, events)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("google/gemini-2.5-flash", "generationConfig"),
        ("amazon-bedrock/amazon.nova-pro-v1:0", "inferenceConfig"),
    ],
)
async def test_sampling_is_in_the_providers_own_words(providers, name, field):
    providers.bodies.clear()
    result = (await play(providers.server, "Hello", model=name))[-1]
    assert providers.bodies, result
    assert providers.bodies[0][field].items() > {"temperature": 0.3, "topP": 0.4}.items()


async def test_an_inline_skill_cannot_share_its_name_with_one_of_the_users(binary, tmp_path):
    their_skill(tmp_path / ".claude/skills", "tea")
    with pytest.raises(oc.OptionError, match="already has a skill named tea"):
        async with oc.launch(tmp_path, binary=binary, env=offline(tmp_path), skills=SKILLS):
            pass
