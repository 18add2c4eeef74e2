import asyncio
import json
import signal
import sys

import aiohttp
import pytest

import opencode_rx as oc
from opencode_rx.client import plugin
from opencode_rx.client.launch import process as process_module
from opencode_rx.client.launch.process import Process
from opencode_rx.testing import offline
from tests.programs import running_in, started, until

LISTENING = "echo listening on http://127.0.0.1:1"


@pytest.fixture
def stand_in(tmp_path):
    """Makes a shell script to launch, for what the real server does not do on demand."""

    def write(script):
        (path := tmp_path / "opencode").write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return write


async def status(process, password):
    headers = {"Authorization": aiohttp.encode_basic_auth("opencode", password)}
    async with aiohttp.ClientSession(headers=headers) as http, http.get(process.url + "/api/info") as answer:
        return answer.status


async def test_a_server_listens_on_loopback_alone_behind_its_own_password(shared):
    process, _ = shared
    assert (await status(process, process.password), await status(process, "other")) == (200, 401)
    sockets = [socket for each in running_in(process.directory) for socket in each.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


async def test_eight_launches_at_once_on_a_fresh_home_all_come_up(binary, tmp_path):
    processes = [Process(tmp_path, binary=binary, env=offline(tmp_path)) for _ in range(8)]
    try:
        await asyncio.gather(*(process.start() for process in processes))
        assert [await status(process, process.password) for process in processes] == [200] * 8
        assert len({process.url for process in processes}) == 8
    finally:
        await asyncio.gather(*(process.stop() for process in processes))
    assert running_in(tmp_path) == []


async def test_a_launch_that_loses_the_race_for_the_database_tries_again(stand_in, tmp_path):
    binary = stand_in(f"mkdir once && echo Failed query: CREATE TABLE && exit 1; {LISTENING}; sleep 600")
    async with Process(tmp_path, binary=binary) as process:
        assert process.url == "http://127.0.0.1:1"


@pytest.mark.slow
async def test_leaving_on_an_error_ends_even_a_detached_child_that_ignores_sigterm(stand_in, tmp_path):
    detach = "import os, time; os.fork() and exit(); os.setsid(); time.sleep(600)"
    binary = stand_in(f"trap '' TERM; {sys.executable} -c '{detach}'; {LISTENING}; sleep 600")
    with pytest.raises(KeyError):
        async with Process(tmp_path, binary=binary):
            assert len(running_in(tmp_path)) >= 2
            raise KeyError
    assert running_in(tmp_path) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
async def test_the_server_ends_with_its_owner(stand_in, tmp_path, how):
    program = f"""
import asyncio
from opencode_rx.client.launch.process import Process
async def main():
    async with Process({str(tmp_path)!r}, binary={str(stand_in(f"sleep 600 & {LISTENING}; wait"))!r}):
        print(flush=True)
        await asyncio.sleep(600)
asyncio.run(main())
"""
    async with started(sys.executable, "-c", program) as owner:
        await owner.stdout.readline()
        assert len(running_in(tmp_path)) == 2
        owner.send_signal(how)
        await until(lambda: not running_in(tmp_path))


async def test_a_cancelled_launch_leaves_nothing_running(stand_in, tmp_path):
    starting = asyncio.create_task(Process(tmp_path, binary=stand_in("sleep 600")).start())
    await until(lambda: running_in(tmp_path))
    starting.cancel()
    await asyncio.wait([starting])
    assert running_in(tmp_path) == []


async def test_a_server_that_dies_at_start_up_is_quoted(stand_in, tmp_path):
    with pytest.raises(oc.LaunchError, match=r"exited with 3 at start-up: No luck"):
        await Process(tmp_path, binary=stand_in(r"printf '\033[31mNo\nluck' >&2; exit 3")).start()


async def test_a_server_that_never_listens_is_given_up(stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(process_module, "START_TIMEOUT", 0.5)
    with pytest.raises(oc.LaunchError, match="was not ready"):
        await Process(tmp_path, binary=stand_in("sleep 600")).start()
    assert running_in(tmp_path) == []


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(oc.LaunchError, match="nowhere: it is not a directory"):
        Process(tmp_path / "nowhere")


async def test_a_variable_may_be_a_path(stand_in, tmp_path):
    binary = stand_in(f'printf %s "$HOME" > seen; {LISTENING}; sleep 600')
    async with Process(tmp_path, binary=binary, env={"HOME": tmp_path}):
        assert (tmp_path / "seen").read_text() == str(tmp_path)


async def test_config_is_laid_over_the_inherited_inline_configuration(stand_in, tmp_path):
    binary = stand_in(f'printf %s "$OPENCODE_CONFIG_CONTENT" > seen; {LISTENING}; sleep 600')
    env = {"OPENCODE_CONFIG_CONTENT": '{"a": {"b": 1, "c": 1}, /* mine */ "plugin": ["x"],}'}
    async with Process(tmp_path, binary=binary, env=env, config={"a": {"c": 2}, "plugin": ["y"]}):
        seen = json.loads((tmp_path / "seen").read_text())
    assert seen == {"a": {"b": 1, "c": 2}, "plugin": ["x", "y", plugin.SOURCE.as_uri()]}


@pytest.mark.parametrize(("inline", "config"), [("[", {"a": 1}), ("{}", {"a": object()})])
async def test_a_configuration_that_is_not_json_is_refused(stand_in, inline, config):
    with pytest.raises(oc.OptionError, match="JSON"):
        await Process(binary=stand_in(""), env={"OPENCODE_CONFIG_CONTENT": inline}, config=config).start()
