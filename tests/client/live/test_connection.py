"""A connection that breaks, stalls, lies or dies. These run in virtual time, so the real timeouts apply."""

import asyncio

import pytest
from aiohttp import web

import opencode_rx as oc
from opencode_rx.testing import FakeServer, Step, tools
from opencode_rx.testing.fake.server import sse
from tests.guarantees.support import (
    STREAMS,
    collect,
    faked,
    follow,
    in_virtual_time,
    now,
    record,
    stalled,
    until,
    warnings,
    whole,
)
from tests.recorded import of, text


@in_virtual_time
async def test_a_silent_socket_is_replaced_and_a_quiet_one_with_heartbeats_is_kept(major):
    async with faked(major) as (fake, server):
        events = collect(server.frames)
        await asyncio.sleep(300)
        assert not events
        fake.silence()
        fake.publish(*record(major, "Unheard").frames)
        await asyncio.sleep(46)
        assert (warnings(events), text(events)) == (["gap"], "Unheard")


@in_virtual_time
async def test_a_starting_server_that_never_answers_the_first_subscription_is_asked_again(major):
    async def hang_once(request):
        if request.path in STREAMS:
            fake.intercept = None
            await asyncio.Future()

    async with FakeServer(major) as fake:
        fake.intercept = hang_once
        async with oc.connect(fake.url) as server:
            assert (await server.run("Hello")).status == "completed"


@in_virtual_time
async def test_the_stream_is_open_before_the_prompt_is_sent(major):
    async with faked(major) as (fake, server):
        with fake.gap():
            await asyncio.sleep(0.1)
            run = server.run("Hello")
            await asyncio.sleep(2)
            assert not any("prompt" in request for request in fake.requests)
        assert len(of(await whole(run), oc.TextDelta)) == 5


@in_virtual_time
async def test_a_broken_event_route_falls_back_to_the_global_one():
    async with FakeServer(1) as fake:
        fake.break_event()
        async with oc.connect(fake.url) as server:
            await fake.subscribed()
            assert len(of(await whole(server.run("Hello")), oc.TextDelta)) == 5


@in_virtual_time
async def test_reconnection_starts_fast_and_slows_though_each_stream_says_hello(major):
    attempts = []

    async def hello_and_goodbye(request):
        if request.path in STREAMS:
            attempts.append(now())
            return web.Response(body=sse({"type": "server.connected"}), content_type="text/event-stream")
        return None

    async with faked(major) as (fake, _):
        await asyncio.sleep(1)
        fake.intercept, cut = hello_and_goodbye, now()
        fake.cut()
        await asyncio.sleep(60)
    assert attempts[0] - cut < 0.1
    assert len(attempts) < 70
    assert attempts[-1] - attempts[-2] >= 1


@pytest.mark.parametrize("status", [401, 403])
@in_virtual_time
async def test_a_refused_stream_fails_at_once_and_is_not_retried(major, status):
    async def refuse(request):
        return web.Response(status=status) if request.path in STREAMS else None

    async with FakeServer(major) as fake:
        fake.intercept = refuse
        with pytest.raises(oc.AuthError):
            async with oc.connect(fake.url):
                pass
        assert sum(request.endswith("event") for request in fake.requests) == 1


@in_virtual_time
async def test_a_password_that_changes_fails_the_run_and_the_watcher_at_once(major):
    async with faked(major, password="old") as (fake, server):
        watched = collect(server.frames)
        run, _, _ = await stalled(fake, server)
        fake.password, began = "new", now()
        fake.cut()
        assert (await run).status == "failed"
        assert "password" in (await run).error.message
        assert isinstance(watched[-1], oc.AuthError)
        assert now() - began < 1


@in_virtual_time
async def test_a_prompt_that_is_accepted_and_never_begun_fails(major):
    async def swallow(request):
        return web.Response(status=204) if "prompt" in request.path else None

    async with faked(major) as (fake, server):
        fake.intercept = swallow
        assert (await server.run("Hello")).error.kind == "no_answer"


