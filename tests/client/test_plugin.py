"""Our plugin, by what the real servers then let the model do."""

import json
import socket

import pytest
from click.testing import CliRunner

import opencode_rx as oc
from opencode_rx import testing
from opencode_rx.cli import main
from opencode_rx.client.launch.launch import attach
from opencode_rx.client.launch.process import Process
from opencode_rx.testing import ScriptedModel, Step, offline, tools
from opencode_rx.testing.tools import ToolCall
from tests.client.actions import repos
from tests.client.permissions.test_rules import made, outputs, play, warned

# Lines in which OpenCode finds no command, or only `echo ok`, though each writes a file.
OVERLOOKED = [
    "cd . > a.made",
    "> b.made",
    "X=1 > c.made",
    "echo ok; cd . > d.made",
    "echo ok && echo ok > e.made",
    "{ echo ok; } > f.made",
    "(echo ok) >> g.made",
    "export X=1 >| h.made",
    "[[ -n x ]] > i.made",
    "# it's a comment\ncd . > j.made # isn't it",
    "cd $(> k.made)",
    "cd\t. <<EOF > l.made\nEOF",
]


def shells(lines):
    return [Step("", tools.shell(line)) for line in lines]


def asks(events):
    return [event for event in events if isinstance(event, oc.ApprovalRequested)]


async def test_each_overlooked_line_is_asked_about_once_and_runs_if_approved(opencode):
    rules = {"shell": {"*": "ask", "echo ok": "allow"}}
    script = shells(OVERLOOKED)
    refused = await play(opencode.server, opencode.model.script(*script), permissions=rules)
    assert not made(opencode.directory)
    approved = await play(
        opencode.server, opencode.model.script(*script), permissions=rules, on_approval=lambda _: True
    )
    assert len(made(opencode.directory)) == len(OVERLOOKED)
    for events in (refused, approved):
        assert [ask.resources[0] for ask in asks(events)] == OVERLOOKED and not warned(events)
        assert [ask.arguments["command"] for ask in asks(events)] == OVERLOOKED
        assert "opencode_rx" not in repr(events)
    assert "opencode_rx" not in json.dumps(opencode.model.requests[-1].body)


PATCH = """*** Begin Patch
*** Add File: new.txt
+new
*** Update File: a.txt
*** Move to: guarded/b.txt
@@
-one
+two
*** End Patch"""


async def test_a_patch_that_moves_a_file_is_judged_and_shown_by_both_names(binary, major, tmp_path):
    """OpenCode offers the tool only to a model with a name like this."""
    config = {"provider" if major == 1 else "providers": {"scripted": {"models": {"gpt-5": {}}}}}
    call = ToolCall(("apply_patch", {"patchText": PATCH}), ("patch", {"patchText": PATCH}))
    repo = repos.make(tmp_path)
    async with testing.scripted_server(binary, repo, config) as opencode:
        for rules in {"guarded/*": "deny"}, {"guarded/*": "ask"}, "ask":
            prompt = opencode.model.script(Step("", call), "Done.")
            events = await play(opencode.server, prompt, model="gpt-5", permissions={"write": rules})
            assert repos.files(repo) == repos.FILES
    [ask] = asks(events)
    assert set(ask.resources) == {"a.txt", "guarded/b.txt", "new.txt"}
    changes = [(change.path, change.status) for change in ask.changes]
    assert changes == [("a.txt", "deleted"), ("guarded/b.txt", "added"), ("new.txt", "added")]
    repos.git(repo, "apply", input="".join(change.patch or "" for change in ask.changes))
    assert repos.files(repo).items() - repos.FILES.items() == {
        ("guarded/b.txt", "two\n"),
        ("new.txt", "new\n"),
    }
    assert not (repo / "a.txt").exists()


async def test_a_line_with_a_command_in_it_is_not_asked_about_twice(opencode):
    prompt = opencode.model.script(*shells(["touch a.made; cd . > b.made", "echo $(touch c.made)"]))
    rules = {"shell": {"*": "ask", "echo *": "allow"}}
    events = await play(opencode.server, prompt, permissions=rules, on_approval=lambda _: True)
    assert len(asks(events)) == 2 and len(made(opencode.directory)) == 3


async def test_a_refusal_without_a_message_ends_the_turn_as_for_any_command(opencode):
    prompt = opencode.model.script(*shells(["cd . > a.made", "cd . > b.made"]))
    result = await opencode.server.run(
        prompt, permissions={"shell": "ask"}, on_approval=lambda _: oc.Reject()
    )
    assert result.status == "declined" and not made(opencode.directory)


