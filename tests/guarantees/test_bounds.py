"""Nothing grows for ever. `benchmarks/memory.py` shows the same at full size."""

import asyncio
import gc
import sys
from itertools import islice

import pytest
from reactivex import Subject

import opencode_rx as oc
from benchmarks.memory import copies
from opencode_rx import operators as op
from opencode_rx.client.live import subscription
from opencode_rx.protocol.tracker import sessions
from opencode_rx.testing import Step, Story, assert_invariants, tools
from opencode_rx.testing.fake.server import sse
from tests.guarantees.support import collect, events_of, faked, in_virtual_time, record, warnings
from tests.recorded import of, text


def growth(chunks, half):
    """The objects that a pipeline gains over the second `half` of the chunks."""
    source, sizes, chunks = Subject(), [], iter(chunks)
    with source.pipe(oc.parse(), op.standard()).subscribe():
        for _ in range(2):
            for chunk in islice(chunks, half):
                source.on_next(chunk)
            gc.collect()
            sizes.append(sys.getallocatedblocks())
    return sizes[1] - sizes[0]


@pytest.mark.slow
def test_sessions_that_have_ended_are_forgotten(major):
    story = Story([[Step("", tools.todos({"Work": "pending"})), "Done"]])
    assert growth(copies(major, story, 2 * 9225), 9225) < 9225


@pytest.mark.slow
def test_one_session_of_endless_turns_does_not_grow(major):
    story = Story([["Done"]])
    id = story.record(major).session_id.encode()
    turns = (
        stream.replace(b"ses_%08x%b" % (n, id[12:]), id)
        for n, stream in enumerate(copies(major, story, 34_000))
    )
    assert growth(turns, 17_000) < 2000


def v1(type, **properties):
    return sse({"type": type, "properties": {"sessionID": "ses", **properties}})


@pytest.mark.parametrize(
    "orphan",
    [
        lambda n: v1("message.part.delta", partID="never announced", delta=f"piece {n}"),
        lambda n: v1("message.part.delta", partID=f"prt{n}", delta="piece"),
        lambda n: v1("message.part.updated", part={"id": f"prt{n}", "messageID": f"msg{n}", "type": "text"}),
        pytest.param(
            lambda n: v1("session.created", info={"id": f"ses{n}", "parentID": "ses"}), marks=pytest.mark.slow
        ),
    ],
    ids=["deltas of one part", "deltas of many", "parts with no message", "children with no call"],
)
def test_what_waits_for_something_that_never_comes_has_a_bound(orphan):
    assert growth(map(orphan, range(2 * 12_300)), 12_300) < 12_300


def test_the_oldest_of_too_many_open_turns_fails_by_name(major, monkeypatch):
    monkeypatch.setattr(sessions, "OPEN_LIMIT", 10)
    monkeypatch.setattr(sessions, "AT_REST_LIMIT", 8)
    unfinished = (
        stream[: stream.index(b".delta")].rpartition(b"data: ")[0]
        for stream in copies(major, Story([["Hi"]]), 50)
    )
    kinds = [result.error.kind for result in of(events_of(unfinished), oc.Result)]
    assert len(kinds) == 50
    assert set(kinds[:35]) == {"too_many_turns"}


@in_virtual_time
async def test_frames_that_overflow_the_queue_behind_a_slow_repair_are_read_again(major, monkeypatch):
    monkeypatch.setattr(subscription, "HOLD_LIMIT", 20)
    recording = record(major, Step("word " * 100, tools.write("a", "b")), "word " * 100)
    async with faked(major) as (fake, server):
        events = collect(server.frames)
        await asyncio.sleep(1)
        fake.intercept = lambda request: asyncio.sleep(0 if "event" in request.path else 0.5)
        await fake.replay(recording.frames, [range(10, 12)])
        await asyncio.sleep(30)
        assert_invariants(events, recording.truth)
        assert warnings(events)


@pytest.mark.parametrize("depth", [300, 100_000])
def test_a_tool_input_nested_too_deeply_is_refused_by_name_and_the_turn_goes_on(major, depth):
    stream = record(major, Step("", tools.call("any", deep="HERE")), "Done").stream
    events = events_of([stream.replace(b'"HERE"', b"[" * depth + b"]" * depth)])
    assert_invariants(events)
    assert ("too_deep" in warnings(events), text(events)) == (True, "Done")


@pytest.mark.parametrize(
    "parents",
    [{0: 1, 1: 2, 2: 0}, pytest.param({n + 1: n for n in range(2000)}, marks=pytest.mark.slow)],
    ids=["ring", "chain"],
)
def test_an_absurd_family_ends_every_turn(parents):
    def begin(child, parent):
        message = {"id": f"msg{child}", "role": "assistant"}
        created = v1("session.created", info={"id": f"ses{child}", "parentID": f"ses{parent}"})
        return created + v1("message.updated", sessionID=f"ses{child}", info=message)

    events = events_of([begin(child, parent) for child, parent in parents.items()])
    assert len(of(events, oc.ErrorEvent)) == len(parents)
