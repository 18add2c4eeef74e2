"""Several readers of one session write to one stream, which ends up with each fact once."""

import asyncio
from random import Random

import pytest
import reactivex as rx
from attrs import evolve
from hypothesis import given, settings, strategies as st

import opencode_rx as oc
from opencode_rx import operators as op, sinks, stores
from opencode_rx.testing import Step, Story, assert_invariants, recordings, tools
from tests.guarantees import support
from tests.guarantees.support import record
from tests.recorded import ROOT as RECORDINGS, of, text
from tests.sources.support import drop_1x, events_of as played, restore
from tests.stores.events import ROOT, deltas, logged

ASKS = Step("One two three ", tools.shell("echo hi"), tools.question("Go on?", "Yes", "No"))


def lasting(events):
    """Those that a log keeps."""
    return [event for event in events if not isinstance(event, oc.ToolOutput)]


def events_of(frames):
    return lasting(support.events_of(frames))


async def written(store, *readers):
    """The stream after each reader has written its events through a `Log` of its own."""
    for events in readers:
        await oc.drain(rx.from_iterable(events), sinks.Log(store, "s", merge=False))
    return await logged(store, "s")


def unasked(events):
    """As a reader has them who came after the asks were settled."""
    return [event for event in events if not isinstance(event, oc.Ask | oc.Settled)]


@settings(max_examples=30)
@given(recordings(), st.integers(0, 99))
def test_readers_that_race_and_die_anywhere_leave_what_one_would_have_written(recording, seed):
    events, random = events_of(recording.frames), Random(seed)

    async def write(store, stop):
        log, at = sinks.Log(store, "s", merge=random.random() < 0.5), 0
        while at < stop:
            batch = events[at : min(stop, at + random.choice((1, 2, 5, 40)))]
            await log.write(batch)
            at += len(batch)
            await asyncio.sleep(0)

    async def race():
        async with stores.Memory() as store:
            stops = [random.randrange(len(events)), len(events), random.randrange(len(events)), len(events)]
            await asyncio.gather(*(write(store, stop) for stop in stops))
            return await logged(store, "s")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        stored = runner.run(race())
    assert_invariants(stored, recording.truth)
    deltas = oc.TextDelta | oc.Thinking
    assert [e for e in stored if not isinstance(e, deltas)] == [
        e for e in events if not isinstance(e, deltas)
    ]


@pytest.mark.parametrize("name", ["1.19.5/parallel-subagents", "2.2.5/background-subagent", "1.3.2/todos"])
async def test_a_real_recording_played_three_times_at_once_is_stored_once(store, name):
    events = oc.from_file(RECORDINGS / name / "stream.sse").pipe(op.standard())
    seen = []
    await oc.drain(events, seen.append)
    await asyncio.gather(*(oc.drain(events, sinks.Log(store, "s", merge=False)) for _ in range(3)))
    assert await logged(store, "s") == lasting(seen)


async def test_text_that_readers_cut_differently_joins_up(store):
    whole = oc.TextDelta(ROOT, 1, "abcdé世", "part", 0)
    stored = await written(store, deltas("abc"), [whole], deltas("abcdé世"))
    assert [(delta.offset, delta.text) for delta in stored] == [(0, "a"), (1, "b"), (2, "c"), (3, "dé世")]


async def test_an_ask_that_was_open_when_its_reader_died_is_settled_with_its_call(store, major):
    events = events_of(record(major, ASKS).frames)
    first_reply = events.index(of(events, oc.Settled)[0])
    stored = await written(store, events[:first_reply], unasked(events), events)
    assert_invariants(stored)
    assert sorted(settled.decision for settled in of(stored, oc.Settled)) == ["answered", "approved"]


async def test_a_slow_reader_adds_no_ask_to_a_call_that_is_over(store, major):
    events = events_of(record(major, ASKS).frames)
    assert await written(store, unasked(events), events) == unasked(events)


async def test_a_recording_that_stopped_short_is_put_right_by_the_whole_one(major):
    step = Step("One two ", tools.shell("echo hi"), tools.subagent("[[a]]"))
    recording = record(major, step, "three four", children={"[[a]]": ["In the child"]})
    whole = events_of(recording.frames)
    for stop in range(4, len(recording.frames), 3):
        async with stores.Memory() as store:
            short = events_of(recording.frames[:stop])
            stored = await written(store, short, short, whole, short)
            assert_invariants(stored, recording.truth)
            assert sum(call.usage.tokens for call in await store.usage()) == whole[-1].usage.tokens
            assert (await store.session(recording.session_id)).status == "completed"


