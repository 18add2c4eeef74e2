import re
import signal
import socket
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import aiohttp
import psutil
import pytest

from opencode_rx.testing import FakeServer, Step, tools
from tests.programs import CHECKOUT, COMMAND, ended, execute, running_in, started, until
from tests.web.service import User


@asynccontextmanager
async def served(*arguments, token=None, **how):
    """The command, a client with the token of its link, and what else the link names."""
    async with started(COMMAND, *arguments, "--port", "0", **how) as process, aiohttp.ClientSession() as http:
        line = (await process.stdout.readline()).decode()
        link = re.fullmatch(r"Open (http://127\.0\.0\.1:\d+/agent)/(?:#(.+))?\n", line)
        assert link, await ended(process)
        place = dict(parse_qsl(link[2]))
        yield process, User(http, link[1], token or place["token"]), place


async def test_it_launches_opencode_behind_a_token_and_keeps_threads_across_restarts(user, tmp_path):
    model, env = user
    async with served("serve", env=env, cwd=tmp_path) as (process, owner, _):
        listening = [
            each for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
        ]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        assert await owner.refusal("GET", "/threads", headers={"Authorization": ""}) == (401, "unauthorized")
        first = await owner.send("Remember the kiwi")
        assert (await first.result())["status"] == "completed"
        process.send_signal(signal.SIGINT)
        done = await ended(process)
    assert (done.status, "Traceback" in done.err, running_in(tmp_path)) == (130, False, [])

    env["OPENCODE_RX_TOKEN"] = "given-token"
    async with served("serve", token="given-token", env=env, cwd=tmp_path) as (process, owner, place):
        prompt = model.script(Step("", tools.shell("echo [$OPENCODE_RX_TOKEN]")), "Done.")
        second = await owner.send(prompt, thread_id=first.thread)
        await owner.decide("approve", second, await second.until("approval_requested"))
        assert (await second.until("tool_result"))["output"].strip() == "[]"
        assert "Remember the kiwi" in model.requests[-1].texts("user")[0]
        process.terminate()
        done = await ended(process)
    assert (place, "given-token" in done.err, running_in(tmp_path)) == ({}, False, [])
    assert list(tmp_path.glob("*.db")) == []


@pytest.mark.parametrize("major", [2])
async def test_it_serves_a_running_server_and_the_streams_of_its_store(shared, password, tmp_path):
    store = ("--store", f"sqlite:///{tmp_path}/all.db")
    await execute(
        COMMAND, "replay", CHECKOUT / "tests/recordings/2.2.5/text/stream.sse", *store, "--stream", "team"
    )
    async with served("serve", "--url", shared[0].url, "--token", "t", *store, token="t") as (_, owner, _):
        assert (await (await owner.send("Hello")).result())["output"] == "This is a scripted reply."
        assert [stream["name"] for stream in await owner.ok("GET", "/streams")] == ["team"]
        async with owner.request("GET", "/../") as page:
            assert (page.url.path, page.content_type) == ("/agent/", "text/html")


async def test_the_store_can_come_from_the_environment_and_a_failure_is_printed_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCODE_RX_STORE", f"sqlite:///{tmp_path}/named.db")
    async with FakeServer(2) as fake, served("serve", "--url", fake.url) as (process, owner, _):
        await fake.kill()
        stream = await owner.send("Hello")
        assert fake.url not in str(await stream.result())
        line = (await process.stderr.readline()).decode()
        assert line.startswith(f"{stream.run} failed: ") and fake.url in line
    assert (tmp_path / "named.db").exists()


@pytest.mark.parametrize("major", [2])
async def test_a_taken_port_or_an_empty_token_is_one_line(shared, password):
    serve = (COMMAND, "serve", "--url", shared[0].url, "--store", "memory://")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = await execute(*serve, "--port", str(taken.getsockname()[1]))
    empty = await execute(*serve, "--port", "0", "--token", "")
    assert [(done.status, done.out, done.err.count("\n")) for done in (busy, empty)] == [(1, "", 1)] * 2
    assert "address already in use" in busy.err and "token" in empty.err


@pytest.mark.parametrize(
    ("major", "verb", "ending"), [(1, "approve", "Fixed"), (2, "reject", "I changed nothing")]
)
async def test_the_demo_can_be_played_through_the_service(binary, verb, ending):
    async with served("demo", "--web", "--binary", binary) as (process, owner, place):
        run = (await owner.ok("GET", f"/threads/{place['thread']}"))["active_run_id"]
        stream = await owner.open("GET", f"/chat/{run}/stream")
        await owner.decide("approve", stream, await stream.until("approval_requested"))
        await owner.decide(
            "answer", stream, await stream.until("user_input_request"), answers={"q0": "Fix it"}
        )
        await owner.decide(verb, stream, await stream.until("approval_requested"))
        if verb == "approve":
            await owner.decide(verb, stream, await stream.until("approval_requested"))
        assert (await stream.result())["output"].startswith(ending)
        process.terminate()
        assert (await ended(process)).err == ""


async def test_a_thread_goes_on_after_its_opencode_has_died(user, binary, tmp_path):
    model, env = user
    async with served("serve", env=env, cwd=tmp_path) as (process, owner, _):
        first = await owner.send("Remember the kiwi")
        await first.result()
        children = psutil.Process(process.pid).children(recursive=True)
        [opencode] = [child for child in children if child.exe() == str(binary.resolve())]
        opencode.kill()
        await until(lambda: not opencode.is_running())
        second = await owner.send("And now?", thread_id=first.thread)

        assert (await second.result())["status"] == "completed"
        assert "Remember the kiwi" in model.requests[-1].texts("user")[0]
        process.terminate()
        await ended(process)
    assert running_in(tmp_path) == []
