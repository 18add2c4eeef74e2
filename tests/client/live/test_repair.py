"""What a gap hid is read again, once. These run in virtual time, so the real timeouts apply."""

import asyncio
import time

import pytest
from aiohttp import web

import opencode_rx as oc
from opencode_rx.protocol.sse import FRAME_LIMIT
from opencode_rx.testing import Stall, Step, Story, assert_invariants, tools
from opencode_rx.testing.fake.server import sse
from tests.guarantees.support import (
    collect,
    faked,
    follow,
    in_virtual_time,
    record,
    stalled,
    until,
    warnings,
    whole,
)
from tests.recorded import of, text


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


@pytest.mark.slow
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


@in_virtual_time
async def test_a_message_list_that_is_refused_fails_no_turn(major):
    async def refuse(request):
        return web.Response(status=400, text="Bad page") if request.path.endswith("/message") else None

    async with faked(major) as (fake, server):
        run, events, stall = await stalled(fake, server)
        fake.intercept = refuse
        fake.cut()
        await asyncio.sleep(60)
        stall.release()
        assert (text(await whole(run)), (await run).status) == ("One two three", "completed")
        assert "repair_failed" in warnings(events)
