"""`iterate`: the bridge to `async for`, and its backpressure."""

import asyncio
import io

import pytest
import reactivex as rx
from reactivex import operators as rxop
from reactivex.disposable import Disposable

import opencode_rx as oc
from opencode_rx.rx.bridge import Buffer
from tests import recorded
from tests.programs import until


async def test_it_gives_the_items_and_then_the_error():
    seen = []
    with pytest.raises(KeyError):
        async for item in oc.iterate(rx.concat(rx.of(1, 2), rx.throw(KeyError()))):
            seen.append(item)
    assert seen == [1, 2]


async def test_leaving_the_loop_disposes():
    disposed = asyncio.Event()
    async for _ in oc.iterate(rx.create(lambda observer, _: observer.on_next(1) or Disposable(disposed.set))):
        break
    assert await asyncio.wait_for(disposed.wait(), 10)


async def busy_amid(items):
    """A consumer that is busy with the first item while a live source gives all the others."""
    source = rx.Subject()
    async for item in oc.iterate(rx.concat(rx.of(items[0]), source), limit=10):
        yield item
        if item is items[0]:
            await until(lambda: source.observers)
            for later in items[1:]:
                source.on_next(later)
                await asyncio.sleep(0)
            source.on_completed()


async def test_a_backlog_of_deltas_merges_and_loses_no_text():
    deltas = [oc.TextDelta(oc.Scope(), None, "x", "part", offset) for offset in range(1000)]
    seen = [delta async for delta in busy_amid(deltas)]
    assert (recorded.text(seen), len(seen) <= 12) == ("x" * 1000, True)


async def test_a_consumer_that_falls_behind_a_live_source_fails_and_is_told_why():
    with pytest.raises(oc.SlowConsumerError, match="behind a live source"):
        async for _ in busy_amid(range(1000)):
            pass


async def test_a_file_waits_for_its_consumer(monkeypatch):
    read, waiting, room = [], asyncio.Event(), Buffer.room

    async def noted(buffer):
        if len(buffer._items) > buffer.roomy:
            waiting.set()
        await room(buffer)

    monkeypatch.setattr(Buffer, "room", noted)
    file = io.BytesIO(recorded.stream("2.2.5/tools") * 300)
    frames = oc.iterate(oc.from_file(file).pipe(rxop.do_action(read.append)))
    await anext(frames)
    await waiting.wait()
    assert len(read) < 8000
    assert len([frame async for frame in frames]) + 1 == 300 * len(recorded.frames("2.2.5/tools")) > 8000


async def test_a_burst_does_not_fail_a_consumer_that_had_no_chance_to_take_it():
    assert [item async for item in oc.iterate(rx.from_iterable(range(1000)), limit=10)] == list(range(1000))


async def test_a_file_keeps_within_a_limit_that_is_smaller_than_one_read():
    seen = []
    async for frame in oc.iterate(oc.from_file(io.BytesIO(recorded.stream("2.2.5/tools") * 50)), limit=8):
        seen.append(frame)
        await asyncio.sleep(0)
    assert len(seen) == 50 * len(recorded.frames("2.2.5/tools"))


@pytest.mark.parametrize(("kind", "most"), [(oc.TextDelta, 2048 + 16_384), (oc.StepStarted, 2048)])
async def test_a_backlog_has_more_room_for_deltas_than_for_other_events(kind, most):
    buffer, event = Buffer(200_000), kind(oc.Scope(), 1, "a", "b", 0)
    for _ in range(2):
        for _ in range(most):
            buffer.put(event)
        await buffer.room()
        buffer.put(event)
        waiting = asyncio.create_task(buffer.room())
        await asyncio.sleep(0)
        assert not waiting.done()
        assert len(await buffer.take()) == most + 1
        await waiting
