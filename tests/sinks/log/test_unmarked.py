"""A stream that release 0.1 wrote has no marks, no turn ids and no prompts. It is not doubled either."""

import pytest
from attrs import evolve

import opencode_rx as oc
from opencode_rx import sinks, stores
from opencode_rx.testing import Step, Story, assert_invariants, tools
from tests.recorded import of
from tests.sinks.log.test_reconcile import events_of, written

TURNS = [
    [Step("One ", tools.shell("echo hi")), "two "],
    ["Missed "],
    [Step("Three ", tools.subagent("[[a]]")), "four"],
]
STORY = Story(TURNS, {"[[a]]": ["Child "]})


def as_released(events):
    def old(event):
        if isinstance(event, oc.TurnStarted | oc.Result):
            return evolve(event, turn_id=None)
        if isinstance(event, oc.UsageEvent) and event.purpose == "title":
            return evolve(event, call_id="msg_last:title")
        return event

    return [old(event) for event in events if not isinstance(event, oc.UserMessage)]


async def test_its_turns_are_recognised_and_one_that_it_missed_is_added(store, major):
    recording = STORY.record(major)
    events = events_of(recording.frames)
    _, second, third = map(events.index, of(events, oc.TurnStarted))
    await store.append("s", as_released(events[:second] + events[third:]))
    stored = await written(store, events, events)
    assert stored == as_released(events[:second] + events[third:]) + events[second:third]


@pytest.mark.parametrize("short_by", range(1, 9))
async def test_a_turn_that_it_left_open_is_finished(major, short_by):
    events = events_of(STORY.record(major).frames)
    async with stores.Memory() as store:
        await store.append("s", as_released(events[:-short_by]))
        stored = await written(store, events, events)
    assert stored == as_released(events[:-short_by]) + events[-short_by:]
    assert_invariants(stored)


async def test_it_is_read_only_once(major, monkeypatch):
    events = events_of(STORY.record(major).frames)
    async with stores.Memory() as store:
        await store.append("s", as_released(events))
        await written(store, events)
        before = await store.head("s")
        with monkeypatch.context() as patch:
            patch.setattr(store, "pages", None)
            await sinks.Log(store, "s").write(events)
        assert await store.head("s") == before


async def test_a_copy_of_what_it_holds_adds_nothing(major):
    events = events_of(STORY.record(major).frames)
    title = oc.UsageEvent(events[-1].scope, events[-1].time, "id", "title", None, oc.Usage(1, 1))
    old = as_released([*events, title])
    async with stores.Memory() as store:
        await store.append("s", old)
        assert await written(store, old) == old