async def test_an_old_turn_can_be_brought_in_while_a_newer_one_is_open(store, major):
    recording = Story([["Old "], ["Older than the last "], ["New words here"]]).record(major)
    events = events_of(recording.frames)
    last = events.index(of(events, oc.TurnStarted)[-1])
    stored = await written(store, events[last:-3], events[:last], events)
    assert text(stored).startswith("New")
    assert_invariants(stored, recording.truth)


async def test_a_todo_list_or_a_title_that_comes_back_is_stored_again_but_not_by_a_second_reader(store):
    plans = [
        oc.TodoListUpdated(ROOT, 2, (oc.Todo(todo, "pending"),), f"c{n}") for n, todo in enumerate("aba")
    ]
    names = [oc.Title(ROOT, time, name) for time, name in enumerate("aba", 2)]
    events = [oc.TurnStarted(ROOT, 1, turn_id="t"), *plans, *names]
    assert await written(store, events, events) == events


async def test_custom_events_are_stored_once_if_a_time_or_a_turn_tells_them_apart(store):
    timed = oc.Custom(ROOT, 5, "note", {"n": 1})
    untimed = evolve(timed, time=None)
    stored = await written(store, [timed, timed, untimed], [timed, timed, untimed])
    assert stored == [timed, timed, untimed, untimed]


async def test_two_readers_that_are_merged_into_one_log_double_no_text(store):
    twice = [delta for delta in deltas("abc") for _ in range(2)]
    await sinks.Log(store, "s").write(twice)
    assert text(await logged(store, "s")) == "abc"


@pytest.mark.parametrize("batch", [1, 2, 4])
async def test_text_that_an_operator_made_longer_is_stored_whole(store, batch):
    first, *rest = deltas("abcd")
    rewritten, log = [evolve(first, text="[hidden]"), *rest], sinks.Log(store, "s")
    for at in range(0, 4, batch):
        await log.write(rewritten[at : at + batch])
    assert text(await logged(store, "s")) == "[hidden]bcd"


async def test_a_programs_own_title_is_stored_each_time_and_so_is_a_skill_that_a_client_loads(store):
    events = [oc.Title(ROOT, time, "Slow tool") for time in (1, 2, 3)]
    events += [oc.SkillInvoked(ROOT, time, "review") for time in (4, 5)]
    assert await written(store, events, events) == events


async def test_a_title_that_was_given_while_nobody_watched_replaces_the_last_one(store):
    start = oc.TurnStarted(ROOT, 1, turn_id="t")
    await written(store, [start, oc.Title(ROOT, 5, "Seen live")], [oc.Title(ROOT, 1, "From storage"), start])
    assert (await store.session("root")).title == "From storage"


@pytest.mark.parametrize(("as_of", "title"), [(4, "b"), (5, "a"), (6, "a")])
async def test_a_title_from_storage_comes_back_unless_it_was_read_before_the_last(store, as_of, title):
    live = [oc.TurnStarted(ROOT, 1, turn_id="t"), oc.Title(ROOT, 2, "a"), oc.Title(ROOT, 5, "b")]
    stored = await written(store, live, *[[oc.Title(ROOT, 1, "a", as_of)]] * 2)
    assert (await store.session("root")).title == title
    assert len(stored) == len(live) + (title == "a")


async def test_a_session_of_1x_and_2xs_copy_of_it_are_stored_as_one(tmp_path):
    path = restore("both", tmp_path)
    originals = lasting(played(oc.from_history(path)))
    drop_1x(path)
    copies = lasting(played(oc.from_history(path)))
    assert await written(stores.Memory(), originals, copies) == originals

    first, both = await written(stores.Memory(), copies), await written(stores.Memory(), copies, originals)
    (added,) = both[len(first) :]
    assert (added.purpose, added.usage.cost_usd) == ("compaction", 0.0075)  # which the copy lacks


async def test_a_compaction_that_a_turn_lacks_is_stored_even_after_its_end():
    start, end = oc.TurnStarted(ROOT, 1, turn_id="turn"), oc.Result(ROOT, 5, "completed", turn_id="turn")
    first, again, other = (oc.Compaction(ROOT, 2, id, summary) for id, summary in ("1a", "2a", "3b"))
    readers = [start, first, again, end], [start, first, again, other, end]
    assert await written(stores.Memory(), *readers) == [start, first, again, end, other]
