import asyncio
import signal
import sys

import pytest
import reactivex as rx

import opencode_rx as oc
from opencode_rx import sinks, stores
from tests import recorded
from tests.programs import ended, started, until
from tests.stores.events import deltas, logged, titles


class Kept:
    """A sink that writes only while its gate is open."""

    def __init__(self, *, held=False):
        self.events, self.closes, self.gate = [], 0, asyncio.Event()
        if not held:
            self.gate.set()

    async def write(self, events):
        await self.gate.wait()
        self.events += events

    async def close(self):
        self.closes += 1


def fails(event):
    raise ValueError("no room")


async def live(*sinks, **options):
    source = rx.Subject()
    task = asyncio.create_task(oc.drain(source, *sinks, **options))
    await asyncio.sleep(0)
    return source, task


async def emit(source, events):
    for event in events:
        source.on_next(event)
        await asyncio.sleep(0)


async def test_one_subscription_feeds_sinks_and_functions():
    subscriptions, sink, plain, awaited = [], Kept(), [], []

    async def slowly(event):
        await asyncio.sleep(0)
        awaited.append(event)

    source = rx.defer(lambda _: subscriptions.append(1) or rx.of(*titles(1, 2, 3)))
    await oc.drain(source, sink, plain.append, slowly)
    assert sink.events == plain == awaited == titles(1, 2, 3)
    assert (len(subscriptions), sink.closes) == (1, 1)


async def test_a_sink_that_fails_is_logged_at_once_stops_no_other_and_is_raised_at_the_end(caplog):
    source, task = await live(fails, sink := Kept())
    await emit(source, titles(1, 2, 3))
    assert "fails failed: no room" in caplog.text
    source.on_completed()
    with pytest.raises(oc.SinkError, match="no room") as raised:
        await task
    assert [(culprit, type(error)) for culprit, error in raised.value.failures] == [(fails, ValueError)]
    assert sink.events == titles(1, 2, 3)


async def test_with_no_sink_left_it_unsubscribes():
    source, task = await live(fails)
    await emit(source, titles(1))
    with pytest.raises(oc.SinkError):
        await task
    assert not source.observers


async def test_a_failure_to_close_is_reported():
    sink = Kept()
    sink.close = lambda: fails(None)
    with pytest.raises(oc.SinkError, match="Kept failed: no room"):
        await oc.drain(rx.empty(), sink)


async def test_an_error_of_the_source_is_raised_after_the_sinks_have_what_came_before():
    sink = Kept()
    with pytest.raises(KeyError):
        await oc.drain(rx.concat(rx.of(*titles(1)), rx.throw(KeyError())), sink)
    assert (sink.events, sink.closes) == (titles(1), 1)


async def test_a_slow_sink_of_a_live_source_gets_merged_deltas():
    source, task = await live(slow := Kept(held=True), limit=10)
    await emit(source, deltas("abc" * 100))
    source.on_completed()
    slow.gate.set()
    await task
    assert "".join(delta.text for delta in slow.events) == "abc" * 100


async def test_a_stuck_sink_of_a_live_source_fails_alone_and_at_once(caplog):
    source, task = await live(stuck := Kept(held=True), fast := Kept(), limit=10)
    await emit(source, titles(*range(100)))
    assert ("events behind" in caplog.text, stuck.closes) == (True, 1)
    source.on_completed()
    with pytest.raises(oc.SinkError) as raised:
        await task
    assert isinstance(raised.value.__cause__, oc.SlowConsumerError)
    assert fast.events == titles(*range(100))


async def test_a_log_that_fell_too_far_behind_is_not_marked_as_ended(caplog):
    overflowed = asyncio.Event()

    class Slow(stores.Memory):
        async def append(self, stream, events, **options):
            if events:
                await overflowed.wait()
            return await super().append(stream, events, **options)

    source, task = await live(sinks.Log(store := Slow(), "s", end=True), limit=10)
    for event in titles(*range(100)):
        source.on_next(event)
        if event.title == "0":
            await asyncio.sleep(0)
    await until(lambda: "events behind" in caplog.text)
    overflowed.set()
    with pytest.raises(oc.SinkError, match="events behind"):
        await task
    assert not (await store.head("s")).ended


async def test_a_log_waits_for_a_slow_sink():
    store, slow = stores.Memory(), Kept(held=True)
    await store.append("s", titles(*range(20_000)), end=True)
    task = asyncio.create_task(oc.drain(store.observe("s"), slow, limit=100))
    for _ in range(200):
        await asyncio.sleep(0)
    slow.gate.set()
    await task
    assert slow.events == titles(*range(20_000))


async def test_cancelling_flushes():
    source, task = await live(sink := Kept(held=True))
    await emit(source, titles(1, 2, 3))
    task.cancel()
    asyncio.get_running_loop().call_later(0.01, sink.gate.set)
    await asyncio.wait([task])
    assert (task.cancelled(), sink.events, sink.closes, source.observers) == (True, titles(1, 2, 3), 1, [])


async def test_a_sink_that_outstays_its_grace_is_stopped_closed_and_reported(caplog):
    source, task = await live(stuck := Kept(held=True), grace=0.01)
    await emit(source, titles(1))
    task.cancel()
    await asyncio.wait([task])
    assert stuck.closes == 1
    assert "before it had written everything" in caplog.text


@pytest.mark.parametrize("wrong", [(), ("out.jsonl",), (sinks.JsonLines,)])
async def test_what_is_no_sink_is_refused(wrong):
    with pytest.raises(oc.OptionError):
        await oc.drain(rx.empty(), *wrong)


async def test_what_is_no_observable_is_refused():
    with pytest.raises(oc.OptionError, match=r"store\.observe"):
        await oc.drain(stores.Memory().follow("s"), print)


async def test_frames_reach_a_function_but_a_sink_says_how_to_get_events():
    seen = []
    with pytest.raises(oc.SinkError, match=r"op\.standard"):
        await oc.drain(rx.from_iterable(frames := recorded.frames("2.2.5/text")), Kept(), seen.append)
    assert seen == list(frames)


BEHIND = """
import asyncio, sys
import reactivex as rx
import opencode_rx as oc

class Slow(oc.sinks.Log):
    async def write(self, events):
        await asyncio.sleep(0.3)
        await super().write(events)

async def main(url, how):
    source = rx.Subject()
    task = asyncio.create_task(oc.drain(source, Slow(oc.stores.open(url))))
    for n in range(100):
        await asyncio.sleep(0)
        source.on_next(oc.Title(oc.Scope("ses_1", "ses_1"), 1, str(n)))
    print(flush=True)
    if how == "exit":
        sys.exit(3)
    if how != "return":
        await task

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)
@pytest.mark.parametrize(("how", "status"), [("return", 0), ("exit", 3), ("SIGINT", -2), ("SIGTERM", -15)])
async def test_the_end_of_the_process_flushes_and_keeps_its_exit_status(store_url, store, how, status):
    async with started(sys.executable, "-c", BEHIND, store_url, how) as process:
        await process.stdout.readline()
        if how.startswith("SIG"):
            process.send_signal(signal.Signals[how])
        assert (await ended(process)).status == status
    assert await logged(store, "ses_1") == titles(*range(100))


async def test_the_applications_own_sigterm_handler_is_left_alone():
    before = signal.signal(signal.SIGTERM, mine := lambda *_: None)
    try:
        seen = []
        await oc.drain(rx.of(*titles(1)), lambda _: seen.append(signal.getsignal(signal.SIGTERM)))
        assert seen == [mine] == [signal.getsignal(signal.SIGTERM)]
    finally:
        signal.signal(signal.SIGTERM, before)
