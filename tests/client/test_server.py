"""A server's list of sessions, its raw requests and its other directories."""

import asyncio
import gc
import weakref
from datetime import timedelta

import pytest

import opencode_rx as oc
from opencode_rx.client.run.project import KEPT_PROJECTS
from opencode_rx.operators.usage import AccountUsage
from opencode_rx.testing import FakeServer, Stall, Step, tools


async def test_sessions_lists_the_roots_of_all_projects_with_their_subagents_spend(opencode, tmp_path):
    server, model = opencode.server, opencode.model
    (tmp_path / "link").symlink_to(opencode.directory)
    here = await server.run(
        model.script(Step("", tools.subagent(model.script("Hi."))), "Done."), title="Here"
    )
    there = await server.within(tmp_path).run("Hello", title="There")

    newest, second, *_ = await server.sessions(since=timedelta(minutes=5))
    assert (newest.id, newest.title, newest.project) == (there.session_id, "There", str(tmp_path))
    assert (second.id, second.usage.tokens) == (here.session_id, 3150)
    assert second.started <= second.last <= newest.last
    assert await server.sessions(directory=tmp_path) == [newest]
    assert await server.sessions(directory=f"{tmp_path}/") == [newest]
    assert second in await server.sessions(directory=tmp_path / "link")
    assert await server.sessions(since=newest.last + 60_000) == []


async def test_sessions_tells_which_are_running_and_which_wait(opencode):
    server, model, stall, asked = opencode.server, opencode.model, Stall(), asyncio.Event()

    async def never(ask):
        asked.set()
        await asyncio.Future()

    running = server.run(model.script(Step(["One ", stall])))
    waiting = server.run(model.script(Step("", tools.question("Which?", "A", "B"))), on_question=never)
    await asyncio.gather(stall.reached(), asked.wait())
    statuses = {row.id: row.status for row in await server.sessions()}
    await asyncio.gather(running.abort(), waiting.abort())
    assert (statuses[running.session_id], statuses[waiting.session_id]) == ("running", "waiting")


async def test_sessions_reads_every_page(major):
    async with FakeServer(major) as fake, oc.connect(fake.url) as server:
        path = "/session" if major == 1 else "/api/session"
        for _ in range(450):
            await server.request("POST", path, {})
        assert len({row.id for row in await server.sessions()}) == 450


async def test_request_reaches_any_route_in_our_directory(opencode, tmp_path):
    server = opencode.server.within(tmp_path)
    place = await server.request("GET", "/path" if opencode.major == 1 else "/api/location")
    assert place["directory"] == str(tmp_path)
    (tmp_path / "file").touch()
    route = "/file" if opencode.major == 1 else "/api/fs/list"
    assert "'file'" in str(await server.request("GET", route, path=".", unknown=True))
    with pytest.raises(oc.ServerError, match="/nothing") as caught:
        await server.request("GET", "/nothing")
    assert caught.value.status == 404
    with pytest.raises(oc.OptionError, match="begins with a slash"):
        await server.request("GET", "path")


async def test_a_directory_that_nothing_uses_is_forgotten(major):
    async with FakeServer(major) as fake, oc.connect(fake.url) as server:
        held = server.within("/held")
        projects = [weakref.ref(server.within(f"/{n}")._project) for n in range(4 * KEPT_PROJECTS)]
        gc.collect()
        assert sum(project() is not None for project in projects) == KEPT_PROJECTS
        assert server.within("/held")._project is held._project


async def test_a_run_that_has_ended_lets_go_of_its_pipeline(major):
    def price(call):
        return call

    async with FakeServer(major) as fake, oc.connect(fake.url) as server:
        run = server.run("Hello", price=price)
        assert (await run).status == "completed"
        gc.collect()
        assert not [each for each in gc.get_referrers(price) if isinstance(each, AccountUsage)]
