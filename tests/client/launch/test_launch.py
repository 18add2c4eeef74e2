import socket
from contextlib import suppress

import pytest

import opencode_rx as oc
from opencode_rx.client.launch.process import Process
from opencode_rx.rx.retry import backoff, retry
from opencode_rx.testing import ScriptedModel, Step, offline, tools
from tests.programs import running_in, until


async def test_a_launched_servers_shell_sees_none_of_our_secrets_and_ends_with_the_block_in_mid_turn(
    binary, major, tmp_path, monkeypatch
):
    env = {**offline(tmp_path), "MINE": "passed-on"}
    for name in ("TOKEN", "TOOLS_SECRET", "STORE"):
        monkeypatch.setenv(f"OPENCODE_RX_{name}", "our-secret")
    async with (
        ScriptedModel() as model,
        oc.launch(tmp_path, binary=binary, config=model.config, env=env) as server,
    ):
        result = await server.run(model.script(Step("", tools.shell("env")), lambda request: request.last))
        server.run(model.script(Step("", tools.shell("touch began; sleep 600"))))
        await until((tmp_path / "began").exists)
    assert server.version.startswith(f"{major}.")
    assert "MINE=passed-on" in result.output and f"PWD={tmp_path}" in result.output
    assert "OPENCODE_RX_" not in result.output
    assert running_in(tmp_path) == []


@pytest.mark.parametrize("major", [1])
async def test_a_second_start_does_not_need_the_port_of_the_first(binary, tmp_path, monkeypatch):
    start, taken = Process.start, []

    async def start_after_another_launch(process):
        if process.url:
            await process.stop()
            with suppress(OSError):  # a real one was faster
                taken.append(socket.create_server(("127.0.0.1", int(process.url.rpartition(":")[2]))))
        await start(process)

    monkeypatch.setattr(Process, "start", start_after_another_launch)
    try:
        async with oc.launch(
            tmp_path, binary=binary, env=offline(tmp_path), skills=[oc.Skill("a", "d", "")]
        ) as server:
            assert server.version.startswith("1.")
    finally:
        for listener in taken:
            listener.close()


async def test_rules_and_sampling_take_one_start_and_another_servers_username_does_no_harm(
    binary, tmp_path, monkeypatch
):
    start, starts = Process.start, []
    monkeypatch.setattr(Process, "start", lambda process: starts.append(process) or start(process))
    monkeypatch.setenv("OPENCODE_SERVER_USERNAME", "ada")
    options = {"temperature": 0.25, "permissions": {"shell": "ask"}}
    async with (
        ScriptedModel() as model,
        oc.launch(tmp_path, binary=binary, config=model.config, env=offline(tmp_path), **options) as server,
    ):
        assert (await server.run("Hello")).status == "completed"
    assert len(starts) == 1 and {request.body["temperature"] for request in model.requests} == {0.25}


async def test_with_restart_a_server_that_dies_comes_back_with_its_sessions(binary, tmp_path, caplog):
    async with (
        ScriptedModel() as model,
        oc.launch(
            tmp_path, binary=binary, config=model.config, env=offline(tmp_path), restart=True
        ) as server,
    ):
        session = (await server.run("Hello", title="t")).session_id
        for process in running_in(tmp_path):
            process.kill()
        await until(lambda: "is started again" in caplog.text)
        await retry(
            server.busy, when=lambda error: isinstance(error, oc.ServerError), pauses=backoff(0.1, 0.5)
        )
        assert (await server.run("Again", session=session)).status == "completed"
    assert running_in(tmp_path) == []


def test_available_looks_on_path_or_at_the_given_binary(binary, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (oc.available(), oc.available(binary), oc.available(tmp_path)) == (False, True, False)
    monkeypatch.setenv("PATH", str(binary.parent))
    assert oc.available()


async def test_a_missing_binary_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(oc.LaunchError, match=r"no `opencode` on PATH.*npm install -g"):
        async with oc.launch():
            pass
