import asyncio

import pytest
import reactivex as rx

import opencode_rx as oc
from opencode_rx import operators as op, sinks, stores
from opencode_rx.testing import Step, tools
from tests.stores.events import CHILD, ROOT, collect, deltas, logged, titles


async def test_a_follower_sees_a_real_turn_as_its_reader_did(opencode, store):
    run = opencode.server.run(opencode.model.script(Step("Looking.", tools.shell("echo hi")), "Done."))
    following = asyncio.create_task(collect(oc.iterate(store.observe("team").pipe(op.until_result()))))
    seen = []
    await oc.drain(run.events, seen.append, sinks.Log(store, "team", merge=False))
    assert await following == [event for event in seen if not isinstance(event, oc.ToolOutput)]
    state = await oc.Sessions(store).state(run.session_id)
    assert (state.status, state.usage.tokens) == ("completed", (await run).usage.tokens)


async def test_by_default_each_root_session_has_a_stream_and_deltas_merge(store):
    warning = oc.WarningEvent(oc.Scope(), None, "malformed", "?")
    await oc.drain(
        rx.of(*deltas("ab"), *titles(1), warning, *deltas("cd", CHILD)), sinks.Log(store, end=True)
    )
    assert [(event.scope, event.text) for event in await logged(store, "root")] == [
        (ROOT, "ab"),
        (CHILD, "cd"),
    ]
    assert await store.streams() == {
        "root": oc.Head(1, 2, "ended"),
        "ses_1": oc.Head(1, 1, "ended"),
        "warnings": oc.Head(1, 1, "ended"),
    }


async def test_retention_applies_to_every_append(store):
    await oc.drain(rx.of(*titles(*range(2500))), sinks.Log(store, "s", keep=2))
    assert await store.head("s") == oc.Head(2499, 2500, "open")


async def test_a_log_that_failed_is_not_marked_as_ended(sqlite_url):
    async with stores.open(sqlite_url) as store:
        with pytest.raises(oc.SinkError):
            await oc.drain(rx.of(oc.Ui(ROOT, 1, "id", "c", {"x": object()})), sinks.Log(store, "s", end=True))
        assert not (await store.head("s")).ended


async def test_the_redis_sink_needs_only_a_url(redis_url):
    await oc.drain(rx.of(*titles(1, 2)), sinks.Redis(redis_url, "s", end=True))
    async with stores.open(redis_url) as store:
        assert [entry.event for entry in await collect(store.follow("s"))] == titles(1, 2)


async def test_a_log_whose_source_failed_is_not_marked_as_ended(store):
    source = rx.concat(rx.of(*titles(1, 2)), rx.throw(oc.ServerError("Gone")))
    with pytest.raises(oc.ServerError):
        await oc.drain(source, sinks.Log(store, "s", end=True))
    assert await store.head("s") == oc.Head(1, 2, "open")


async def test_cancelling_ends_only_the_streams_that_have_no_turn_open():
    async with stores.Memory() as store:
        source = rx.concat(rx.of(oc.TurnStarted(ROOT, 1, turn_id="t"), *titles(1)), rx.never())
        draining = asyncio.create_task(oc.drain(source, sinks.Log(store, end=True)))
        await anext(store.follow("root"))
        draining.cancel()
        await asyncio.wait([draining])
        assert {name: head.state for name, head in (await store.streams()).items()} == {
            "root": "open",
            "ses_1": "ended",
        }


async def test_a_shells_output_so_far_is_not_kept(store):
    await sinks.Log(store).write([oc.ToolOutput(ROOT, 1, "call", "shell", "so far"), *deltas("a")])
    assert await logged(store, "root") == deltas("a")