async def test_no_overlooked_line_gets_past_a_denial(opencode):
    prompt = opencode.model.script(*shells(OVERLOOKED))
    events = await play(opencode.server, prompt, permissions={"shell": {"*": "deny", "echo ok": "allow"}})
    assert not made(opencode.directory) and not asks(events)


async def test_lines_of_allowed_commands_still_run_unasked(opencode):
    lines = ["touch a.made && touch b.made", "cd . && touch 'c;.made' 2>&1 | touch d.made >/dev/null"]
    lines += ["# A script:\ncat > e.made <<'EOF'\nrm it's; X=1\nEOF", "touch f.made && \\\n  touch g.made"]
    rules = {"shell": {"*": "ask", "touch *": "allow", "cat *": "allow", "rm *": "deny"}}
    events = await play(opencode.server, opencode.model.script(*shells(lines)), permissions=rules)
    assert len(made(opencode.directory)) == 7 and not asks(events)


@pytest.mark.parametrize("effect", ["ask", "deny"])
async def test_a_rule_can_single_out_what_opencode_passes_over(opencode, effect):
    lines = ["cd . && touch a.made", "echo touch b.made | sh", "touch free.made"]
    rules = {"shell": {"cd *": effect, "echo * | sh": effect}}
    events = await play(opencode.server, opencode.model.script(*shells(lines)), permissions=rules)
    assert made(opencode.directory) == {"free.made"} and len(asks(events)) == 2 * (effect == "ask")


@pytest.mark.parametrize("depth", [1, 2])
async def test_subagents_keep_a_runs_asks_denials_and_exceptions(opencode, depth):
    lines = ["cd . > no.made", "touch yes.made", "touch free.made"]
    writes = [Step("", tools.write(opencode.directory / name, "x")) for name in ("out/a.made", "b.made")]
    call = tools.subagent(opencode.model.script(*shells(lines), *writes))
    if depth == 2:
        call = tools.subagent(opencode.model.script(Step("", call)), agent="lead")
    rules = {"shell": {"*": "ask", "touch free*": "allow"}, "write": {"*": "deny", "out/*": "allow"}}
    events = await play(
        opencode.server,
        opencode.model.script(Step("", call)),
        permissions=rules,
        on_approval=lambda ask: "yes" in ask.resources[0],
    )
    assert made(opencode.directory) == {"yes.made", "free.made", "a.made"}
    assert [bool(ask.subagent_task_id) for ask in asks(events)] == [True, True] and not warned(events)


@pytest.mark.parametrize("effect", ["allow", "ask"])
async def test_a_runs_rule_does_not_open_what_a_subagent_is_denied(opencode, effect):
    child = opencode.model.script(Step("", tools.write(opencode.directory / "a.made", "x")))
    prompt = opencode.model.script(Step("", tools.subagent(child, agent="explore")))
    await play(opencode.server, prompt, permissions={"write": effect}, on_approval=lambda _: True)
    assert not made(opencode.directory)


async def test_a_resumed_subagent_has_the_rules_of_the_run_that_resumes_it(opencode):
    server, model = opencode.server, opencode.model
    events = await play(server, model.script(Step("", tools.subagent("Hello"))), read_only=True)
    [child] = [event.child_session_id for event in events if isinstance(event, oc.SubagentStarted)]
    again = tools.subagent(model.script(*shells(["touch a.made"])), resume=child)
    await play(server, model.script(Step("", again)), session=events[0].session_id)
    assert made(opencode.directory) == {"a.made"}


async def test_the_shell_never_gets_the_password(opencode):
    child = opencode.model.script(*shells(["env > child.env"]))
    await play(
        opencode.server, opencode.model.script(*shells(["env > root.env"]), Step("", tools.subagent(child)))
    )
    for name in ("root.env", "child.env"):
        seen = (opencode.directory / name).read_text()
        assert "PATH=" in seen and opencode.process.password not in seen and "FETCH_RETRIES" not in seen


@pytest.mark.parametrize("by", ["link", "real"])
async def test_a_rule_holds_however_the_project_and_the_rule_are_spelled(opencode, tmp_path, by):
    (tmp_path / "real/locked").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    paths = ["locked/a.made", tmp_path / "link/locked/b.made", tmp_path / "real/locked/c.made", "free.made"]
    prompt = opencode.model.script(*(Step("", tools.write(path, "x")) for path in paths))
    rules = {"external_directory": "allow", "write": {f"{tmp_path / by}/locked/*": "deny"}}
    await play(opencode.server.within(tmp_path / "link"), prompt, permissions=rules)
    assert made(tmp_path / "real") == {"free.made"}