@pytest.mark.parametrize("path", ["/api/health", "/api/status"])
async def test_the_health_routes_of_early_2x_releases_are_found(path):
    async def early(request):
        if request.path in (path, "/api/info"):
            return web.json_response({"version": "2.0.4"}, status=200 if request.path == path else 404)
        return None

    async with FakeServer(2) as fake:
        fake.intercept = early
        async with oc.connect(fake.url) as server:
            assert (server.version, (await server.run("Hello")).status) == ("2.0.4", "completed")


@pytest.mark.parametrize(("restarts", "within"), [(True, 7), (False, 17)], ids=["restarted", "dead"])
@in_virtual_time
async def test_a_turn_that_loses_its_server_fails_in_time_with_all_closed_and_its_usage(
    major, restarts, within
):
    async with faked(major, approvals=True) as (fake, server):
        child = fake.script(Step("", tools.shell("ls")))
        prompt = fake.script(Step("Paid", tools.write("a", "b")), Step("", tools.subagent(child)))
        run = server.run(prompt, on_approval=lambda _: asyncio.Future())
        events = follow(run)
        await until(lambda: of(events, oc.ApprovalRequested))
        await fake.kill()
        began = now()
        if restarts:
            await fake.start()
        result = await run
        assert now() - began < within
        assert (result.status, result.error.kind) == ("failed", "server_gone")
        assert (result.usage.output_tokens in (50, 55), result.usage.complete) == (True, False)
        assert of(await whole(run), oc.SubagentCompleted)[0].status == "failed"
        if not restarts:
            await fake.start()
        assert (await server.run("Again", session=run.session_id)).output == "This is a scripted reply."


@in_virtual_time
async def test_a_consumer_that_stalls_or_raises_holds_up_no_other(major):
    async with faked(major) as (fake, server):
        fake.answer("word " * 500)
        stalling = oc.iterate(server.frames, limit=10)
        first = asyncio.create_task(anext(stalling))
        errors = []
        server.frames.subscribe(lambda _: 1 / 0, errors.append)
        assert (await server.run("Go")).output == "word " * 500
        await first
        with pytest.raises(oc.SlowConsumerError):
            async for _ in stalling:
                pass
        assert [type(error) for error in errors] == [ZeroDivisionError]


@in_virtual_time
async def test_a_stream_that_the_server_will_not_open_fails_soon_and_says_why(major):
    async def refuse(request):
        return web.Response(status=500, text="ConfigInvalidError") if request.path in STREAMS else None

    async with FakeServer(major) as fake:
        fake.intercept, began = refuse, now()
        with pytest.raises(oc.ServerError, match="ConfigInvalidError"):
            async with oc.connect(fake.url):
                pass
        assert now() - began < 1


@in_virtual_time
async def test_an_abort_that_leaves_its_message_open_is_still_an_abort():
    async with faked(1) as (fake, server):
        run, events, _ = await stalled(fake, server)
        fake.intercept = go_idle(fake, run.session_id)
        await run.abort()
        assert ((await run).status, of(await whole(run), oc.ErrorEvent)) == ("aborted", [])
        assert text(events) == "One "


def go_idle(fake, session):
    async def intercept(request):
        if request.path.endswith("/abort"):
            fake.publish(
                {"type": "session.status", "properties": {"sessionID": session, "status": {"type": "idle"}}}
            )
            return web.json_response(True)
        return None

    return intercept


@in_virtual_time
async def test_a_subscriber_that_raises_cancelled_error_ends_alone(major):
    cancelled = asyncio.Future()
    cancelled.cancel()
    async with faked(major) as (_, server):
        errors = []
        server.frames.subscribe(lambda _: cancelled.result(), errors.append)
        await asyncio.sleep(1)
        assert (await server.run("Go")).status == "completed"
        assert [type(error.__cause__) for error in errors] == [asyncio.CancelledError]


@in_virtual_time
async def test_a_watcher_that_is_refused_gets_the_servers_reason(major):
    async def forbid(_):
        return web.Response(status=403, text="Blocked by policy 7")

    async with faked(major) as (fake, server):
        watched = collect(server.frames)
        await asyncio.sleep(1)
        fake.intercept = forbid
        fake.cut()
        await until(lambda: watched)
        assert "Blocked by policy 7" in str(watched[-1]) and "password" not in str(watched[-1])
