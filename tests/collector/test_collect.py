"""The collector on the fake server. These run in virtual time, so the real timeouts apply."""

import asyncio
from random import Random
from time import time

import pytest
from aiohttp import web
from hypothesis import given, settings, strategies as st

import opencode_rx as oc
from opencode_rx import sinks, stores
from opencode_rx.testing import FakeServer, Stall, Step, Story, assert_invariants, recordings, tools
from tests.collector.support import collecting
from tests.guarantees.support import events_of, faked, in_virtual_time, record, warnings
from tests.guarantees.test_cuts import assert_same_but_for_lost_asks
from tests.recorded import of, text
from tests.stores.events import logged

HOUR = 3_600_000


def sessions(major, count, first=0):
    """Recordings of one turn each, an hour apart."""
    numbers = range(first, first + count)
    return [Story([[f"Turn {n}"]], seed=n, start=1_700_000_000_000 + n * HOUR).record(major) for n in numbers]


def publish(fake, recordings):
    fake.publish(*(frame for recording in recordings for frame in recording.frames))


def sessions_read(fake):
    return {request.split("/")[-2] for request in fake.requests if request.endswith("/message")}


async def assert_stored(store, recordings):
    for recording in recordings:
        assert_invariants(await logged(store, recording.session_id), recording.truth)


class Mortal:
    """A view of a store that can be cut off between any two calls, as a process is by SIGKILL."""

    def __init__(self, store):
        self._store, self.dead = store, False

    def __getattr__(self, name):
        if self.dead:
            raise oc.StoreError("The process is dead.")
        return getattr(self._store, name)


@in_virtual_time
async def through_restarts(recording, seed):
    """The log after two collectors were each killed and started at random, and one more has caught up."""
    random, running = Random(seed), {}

    async def flip(name):
        if name in running:
            view, task = running.pop(name)
            view.dead = True
            task.cancel()
            await asyncio.wait([task])
        else:
            view = Mortal(store)
            running[name] = view, asyncio.create_task(oc.collect(view, fake.url, on_news=len))

    async with FakeServer(recording.major) as fake, stores.Memory() as store:
        await oc.collect(store, fake.url, once=True)
        await flip("a")
        moments = random.sample(range(len(recording.frames)), min(10, len(recording.frames)))
        for at, frame in enumerate(recording.frames):
            if at in moments:
                await asyncio.sleep(random.choice((0, 0.001, 0.6)))
                await flip(random.choice("aab"))
                await asyncio.sleep(random.choice((0, 0.001, 0.1)))
            fake.publish(frame)
        for name in list(running):
            await flip(name)
        await oc.collect(store, fake.url, once=True)
        return await logged(store, recording.session_id)


@pytest.mark.slow
@settings(max_examples=40)
@given(recordings(drops=False), st.integers(0, 999))
def test_no_killing_and_doubling_of_collectors_changes_the_log(recording, seed):
    assert_same_but_for_lost_asks(through_restarts(recording, seed), recording.truth)


@in_virtual_time
async def test_a_restart_reads_what_it_missed_and_not_what_it_has(major):
    before, seen, missed = sessions(major, 3), sessions(major, 20, first=3), sessions(major, 2, first=23)
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, before)
        async with collecting(store, fake.url):
            publish(fake, seen)
            await asyncio.sleep(1)
        publish(fake, missed)
        fake.requests.clear()
        await oc.collect(store, fake.url, once=True)
        assert sessions_read(fake) == {each.session_id for each in [seen[-1], *missed]}
        await assert_stored(store, seen + missed)
        assert len(await store.streams()) == 22


@in_virtual_time
async def test_since_brings_in_the_past_and_a_second_import_only_what_is_new(major):
    past = sessions(major, 40)
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, past)
        await oc.collect(store, fake.url, once=True, since=past[30].story.start)
        assert set(await store.streams()) == {each.session_id for each in past[30:]}
        await oc.collect(store, fake.url, once=True, since=0)
        await assert_stored(store, past)
        fake.requests.clear()
        await oc.collect(store, fake.url, once=True, since=0)
        assert sessions_read(fake) == {past[-1].session_id}


@in_virtual_time
async def test_a_turn_that_since_falls_in_comes_whole_with_its_subagents(major):
    recording = record(
        major, Step("", tools.subagent("[[a]]")), "Done at last", children={"[[a]]": ["Early"]}
    )
    late = of(events_of(recording.frames), oc.StepStarted)[-1].time
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, [recording])
        await oc.collect(store, fake.url, once=True, since=late)
        await assert_stored(store, [recording])


@in_virtual_time
async def test_a_long_import_reports_its_progress(major):
    async def dawdle(_):
        await asyncio.sleep(0.3)

    news = []
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, sessions(major, 70))
        fake.intercept = dawdle
        await oc.collect(store, fake.url, once=True, since=0, on_news=news.append)
    assert any(line.startswith("Read 32 of 70 sessions") for line in news)