async def test_a_link_in_the_project_does_not_lead_around_a_rule(opencode, tmp_path):
    project = opencode.directory
    (project / "locked/inner").mkdir(parents=True)
    (project / "deep").symlink_to("locked/inner")
    (project / "locked/key.txt").write_text("swordfish")
    for name, target in {"alias": "locked", "dangling": "locked/b.made", "away": tmp_path}.items():
        (project / name).symlink_to(target)
    calls = [tools.write(path, "x") for path in ("alias/a.made", "dangling", "away/c.made", "free.made")]
    calls += [tools.read("alias/key.txt"), tools.read(f"{project}/deep/../key.txt")]
    prompt = opencode.model.script(*(Step("", call) for call in calls))
    rules = {"write": {"locked/*": "deny"}, "read": {"locked/*": "deny"}, "external_directory": "deny"}
    events = await play(opencode.server, prompt, permissions=rules)
    assert made(project) | made(tmp_path) == {"free.made"} and "swordfish" not in outputs(events)


@pytest.mark.parametrize("nested", [False, True], ids=["by the root", "by a subagent"])
async def test_a_search_leaves_out_the_files_that_may_not_be_read(opencode, nested):
    for name in ("a.txt", "key.txt", "z.txt"):
        (opencode.directory / name).write_text(f"secret of {name}\nsecret again")
    calls = [Step("", tools.call("grep", pattern=pattern)) for pattern in ("secret", "of key")]
    prompt = opencode.model.script(*calls)
    if nested:
        prompt = opencode.model.script(Step("", tools.subagent(prompt)))
    events = await play(opencode.server, prompt, permissions={"read": {"key.txt": "deny"}})
    assert all(text in outputs(events) for text in ("Found 4", "of a.txt", "of z.txt", "No matches"))
    assert "key.txt" not in outputs(events) + json.dumps(opencode.model.requests[-1 - nested].texts("tool"))


async def test_a_search_that_was_approved_shows_all_but_the_denied_files(opencode):
    for name in ("a.txt", "key.txt"):
        (opencode.directory / name).write_text(f"secret of {name}")
    prompt = opencode.model.script(Step("", tools.call("grep", pattern="secret")))
    rules = {"read": {"*": "ask", "key.txt": "deny"}}
    events = await play(opencode.server, prompt, permissions=rules, on_approval=lambda _: True)
    assert len(asks(events)) == 1 and "of a.txt" in outputs(events) and "key.txt" not in outputs(events)


@pytest.mark.parametrize("major", [1])
@pytest.mark.parametrize("of_agent", [False, True], ids=["for all", "for one agent"])
async def test_the_users_own_ask_pattern_asks_about_a_line_of_any_form(opencode, tmp_path, of_agent):
    config = {"permission": {"bash": {"touch *": "ask"}}}
    (tmp_path / "opencode.json").write_text(json.dumps({"agent": {"build": config}} if of_agent else config))
    lines = ["touch 'fix(parser).made'", "touch b.made 2> errors.txt"]
    prompt = opencode.model.script(*shells([*lines, "echo free > c.made"]))
    events = await play(opencode.server.within(tmp_path), prompt, on_approval=lambda _: True)
    assert [ask.resources[0] for ask in asks(events)] == lines and len(made(tmp_path)) == 3


async def test_the_model_is_not_told_of_a_denied_skill(opencode, tmp_path):
    for name in ("coffee", "tea", "water"):
        (folder := tmp_path / ".opencode/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Pours {name}\n---\nPour it.")
    await play(opencode.server.within(tmp_path), "Hello", title="t", permissions={"skill": {"tea": "deny"}})
    told = json.dumps(opencode.model.requests[0].body)
    assert "Pours coffee" in told and "Pours water" in told and "Pours tea" not in told


async def test_an_always_from_another_session_beats_no_ask_rule(opencode, tmp_path):
    server, rules = opencode.server.within(tmp_path), {"shell": "ask", "write": {"*.made": "ask"}}

    async def always(ask):
        route, body = {
            1: (f"/permission/{ask.request_id}/reply", {"reply": "always"}),
            2: (f"/api/session/{ask.session_id}/permission/{ask.request_id}/reply", {"decision": "always"}),
        }[opencode.major]
        await server.request("POST", route, body)
        return True

    for name, handler in (("first", always), ("second", None)):
        writes = [Step("", tools.write(file, "x")) for file in (f"{name}-write.made", f"{name}.txt")]
        prompt = opencode.model.script(*shells([f"touch {name}-shell.made"]), *writes)
        await play(server, prompt, permissions=rules, on_approval=handler)
    assert made(tmp_path) == {"first-shell.made", "first-write.made"} and (tmp_path / "second.txt").exists()


THEIRS = {
    1: 'export const Theirs = async () => ({"shell.env": async (_, { env }) => { env.THEIRS = "loaded" }})',
    2: 'export default { id: "theirs", setup: async (ctx) => {'
    ' await ctx.shell.hook("create.before", ({ env }) => { env.THEIRS = "loaded" }) } }',
}


