"""What `launch` can be asked, by its effect on the real servers."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

import opencode_rx as oc
from opencode_rx.opencode.environment import overlay
from opencode_rx.testing import Refusal, ScriptedModel, Step, offline, tools

KEY = 'sk-SECRET-"key"'


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def launch(binary, project, tmp_path):
    (tmp_path / "home").mkdir()

    @asynccontextmanager
    async def launch(env=(), **options):
        env = {**offline(tmp_path / "home"), **dict(env)}
        async with oc.launch(project, binary=binary, env=env, **options) as server:
            yield server

    return launch


async def play(server, prompt, **options):
    return [event async for event in server.run(prompt, title="t", **options)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


async def test_an_endpoint_needs_no_configuration_and_its_key_never_shows(launch, model):
    settings = {"provider": "local", "model": "org/llama", "base_url": model.url, "api_key": f"{KEY}\n"}
    async with launch(**settings, temperature=0, top_p=0.4) as server:
        events = await play(server, model.script(Step("", tools.shell("env"), tools.subagent("Hello"))))
        assert events[-1].status == "completed" and "PATH=" in repr(events)
        assert len({request.session_id for request in model.requests}) == 2
        for request in model.requests:
            assert (request.model, request.headers["authorization"]) == ("org/llama", f"Bearer {KEY}")
            assert (request.body["temperature"], request.body["top_p"]) == (0, 0.4)
        events += await play(server, model.script(Step(fail=Refusal(401, f"Wrong key {KEY}."))))
        assert "Wrong key" in events[-1].error.message
        assert "SECRET" not in repr((events, server))


async def test_openrouter_takes_its_key_from_the_environment_and_short_names_from_the_list(launch, model):
    async with launch({"OPENROUTER_API_KEY": KEY}, provider="openrouter", base_url=model.url) as server:
        for options in (
            {"model": "claude-sonnet-4.6"},
            {"model": "deepseek-r1"},
            {"model": "gemini-2.5-pro"},
            {"model": "openrouter/anthropic/claude-opus-4.7"},
            {"model": "anthropic/claude-opus-4.8", "provider": "openrouter"},
        ):
            assert (await play(server, "Hello", **options))[-1].status == "completed"
        retired = await server.run("Hello", model="claude-opus-4")
        assert "openrouter/anthropic/claude-opus-4.1" in retired.error.message
        assert "openrouter/anthropic/claude-opus-4.1" in await server.models()
    assert [request.model for request in model.requests] == [
        "anthropic/claude-sonnet-4.6",
        "deepseek/deepseek-r1-0528",
        "google/gemini-2.5-pro-preview",
        "anthropic/claude-opus-4.7",
        "anthropic/claude-opus-4.8",
    ]
    assert {request.headers["authorization"] for request in model.requests} == {f"Bearer {KEY}"}


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("google/gemini-2.5-flash", "generationConfig"),
        ("amazon-bedrock/amazon.nova-pro-v1:0", "inferenceConfig"),
    ],
)
async def test_sampling_is_in_the_providers_own_words(launch, name, field):
    bodies = asyncio.Queue()

    async def refuse(request):
        bodies.put_nowait(await request.json())
        return web.json_response({"error": {"message": "Seen."}}, status=400)

    (app := web.Application()).router.add_post("/{path:.*}", refuse)
    env = {"AWS_BEARER_TOKEN_BEDROCK": "key", "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    async with Site(app) as site:
        access = {"model": name, "base_url": str(site.make_url("/v1")), "api_key": "key"}
        env["HTTPS_PROXY"] = str(site.make_url(""))  # nothing leaves, even if base_url were ignored
        async with launch(env, **access, temperature=0.3, top_p=0.4) as server:
            result = (await play(server, "Hello"))[-1]
    assert not bodies.empty(), result
    assert bodies.get_nowait()[field].items() > {"temperature": 0.3, "topP": 0.4}.items()


async def test_a_temperature_that_the_model_would_not_get_is_refused(launch, model):
    fixed = {
        1: {"provider": {"scripted": {"models": {"small": {"temperature": False}}}}},
        2: {"providers": {"scripted": {"models": {"small": {"capabilities": {"temperature": False}}}}}},
    }
    async with launch(
        config=lambda major: overlay(model.config(major), fixed[major]), temperature=1
    ) as server:
        assert "takes no temperature" in (await server.run("Hello", model="small")).error.message
        await play(server, "Hello")
    assert [request.body["temperature"] for request in model.requests] == [1]


async def test_subagents_ask_by_the_rules_given_to_launch(launch, model, project):
    rules = {"shell": {"*": "ask", "touch free*": "allow"}, "write": {"guarded/*": "ask"}}
    steps = [Step("", tools.shell(f"touch {name}")) for name in ("free", "yes", "no")]
    child = model.script(*steps, Step("", tools.write(project / "guarded/no", "x")))
    async with launch(config=model.config, permissions=rules) as server:
        prompt = model.script(Step("", tools.shell("touch root")), Step("", tools.subagent(child)))
        events = await play(server, prompt, on_approval=lambda ask: "yes" in ask.resources[0])
    assert {path.name for path in project.iterdir()} == {"free", "yes"}
    assert [bool(ask.subagent_task_id) for ask in only(oc.ApprovalRequested, events)] == [
        False,
        True,
        True,
        True,
    ]
    assert not only(oc.WarningEvent, events)


async def test_inline_skills_join_the_users_and_leave_nothing_behind(launch, model, project, major, tmp_path):
    (theirs := tmp_path / "skills/theirs").mkdir(parents=True)
    (theirs / "SKILL.md").write_text("---\nname: theirs\ndescription: The user's own\n---\nTheirs.")
    paths = [str(theirs.parent)]
    config = {"skills": {"paths": paths} if major == 1 else paths}
    (project / "opencode.json").write_text(
        json.dumps({"$schema": "https://opencode.ai/config.json", **config})
    )
    before = {path: path.read_bytes() for path in project.rglob("*")}
    description = 'Brews: "tea" 🍵\n---\nname: other'
    skills = [
        oc.Skill("tea", description, "Steep it.", {"ref/a.txt": "Hot."}),
        oc.Skill("x-1", "d", "Hidden."),
    ]

    async with launch(config=model.config, skills=skills) as server:
        listed = {skill.name: skill for skill in await server.skills()}
        assert listed["tea"].description == description and "theirs" in listed
        folder = Path(listed["tea"].location).parent
        calls = tools.skill("tea"), tools.skill("x-1"), tools.read(folder / "ref/a.txt")
        for effect, loads in (("allow", True), ("ask", False), ("deny", False), (None, True)):
            rules = effect and {"skill": {"x-*": effect}}
            events = await play(server, model.script(*(Step("", call) for call in calls)), permissions=rules)
            said = "".join(model.requests[-1].texts("tool"))
            assert "Steep it." in said and "Hot." in said and ("Hidden." in said) == loads
            assert len(only(oc.ApprovalRequested, events)) == (effect == "ask")
            assert only(oc.SkillInvoked, events)[0].name == "tea"
    assert {path: path.read_bytes() for path in project.rglob("*")} == before and not folder.exists()


async def test_an_inline_skill_cannot_share_its_name_with_one_of_the_users(launch, model, project):
    (theirs := project / ".claude/skills/tea").mkdir(parents=True)
    (theirs / "SKILL.md").write_text("---\nname: tea\ndescription: The user's own\n---\nTheirs.")
    with pytest.raises(oc.OptionError, match="already has a skill named tea"):
        async with launch(config=model.config, skills=[oc.Skill("tea", "Ours", "Ours.")]):
            pass
