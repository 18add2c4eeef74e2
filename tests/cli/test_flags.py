"""The options of `run`, at the command line."""

import json
import shlex
import sys

import pytest

from opencode_rx import Rate, RemoteMcp, Rule
from opencode_rx.cli import flags
from opencode_rx.cli.run import run
from opencode_rx.testing import Stall, Step, tools
from tests.client import echo_mcp
from tests.programs import COMMAND, execute

pytestmark = pytest.mark.slow  # each test starts processes of its own


def options(*arguments):
    given = run.make_context("run", ["Hello", *map(str, arguments)]).params
    return flags.options(**given)


async def test_read_only_writes_nothing_under_a_projects_own_provider_and_rules(
    shared, password, major, tmp_path
):
    process, model = shared
    table, rules = ("provider", {"permission": "allow"}) if major == 1 else ("providers", {})
    own = {table: {"acme": model.config(major)[table]["scripted"]}, **rules}
    (tmp_path / "opencode.json").write_text(json.dumps(own))
    mischief = tools.shell("touch a"), tools.write(tmp_path / "b", "x")
    prompt = model.script(Step("", *mischief, tools.subagent(model.script(Step("", *mischief)))))
    where = "--url", process.url, "--directory", "."
    done = await execute(
        COMMAND, "run", prompt, *where, "--model", "acme/small", "--read-only", "--json", cwd=tmp_path
    )
    assert done.status == 0 and [path.name for path in tmp_path.iterdir()] == ["opencode.json"]
    assert [event["model"] for event in done.events if event["type"] == "step_started"] == ["acme/small"] * 4


async def test_the_flags_reach_the_model_and_a_limit_fails_the_command(user, tmp_path):
    model, env = user
    (tmp_path / "notes.txt").write_text("From a file")
    (tmp_path / "prices.json").write_text('{"llama": {"input": 1000, "output": 0}}', "utf-8-sig")
    calls = tools.call("app_echo"), tools.shell("touch free"), tools.shell("touch denied")
    done = await execute(
        *(COMMAND, "run", model.script(Step("", *calls), Step(["Wait", Stall()])), "--json", "--title", "t"),
        *("--model", "local/llama", "--base-url", model.url, "--api-key-env", "KEY", "--temperature", "0"),
        *("--system", "Speak like Ada.", "--context", "A fact.", "--file", "notes.txt"),
        *(
            "--allow",
            "shell=touch free",
            "--ask",
            "shell",
            "--prices",
            "prices.json",
            "--max-cost-usd",
            "1.5",
        ),
        *("--mcp", "app=" + shlex.join([sys.executable, echo_mcp.__file__]), "--max-steps", "1"),
        env={**env, "KEY": "SECRET-KEY", "WORD": "hello"},
        cwd=tmp_path,
    )
    result, request = json.loads(done.out.splitlines()[-1]), model.requests[0]
    assert (done.status, result["status"], result["error"]["kind"]) == (1, "aborted", "max_steps")
    assert result["usage"]["cost_usd"] == 1 and "hello from" in done.out and "SECRET" not in done.out
    assert (request.headers["authorization"], request.body["temperature"]) == ("Bearer SECRET-KEY", 0)
    assert all(text in json.dumps(request.body) for text in ("Speak like Ada.", "A fact.", "From a file"))
    assert (tmp_path / "free").exists() and not (tmp_path / "denied").exists()


def test_the_narrower_rule_goes_later_and_then_the_stricter():
    given = options("--allow", "shell=a=b", "--deny", "shell", "--allow", "shell", "--deny", "*")
    expected = [
        Rule("*", "deny"),
        Rule("shell", "allow"),
        Rule("shell", "deny"),
        Rule("shell", "allow", "a=b"),
    ]
    assert given["permissions"] == expected


def test_a_header_comes_from_the_environment_and_a_price_may_be_by_region(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "Bearer x")
    (prices := tmp_path / "prices.json").write_text('{"m": {"eu": {"input": 1, "output": 2}}}')
    given = options(
        "--mcp", "a=http://127.0.0.1/?x=1", "--mcp-header", "a=Authorization:TOKEN", "--prices", prices
    )
    assert given["mcp"] == {"a": RemoteMcp("http://127.0.0.1/?x=1", {"Authorization": "Bearer x"})}
    assert given["price"].table["m"] == {"eu": Rate(1, 2)}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--deny", "bash"), "Did you mean 'shell'"),
        (("--api-key-env", "sk-SECRET"), "not set"),
        (("--mcp", "app"), "NAME=URL"),
        (("--mcp-header", "Authorization: SECRET"), "--mcp-header must"),
        (("--prices", __file__), "must map each model"),
        (("--timeout", "-1"), "timeout must be"),
        (("--url", "http://127.0.0.1", "--top-p", "1"), "--top-p configures"),
    ],
)
async def test_a_bad_flag_is_refused_before_any_server_starts(arguments, said):
    done = await execute(COMMAND, "run", "Hello", *arguments, env={"PATH": ""})
    assert done.status and said in done.err and "SECRET" not in done.err and "Traceback" not in done.err