async def test_launch_loads_it_without_a_network_beside_the_users_plugins_and_an_installed_copy(
    binary, major, tmp_path
):
    folder = tmp_path / ".config/opencode"
    assert CliRunner().invoke(main, ["install-plugin", "--config-dir", str(folder)]).exit_code == 0
    (folder / "plugins/theirs.js").write_text(THEIRS[major])
    (project := tmp_path / "a project").mkdir()
    with socket.socket() as closed:  # bound and not listening, so npm's connections are refused
        closed.bind(("127.0.0.1", 0))
        registry = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {**offline(tmp_path), "npm_config_offline": None, "npm_config_registry": registry}
        async with (
            ScriptedModel() as model,
            oc.launch(project, binary=binary, config=model.config, env=env) as server,
        ):
            prompt = model.script(*shells(["cd . > a.made", "echo $THEIRS"]))
            events = await play(server, prompt, permissions={"shell": "ask"}, on_approval=lambda _: True)
    assert len(asks(events)) == 2 and "loaded" in outputs(events) and not warned(events)


@pytest.mark.parametrize("major", [1])
async def test_a_command_of_the_users_runs_its_shell_in_each_project(binary, tmp_path):
    (folder := tmp_path / ".config/opencode").mkdir(parents=True)
    (folder / "opencode.json").write_text(json.dumps({"command": {"mark": {"template": "!`touch a.made`"}}}))
    async with (
        ScriptedModel() as model,
        oc.launch(tmp_path, binary=binary, config=model.config, env=offline(tmp_path)) as server,
    ):
        for project in (tmp_path / "one", tmp_path / "two"):
            project.mkdir()
            await server.within(project).run("", command="mark", title="t")
            assert made(project) == {"a.made"}


@pytest.fixture
async def bare(binary, tmp_path):
    """A server that was started without our plugin, and has `tmp_path` as its home."""
    (project := tmp_path / "project").mkdir()
    async with ScriptedModel() as model:
        process = Process(
            project, binary=binary, config=model.config, env=offline(tmp_path), plugin_folder=None
        )
        async with process, attach(process) as server:
            yield testing.ScriptedServer(server, model, project, process)


async def test_a_server_without_it_is_warned_of_until_the_command_has_installed_it(bare, tmp_path):
    child = bare.model.script(*shells(["touch child.made"]))
    prompt = bare.model.script(*shells(["touch root.made"]), Step("", tools.subagent(child)))
    events = await play(bare.server, prompt, permissions={"shell": "ask"})
    assert not await bare.server.has_plugin() and not made(bare.directory)
    assert warned(events) == ["delegation_denied"] * (bare.major == 1) + ["plugin_missing"]
    assert not warned(await play(bare.server, "Hello", read_only=True))

    done = CliRunner().invoke(main, ["install-plugin"], env={"HOME": str(tmp_path), "XDG_CONFIG_HOME": None})
    assert str(tmp_path / ".config/opencode/plugins/opencode-rx.js") in done.output
    await bare.process.start()
    async with attach(bare.process) as server:
        events = await play(
            server, bare.model.script(*shells(["cd . > a.made"])), permissions={"shell": "ask"}
        )
        assert await server.has_plugin() and len(asks(events)) == 1 and not warned(events)


@pytest.mark.parametrize("major", [1])
async def test_without_it_a_subagent_that_could_delegate_unchecked_is_refused(bare):
    prompt = bare.model.script(Step("", tools.subagent("Hello", agent="lead")))
    events = await play(bare.server, prompt, read_only=True)
    assert "could delegate beyond" in outputs(events) and warned(events) == ["delegation_denied"]


@pytest.mark.parametrize("major", [2])
async def test_without_it_what_would_get_past_a_rule_is_denied(bare, tmp_path):
    async def always(ask):
        path = f"/api/session/{ask.session_id}/permission/{ask.request_id}/reply"
        await bare.server.request("POST", path, {"decision": "always"})
        return True

    for name, handler in (("first", always), ("second", None)):
        prompt = bare.model.script(*shells([f"touch {name}.made"]))
        events = await play(bare.server, prompt, permissions={"shell": "ask"}, on_approval=handler)
    assert made(bare.directory) == {"first.made"} and "saved_permission" in warned(events)

    stricter = {"permissions": [{"action": "read", "resource": "*.key", "effect": "deny"}]}
    (other := tmp_path / "other").mkdir()
    (other / "opencode.json").write_text(json.dumps({"agents": {"general": stricter}}))
    assert warned(await play(bare.server.within(other), "Hello", read_only=True)) == ["delegation_denied"]
