import json
import signal
from asyncio.subprocess import PIPE

import pytest

import opencode_rx as oc
from opencode_rx.cli.asking import understand
from opencode_rx.testing import Refusal, Stall, Step, tools
from tests.programs import COMMAND, ended, execute, running_in, started


@pytest.fixture
def run(shared, password):
    """The arguments of `run` on the shared server, for a script of the given steps."""
    process, model = shared
    return lambda *steps: ("run", model.script(*steps), "--url", process.url)


def echo(request):
    return f"Heard: {request.last}"


async def test_it_launches_the_opencode_on_path_in_the_current_directory_and_stops_it(user, tmp_path):
    model, env = user
    prompt = model.script(Step("", tools.shell("touch made")), "Made it.")
    done = await execute(COMMAND, "run", prompt, env=env, cwd=tmp_path)
    assert (done.status, done.err) == (0, "")
    assert "\nMade it.\n✓ completed · " in done.out
    assert (tmp_path / "made").exists() and running_in(tmp_path) == []


async def test_json_is_all_that_is_written_and_session_continues_the_conversation(run):
    first = await execute(COMMAND, *run("One"), "--json")
    assert (first.events[0]["type"], first.events[-1]["output"]) == ("run_started", "One")
    again = run(lambda request: request.texts("assistant")[0])
    second = await execute(COMMAND, *again, "--json", "--session", first.events[-1]["session_id"])
    assert (second.status, second.events[-1]["output"]) == (0, "One")


async def test_a_failed_turn_exits_with_1(run):
    done = await execute(COMMAND, *run(Step(fail=Refusal(400, "Out of credit"))))
    assert done.status == 1 and "Out of credit" in done.out


async def test_a_wrong_password_is_one_line(run, monkeypatch):
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", "wrong")
    done = await execute(COMMAND, *run("Never"))
    assert done.status == 1 and "refused the password" in done.err and done.err.count("\n") == 1


async def test_a_directory_that_the_server_does_not_have_is_one_line(run, tmp_path):
    done = await execute(COMMAND, *run("Never"), "--directory", tmp_path / "nowhere")
    assert done.status == 1 and "cannot open the directory" in done.err and done.err.count("\n") == 1


async def test_with_no_terminal_a_question_is_refused_whatever_is_on_standard_input(run):
    done = await execute(COMMAND, *run(Step("", tools.question("Colour?", "Red"))), "--json", input=b"1\n")
    [settled] = [event for event in done.events if event["type"] == "user_input_settled"]
    assert settled["decision"] == "skipped" and done.events[-1]["type"] == "result"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
async def test_a_signal_stops_the_servers_work_and_the_result_is_still_written(run, shared, how):
    async with started(COMMAND, *run(Step(["Half", stall := Stall()])), "--json") as process:
        await stall.reached()
        process.send_signal(how)
        done = await ended(process)
    assert (done.status, done.events[-1]["status"], done.err) == (128 + how, "aborted", "")


async def test_under_nohup_a_hangup_leaves_the_turn_alone(run):
    async with started("nohup", COMMAND, *run(Step(["Half", stall := Stall()])), "--json") as process:
        await stall.reached()
        process.send_signal(signal.SIGHUP)
        stall.release()
        done = await ended(process)
    assert (done.status, done.events[-1]["status"]) == (0, "completed")


async def test_a_directory_may_begin_at_home(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a b").mkdir()
    done = await execute(COMMAND, *run(Step("", tools.shell("pwd")), "Done"), "--directory=~/a b")
    assert done.status == 0 and f"{tmp_path}/a b" in done.out


async def test_a_question_is_put_to_the_terminal_after_the_text_that_leads_to_it(run, terminal):
    form = tools.form(tools.question("Colour?", "Red", "Blue"), tools.question("Size?", "Big"))
    async with terminal.running(*run(Step("I must ask.", form), echo)) as process:
        for text in ("I must ask.", "Colour?", "2. Blue", "> "):
            await terminal.expect(text)
        terminal.type("2")
        await terminal.expect("Size?")
        terminal.type("Tiny")
        for text in ("Heard:", "Blue", "Tiny", "completed"):
            await terminal.expect(text)
        assert await process.wait() == 0


async def test_only_a_yes_typed_after_the_prompt_approves(run, major, terminal, tmp_path):
    rule = {"action": "shell", "resource": "*", "effect": "ask"}
    asks = {"permission": {"bash": "ask"}} if major == 1 else {"permissions": [rule]}
    (tmp_path / "opencode.json").write_text(json.dumps(asks))
    typed = {"first": "", "second": "y", "third": "Not so"}
    command = run(*(Step("", tools.shell(f"echo > {name}")) for name in typed), echo)
    terminal.type("y")
    async with terminal.running(*command, "--directory", tmp_path, "--json", stdout=PIPE) as process:
        for name, line in typed.items():
            await terminal.expect(f"echo > {name}")
            await terminal.expect("instead > ")
            terminal.type(line)
        result = (await ended(process)).events[-1]
    assert {path.name for path in tmp_path.iterdir()} == {"opencode.json", "second"}
    assert result["status"] == "completed" and "Not so" in result["output"]


async def test_ctrl_c_at_a_prompt_aborts_the_turn(run, terminal):
    async with terminal.running(*run(Step("", tools.question("Colour?", "Red")))) as process:
        await terminal.expect("Enter skips")
        process.send_signal(signal.SIGINT)
        await terminal.expect("aborted")
        assert await process.wait() == 130


COLOURS = (oc.Choice("r", "Red"), oc.Choice("b", "Blue"))


@pytest.mark.parametrize(
    ("kind", "said", "answer"),
    [
        ("choice", "2", "b"),
        ("choice", "red", "r"),
        ("choice", "Green", "Green"),
        ("choices", "1, blue,", ["r", "b"]),
        ("boolean", "No", False),
        ("integer", "3", 3),
        ("number", "0.5", 0.5),
    ],
)
def test_a_typed_answer_is_read_as_the_questions_kind(kind, said, answer):
    assert understand(oc.Question("q", "?", kind, options=COLOURS), said) == answer


@pytest.mark.parametrize(
    ("kind", "said"),
    [("choice", "3"), ("boolean", "maybe"), ("integer", "1.5"), ("number", "nan"), ("number", "10")],
)
def test_an_answer_that_does_not_fit_is_not_taken(kind, said):
    with pytest.raises(ValueError, match=said):
        understand(oc.Question("q", "?", kind, options=COLOURS, custom=False, maximum=9), said)


@pytest.mark.parametrize("major", [2])
async def test_with_a_schema_only_the_value_goes_to_standard_output(run, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text('{"type": "object", "required": ["größe"], /* typed by hand */}', encoding="utf-16")
    done = await execute(COMMAND, *run("No idea.", Step(output={"größe": 3})), "--schema", schema)
    assert (done.status, json.loads(done.out)) == (0, {"größe": 3}) and "No idea." in done.err

    schema.write_text('{"type": "objekt"}')
    refused = await execute(COMMAND, *run(), "--schema", schema)
    assert (refused.status, refused.out) == (1, "") and "schema.json" in refused.err
