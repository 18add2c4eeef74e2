"""MCP servers, by what the model behind the real servers can then call."""

import asyncio
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools
from tests.client import echo_mcp

ECHO = Step("", tools.call("app_echo"))


@pytest.fixture
def server(opencode, tmp_path_factory):
    """In a directory of this module's, since a directory keeps its MCP servers."""
    (directory := tmp_path_factory.getbasetemp() / "mcp").mkdir(exist_ok=True)
    return opencode.server.within(directory)


@pytest.fixture
async def url():
    async def serve(request):
        token = request.headers.get("Authorization", "")
        if not token.startswith("Bearer good"):
            return web.Response(status=500, text=f"Bad token: {token}")
        response = echo_mcp.answer(await request.json(), f"called with {token}")
        return web.json_response(response) if response else web.Response(status=202)

    (app := web.Application()).router.add_post("/", serve)
    async with Site(app) as site:
        yield str(site.make_url("/"))


def local(word="hello"):
    return {"app": oc.LocalMcp([sys.executable, echo_mcp.__file__], {"WORD": word})}


async def echoed(run):
    [result] = [event async for event in run if isinstance(event, oc.ToolResult)]
    return result.output


async def test_the_first_prompt_has_a_local_servers_tools_and_later_runs_share_the_connection(
    opencode, server
):
    runs = [server.run(opencode.model.script(ECHO), mcp=local()) for _ in range(3)]
    [said] = set(await asyncio.gather(*map(echoed, runs)))
    assert said.startswith("hello from")
    assert await echoed(server.run(opencode.model.script(ECHO), mcp=local())) == said


async def test_a_remote_server_gets_each_runs_headers(opencode, server, url):
    for token in ("Bearer good-1", "Bearer good-2"):
        mcp = {"app": oc.RemoteMcp(url, {"Authorization": token})}
        assert await echoed(server.run(opencode.model.script(ECHO), mcp=mcp)) == f"called with {token}"


async def test_a_server_that_does_not_connect_fails_the_run_and_shows_no_secret(opencode, server, url):
    remote = oc.RemoteMcp(f"{url}?key=SECRET-KEY", {"Authorization": "Bearer SECRET-TOKEN"})
    for broken in (remote, oc.LocalMcp(["/nonesuch", "--token", "SECRET-TOKEN"])):
        events = [event async for event in server.run("Hello", mcp={"app": broken})]
        assert (events[-1].error.kind, events[-1].error.phase) == ("mcp_failed", "init")
        assert "app" in events[-1].error.message and "SECRET" not in repr(events)
    assert not opencode.model.requests


async def test_a_run_is_not_offered_the_servers_of_another(opencode, server):
    await server.run("Hello", title="t", mcp=local())
    await server.run("Hello", title="t")
    assert ["app_echo" in request.tools for request in opencode.model.requests] == [True, False]


async def test_a_server_in_use_cannot_be_replaced(opencode, server):
    first = server.run(
        opencode.model.script(Step(["Wait", stall := Stall()], *ECHO.tools)), mcp=local("first")
    )
    await stall.reached()
    assert "another name" in (await server.run("Hello", mcp=local("second"))).error.message
    stall.release()
    assert (await echoed(first)).startswith("first")


@pytest.mark.parametrize(
    ("options", "called"),
    [
        ({"permissions": {"app_echo": "deny"}}, False),
        ({"permissions": {"app_*": "ask"}}, False),
        ({"permissions": {"app_*": "ask"}, "on_approval": lambda _: True}, True),
        ({"read_only": True}, False),
        ({"read_only": True, "tools": ["read", "app_echo"]}, True),
        ({"tools": ["app_*"]}, True),
        ({"tools": ["app_*"], "permissions": {"app_echo": "ask"}}, False),
    ],
)
async def test_rules_govern_mcp_tools(opencode, server, options, called):
    said = await echoed(server.run(opencode.model.script(ECHO), mcp=local(), **options))
    assert said.startswith("hello from") == called


async def test_a_restarted_server_is_given_them_again(opencode, server):
    before = await echoed(server.run(opencode.model.script(ECHO), mcp=local()))
    await opencode.process.start()
    await (
        opencode.server._project.connection.up.wait()
    )  # a run that meets the end of a long outage fails with it
    after = await echoed(server.run(opencode.model.script(ECHO), mcp=local()))
    assert after.startswith("hello from") and after != before
