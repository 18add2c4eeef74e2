"""A connection that breaks, stalls, lies or dies. These run in virtual time, so the real timeouts apply."""

import asyncio
import time

import pytest
from aiohttp import web

import opencode_rx as oc
from opencode_rx.sources.sse import FRAME_LIMIT
from opencode_rx.testing import FakeServer, Stall, Step, Story, assert_invariants, tools
from opencode_rx.testing.fake.server import sse
from tests.guarantees.support import collect, faked, in_virtual_time, now, record, until, warnings
from tests.recorded import of, text

STREAMS = ("/event", "/global/event", "/api/event")


def follow(run):
    events = []
    run.events.subscribe(events.append)
    return events


async def stalled(fake, server, *rest, **options):
    """A run that has said "One " and waits to say "two three"."""
    stall = Stall()
    run = server.run(fake.script(Step(["One ", stall, "two ", "three"], *rest), "."), **options)
    events = follow(run)
    await until(lambda: text(events) == "One ")
    return run, events, stall


async def whole(run):
    events = [event async for event in run]
    assert_invariants(events)
    return events


@pytest.mark.parametrize("reset", [False, True], ids=["eof", "reset"])
@in_virtual_time
async def test_a_turn_that_ends_in_a_gap_is_whole_and_completed(major, reset):
    async with faked(major) as (fake, server):
        run, _, stall = await stalled(fake, server)
        with fake.gap(reset=reset):
            stall.release()
            await asyncio.sleep(1)
        assert (text(await whole(run)), (await run).status) == ("One two three", "completed")


@in_virtual_time
async def test_after_a_gap_in_an_open_part_nothing_flows_until_its_whole_text_is_known(major):
    async with faked(major) as (fake, server):
        stalls = [Stall(), Stall(), Stall()]
        run = server.run(fake.script(Step(["a", stalls[0], "b", stalls[1], "c", stalls[2], "d"])))
        events = follow(run)
        await until(lambda: text(events))
        with fake.gap():
            stalls[0].release()
            await stalls[1].reached()
        await fake.subscribed()
        stalls[1].release()
        await asyncio.sleep(1)
        assert text(events) == "a"
        stalls[2].release()
        assert text(await whole(run)) == "abcd"


@in_virtual_time
async def test_an_ask_of_a_grandchild_born_in_a_gap_surfaces_once_under_its_call(major):
    async with faked(major, approvals=True) as (fake, server):
        child = fake.script(Step("", tools.subagent(fake.script(Step("", tools.shell("echo deep"))))))
        asked, allow = [], asyncio.Event()

        async def approve(ask):
            asked.append(ask)
            return await allow.wait()

        run, _, stall = await stalled(fake, server, tools.subagent(child), on_approval=approve)
        for _ in range(3):
            with fake.gap():
                stall.release()
                await asyncio.sleep(1)
            await asyncio.sleep(1)
        allow.set()
        events = await whole(run)
        assert [ask.subagent_task_id for ask in asked] == [of(events, oc.SubagentStarted)[1].task_id]
        assert of(events, oc.ToolResult)[0].output == "deep\n"


@in_virtual_time
async def test_an_ask_that_another_approves_in_a_gap_is_settled_while_its_call_runs(major):
    frames = record(major, Step("", tools.shell("echo hi"))).frames
    reply = next(n for n, frame in enumerate(frames) if frame["type"] == "permission.replied")
    async with faked(major) as (fake, server):
        events = collect(server.frames)
        await asyncio.sleep(1)
        await fake.replay(frames[: reply + 1], [range(reply, reply + 1)])
        await asyncio.sleep(10)
        assert [settled.decision for settled in of(events, oc.ApprovalSettled)] == ["approved"]


@in_virtual_time
async def test_an_ask_that_an_abort_left_on_the_servers_list_is_not_raised_again(major):
    async with faked(major, approvals=True) as (fake, server):
        first = server.run(fake.script(Step("", tools.shell("ls"))), on_approval=lambda _: asyncio.Future())
        events = follow(first)
        await until(lambda: of(events, oc.ApprovalRequested))
        await first.abort()
        assert of(await whole(first), oc.ApprovalSettled)[0].decision == "cancelled"
        second, _, stall = await stalled(fake, server, session=first.session_id)
        late = collect(server.frames)
        fake.cut()
        await asyncio.sleep(1)
        stall.release()
        assert not of(await whole(second) + late, oc.ApprovalRequested)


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


@pytest.mark.parametrize(
    "missing",
    [
        ("",),
        ("message.updated", "message.part.updated"),
        ("session.status", "session.idle", "session.execution"),
    ],
    ids=["all", "messages", "status"],
)
@in_virtual_time
async def test_a_turn_is_whole_though_the_stream_leaves_events_out(major, missing):
    async with faked(major) as (fake, server):
        fake.withhold = missing
        run = server.run(fake.script(Step("One ", tools.write("a", "b")), "two"))
        assert (text(await whole(run)), (await run).status) == ("One two", "completed")


