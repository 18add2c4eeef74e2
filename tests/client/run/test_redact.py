"""What a run's events keep out, and what they leave alone."""

import pytest

import opencode_rx as oc
from opencode_rx.client.launch.launch import attach
from opencode_rx.client.run.redact import redactor_for
from opencode_rx.testing import Step, tools


def shown(output, secrets=(), **mcp):
    events = []
    redactor_for(events.append, secrets, mcp).add(
        oc.ToolResult(oc.Scope(), None, "id", "shell", output, False)
    )
    return events[0].output


async def test_what_a_tool_prints_and_the_model_repeats_is_in_no_event(shared, monkeypatch):
    process, model = shared
    monkeypatch.setenv("ACME_API_KEY", key := "sk-acme-0123456789")
    monkeypatch.setenv("SORT_KEY", "created_at")
    (process.directory / "notes").write_text(both := f"{key} {process.password}")
    steps = (
        Step("", tools.shell("cat notes; env")),
        Step("", tools.shell(f"echo {both}")),
        Step(["They are ", key[:5], key[5:], f" {process.password}, by created_at"]),
    )
    asked = []
    async with attach(process) as server:
        run = server.run(
            model.script(*steps),
            permissions={"shell": {"echo *": "ask"}},
            on_approval=lambda ask: not asked.append(ask),
        )
        events = [event async for event in run]
    streamed = "".join(event.text for event in events if isinstance(event, oc.TextDelta))
    assert streamed == events[-1].output == "They are [redacted] [redacted], by created_at"
    assert "PATH=" in repr(events)
    assert key not in repr(events) and process.password not in repr(events)
    assert asked[0].resources == (f"echo {both}",)  # whoever decides sees the real command


@pytest.mark.parametrize("value", ["postgres", "12345678", "/home/me/.ssh/id", "~/keys/a.pem", "x1"])
def test_a_secret_that_reads_as_ordinary_text_garbles_no_output(value):
    assert shown(f"in {value}", [value]) == f"in {value}"


def test_a_sample_key_that_the_run_does_not_know_stays_in_its_answer():
    sample = "sk-" + "a1B2" * 8
    assert shown(sample, ["another-secret"]) == sample


def test_output_loses_an_mcp_servers_credentials_and_keeps_its_other_settings():
    local = oc.LocalMcp(["run", "mcp-server-git"], {"API_TOKEN": 'to"ken-one', "LOG": "very-quiet"})
    remote = oc.RemoteMcp("http://127.0.0.1", {"Authorization": "Bearer token-two", "Accept": "text/plain"})
    kept = "mcp-server-git very-quiet text/plain"
    assert shown(f'{kept} to\\"ken-one token-two', a=local, b=remote) == f"{kept} [redacted] [redacted]"