@in_virtual_time
async def test_once_leaves_a_running_turn_open_for_the_next_collector(major):
    async with faked(major) as (fake, server), stores.Memory() as store:
        stall = Stall()
        run = server.run(fake.script(Step("One ", tools.shell("echo hi")), Step(["two ", stall, "three"])))
        await stall.reached()
        await oc.collect(store, fake.url, once=True)
        assert not of(await logged(store, run.session_id), oc.Result)
        stall.release()
        await run
        await oc.collect(store, fake.url, once=True)
        stored = await logged(store, run.session_id)
        assert_invariants(stored)
        assert (text(stored), stored[-1].status) == ("One two three", "completed")


@in_virtual_time
async def test_an_outage_of_any_length_fails_no_turn_and_hides_no_ask(major):
    async with faked(major, approvals=True) as (fake, server), stores.Memory() as store:
        stall, allow = Stall(), asyncio.Event()
        async with collecting(store, fake.url, stream="s"):
            prompt = fake.script(Step(["One ", stall, "two "], tools.shell("echo hi")), "three")
            run = server.run(prompt, on_approval=lambda _: allow.wait())
            await stall.reached()
            await asyncio.sleep(1)
            with fake.gap():
                stall.release()
                assert (await run).error.kind == "server_gone"
                await asyncio.sleep(100)
            await asyncio.sleep(15)
            assert (await oc.Sessions(store).state(run.session_id)).status == "waiting"
            await server.attach(run.session_id, after=(await run).turn_id, on_approval=lambda _: True)
            await asyncio.sleep(1)
        stored = await logged(store, "s")
        assert_invariants(stored)
        assert (text(stored), [each.status for each in of(stored, oc.Result)]) == (
            "One two three",
            ["completed"],
        )
        assert warnings(stored) == ["server_gone", "gap"]


@in_virtual_time
async def test_an_outage_and_its_end_are_reported_each_time(major):
    async with FakeServer(major) as fake, stores.Memory() as store, collecting(store, fake.url) as news:
        for _ in range(2):
            await asyncio.sleep(1)
            news.clear()
            with fake.gap():
                await asyncio.sleep(100)
                assert len(news) == 1 and fake.url in news[0]
            await asyncio.sleep(15)
            assert "was cut" in news[-1]


@in_virtual_time
async def test_the_spend_of_a_run_that_gave_up_is_stored_when_the_server_is_back(major):
    async with faked(major) as (fake, server), stores.Memory() as store, collecting(store, fake.url):
        stall = Stall()
        run = server.run(fake.script(Step(["One ", stall, "two"])), title="Given")
        storing = asyncio.create_task(oc.drain(run.events, sinks.Log(store)))
        await stall.reached()
        await asyncio.sleep(1)
        with fake.gap():
            stall.release()
            await storing
        await asyncio.sleep(15)
        stored = await logged(store, run.session_id)
        assert_invariants(stored)
        assert text(stored) == "One two"
        state = await oc.Sessions(store).state(run.session_id)
        assert (state.status, state.usage.output_tokens) == ("completed", 50)


@pytest.mark.parametrize("in_child", [False, True], ids=["root", "child"])
@pytest.mark.parametrize("watching", [True, False], ids=["watching", "stopped"])
@in_virtual_time
async def test_a_turn_that_a_restart_of_the_server_cut_is_not_merged_with_the_next(major, watching, in_child):
    async with faked(major) as (fake, server), stores.Memory() as store:

        async def restart_and_prompt():
            await fake.kill()
            await fake.start()
            await run
            await server.run(fake.script("Again"), session=run.session_id)
            await asyncio.sleep(1)

        async with collecting(store, fake.url):
            prompt = fake.script(Step(["One ", stall := Stall(), "two"], delay=0.001))
            run = server.run(fake.script(Step("Go", tools.subagent(prompt))) if in_child else prompt)
            await stall.reached()
            await asyncio.sleep(1)
            if watching:
                await restart_and_prompt()
        if not watching:
            await restart_and_prompt()
            await oc.collect(store, fake.url, once=True)
        stored = await logged(store, run.session_id)
        assert_invariants(stored)
        assert [result.status for result in of(stored, oc.Result)] == ["failed", "completed"]


@in_virtual_time
async def test_a_store_that_fails_for_a_while_loses_nothing(major):
    turns = sessions(major, 3)
    async with FakeServer(major) as fake, stores.Memory() as store:
        view = Mortal(store)
        async with collecting(view, fake.url) as news:
            for turn, view.dead in zip(turns, [False, True, False], strict=True):
                publish(fake, [turn])
                await asyncio.sleep(10)
        await assert_stored(store, turns)
        assert sum("The process is dead" in line for line in news) == 1
        assert len(news) == 3


@in_virtual_time
async def test_in_a_fleet_a_server_that_is_away_or_refuses_is_reported_and_stops_no_other():
    one, two, three = record(1, "One", seed=1), record(2, "Two", seed=2), record(2, "Three", seed=3)
    async with FakeServer(1) as good, FakeServer(2) as away, FakeServer(2, password="other") as locked:
        await away.kill()
        async with stores.Memory() as store, collecting(store, away.url, locked.url, good.url) as news:
            await asyncio.sleep(30)
            publish(good, [one])
            await asyncio.sleep(1)
            await assert_stored(store, [one])
            assert [sum(fake.url in line for line in news) for fake in (good, away, locked)] == [1, 1, 1]
            await away.start()
            locked.password = None
            await asyncio.sleep(6)
            publish(away, [two])
            publish(locked, [three])
            await asyncio.sleep(1)
            await assert_stored(store, [two, three])