@in_virtual_time
async def test_an_idle_that_comes_too_soon_does_not_end_a_long_turn():
    async with faked(1) as (fake, server):
        run = server.run(fake.script(Step("word " * 100, delay=0.5)))
        await asyncio.sleep(1)
        fake.inject(sse({"type": "session.idle", "properties": {"sessionID": run.session_id}}))
        assert (text(await whole(run)), (await run).status) == ("word " * 100, "completed")


@pytest.mark.parametrize(
    ("frame", "kind"),
    [
        (lambda: b"x" * (FRAME_LIMIT + 9), "oversized"),
        (lambda: b"[" * 1_000_000, "too_deep"),
        (lambda: b"{", "malformed"),
    ],
    ids=["oversized", "too deep", "malformed"],
)
async def test_a_frame_that_cannot_be_read_is_named_and_the_turn_stays_whole(major, frame, kind):
    async with faked(major) as (fake, server):
        run, _, stall = await stalled(fake, server)
        fake.inject(b"data: %b\n\n" % frame())
        stall.release()
        events = await whole(run)
        assert (warnings(events), text(events)) == ([kind], "One two three")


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
async def test_a_repair_that_the_server_fails_is_tried_again(major):
    failures = iter(range(5))

    async def flaky(request):
        return (
            web.Response(status=500)
            if "message" in request.path and next(failures, None) is not None
            else None
        )

    async with faked(major) as (fake, server):
        run, _, stall = await stalled(fake, server)
        with fake.gap():
            fake.intercept = flaky
            stall.release()
            await asyncio.sleep(1)
        assert text(await whole(run)) == "One two three"


@in_virtual_time
async def test_a_repair_that_keeps_failing_says_so_and_the_turn_is_whole_once_it_works(major):
    async def broken(request):
        return web.Response(status=500) if "message" in request.path else None

    async with faked(major) as (fake, server):
        run, events, stall = await stalled(fake, server)
        with fake.gap():
            fake.intercept = broken
            stall.release()
            await asyncio.sleep(1)
        await until(lambda: "repair_failed" in warnings(events))
        fake.intercept = None
        assert (text(await whole(run)), (await run).status) == ("One two three", "completed")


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
async def test_a_gap_longer_than_any_page_is_read_to_its_start(major):
    recording = record(major, *(Step(f"{n} ", tools.write("a", "b")) for n in range(450)))
    async with faked(major) as (fake, server):
        events = collect(server.frames)
        await asyncio.sleep(1)
        await fake.replay(recording.frames, [range(len(recording.frames))])
        await asyncio.sleep(5)
        assert_invariants(events, recording.truth)


@in_virtual_time
async def test_only_sessions_that_were_active_are_read_again(major):
    async with faked(major) as (fake, server):
        collect(server.frames)
        for _ in range(5):
            await server.run("Hello")
            await asyncio.sleep(0.1)
            time.sleep(0.002)  # the server's clock is the real one
        run, _, _ = await stalled(fake, server)
        fake.requests.clear()
        fake.cut()
        await asyncio.sleep(1)
        assert {request.split("/")[-2] for request in fake.requests if "message" in request} == {
            run.session_id
        }


@pytest.mark.parametrize("one_tree", [False, True], ids=["server", "session"])
@in_virtual_time
async def test_joining_at_any_moment_gives_the_open_turn_whole_and_not_the_one_before(major, one_tree):
    turn = [Step("One ", tools.subagent("[[a]]"), tools.todos({"x": "pending"})), "two"]
    recording = Story([["Past"], turn], {"[[a]]": [Step("Child ", tools.shell("echo hi")), "done"]}).record(
        major
    )
    frames = recording.frames
    deltas = [n for n, frame in enumerate(frames) if frame["type"].endswith("delta")]
    for at in range(deltas[1], deltas[-1] + 1):
        async with faked(major) as (fake, server):
            fake.publish(*frames[:at])
            await asyncio.sleep(at % 2 / 10)  # or else the stream still has the past to deliver
            events = collect(server.session(recording.session_id).frames if one_tree else server.frames)
            await asyncio.sleep(0.1)
            fake.publish(*frames[at:])
            await asyncio.sleep(0.1)
            assert_invariants(events)
            assert text(events) == "One Child donetwo", at
            (result,) = of(events, oc.Result)
            assert (result.status, result.usage.output_tokens, len(result.todos)) == ("completed", 200, 1), at


@in_virtual_time
async def test_frames_that_wait_behind_a_read_still_arrive_when_the_server_is_closed(major):
    recording = record(major, "All of it")
    async with faked(major) as (fake, server):
        fake.intercept = lambda request: asyncio.sleep(60)
        events = collect(server.frames)
        fake.publish(*recording.frames)
        await asyncio.sleep(1)
        assert events == []
    assert_invariants(events, recording.truth)


@in_virtual_time
async def test_a_server_that_refuses_the_reads_holds_up_no_frame(major):
    async def refuse(request):
        return web.Response(status=400, text="ConfigInvalidError")

    async with faked(major) as (fake, server):
        fake.intercept = refuse
        events = collect(server.frames)
        fake.publish(*record(major, "All of it").frames)
        await asyncio.sleep(0.5)
        assert (events[0].kind, events[-1].output) == ("repair_failed", "All of it")