@in_virtual_time
async def test_once_reads_the_servers_that_answer_and_then_raises_for_the_one_that_did_not():
    turns = sessions(2, 2)
    async with FakeServer(2) as good, FakeServer(2, password="other") as locked, stores.Memory() as store:
        publish(good, turns)
        with pytest.raises(oc.AuthError):
            await oc.collect(store, locked.url, good.url, once=True, since=0)
        await assert_stored(store, turns)


@in_virtual_time
async def test_a_session_that_cannot_be_read_holds_up_no_other_and_is_read_once_it_can_be(major):
    turns = sessions(major, 3)

    async def refuse(request):
        return web.Response(status=500) if f"{turns[1].session_id}/message" in request.path else None

    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, turns)
        fake.intercept = refuse
        with pytest.raises(oc.ServerError, match="500"):
            await oc.collect(store, fake.url, once=True, since=0)
        await assert_stored(store, turns[::2])
        fake.intercept = None
        await oc.collect(store, fake.url, once=True)
        await assert_stored(store, turns)


@pytest.mark.parametrize("redact", [True, False])
@in_virtual_time
async def test_events_get_the_origin_and_lose_their_secrets(major, redact):
    password, key = "c0rrect-h0rse-b4ttery", "ghp_" + "a1B2" * 9
    async with FakeServer(major, password=password) as fake, stores.Memory() as store:
        async with collecting(store, fake.url, password=password, origin="ada", stream="s", redact=redact):
            publish(fake, [record(major, Step([f"{password} and {key[:9]}", f"{key[9:]}."]))])
            await asyncio.sleep(1)
        stored = await logged(store, "s")
    assert {event.origin for event in stored} == {"ada"}
    assert text(stored) == ("[redacted] and [redacted]." if redact else f"{password} and {key}.")


@in_virtual_time
async def test_with_no_bookmark_it_resumes_after_what_the_store_has_from_that_server(major):
    before, had, missed = sessions(major, 3)
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, [before, had, missed])
        await store.append(had.session_id, events_of(had.frames, origin=fake.url))
        await oc.collect(store, fake.url, once=True)
        assert set(await store.streams()) == {had.session_id, missed.session_id}
        await assert_stored(store, [had, missed])


@pytest.mark.parametrize(
    ("urls", "options", "says"),
    [
        ((), {"directory": "/project"}, "URL"),
        (("ftp://host",), {}, "looks like"),
        ((), {"origin": " "}, "empty"),
        ((), {"since": "yesterday"}, "A time is"),
    ],
)
async def test_a_bad_option_is_refused(urls, options, says):
    with pytest.raises(oc.OptionError, match=says):
        await oc.collect(None, *urls, **options)


@pytest.mark.parametrize("major", [1, 2])
async def test_what_was_pruned_is_not_stored_or_billed_again(major):
    old, new = sessions(major, 2)
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, [old])
        await oc.collect(store, fake.url, since=0, once=True)
        await store.prune(1_700_000_000_000 + HOUR // 2)
        publish(fake, [new])
        news = []
        for origin in (None, "one with no bookmark"):
            await oc.collect(store, fake.url, since=0, once=True, origin=origin, on_news=news.append)
        assert list(await store.streams()) == [new.session_id]
        assert {call.root_session_id for call in await store.usage()} == {new.session_id}
        await assert_stored(store, [new])
        assert sum("pruned" in line for line in news) == 1


@pytest.mark.parametrize("killed", [False, True], ids=["waiting", "killed"])
@in_virtual_time
async def test_a_server_that_is_away_at_the_first_start_owes_the_turns_since_that_start(major, killed):
    async with FakeServer(major, password="other") as fake, stores.Memory() as store:
        publish(fake, sessions(major, 1))
        async with collecting(store, fake.url):
            await asyncio.sleep(1)
            missed = Story([["Meanwhile"]], seed=7, start=int(time() * 1000) + 1).record(major)
            publish(fake, [missed])
            if not killed:
                fake.password = None
                await asyncio.sleep(10)
        if killed:
            await oc.collect(store, fake.url, password="other", once=True)
        assert set(await store.streams()) == {missed.session_id}
        await assert_stored(store, [missed])


@in_virtual_time
async def test_two_machines_with_one_origin_do_not_share_a_bookmark(major, monkeypatch):
    older, newer = sessions(major, 2)
    async with FakeServer(major) as fake, stores.Memory() as store:
        publish(fake, [older, newer])
        for host in ("laptop", "desktop"):
            monkeypatch.setattr("socket.gethostname", lambda host=host: host)
            fake.requests.clear()
            await oc.collect(store, fake.url, origin="ada", since=0, once=True)
            assert sessions_read(fake) == {older.session_id, newer.session_id}
