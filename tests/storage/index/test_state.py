"""How a session stands when events come twice, late, or from a reader that lost sight of the turn."""

import pytest

import opencode_rx as oc
from opencode_rx import stores
from tests.stores.events import CHILD, ROOT


def start(time, turn="1", directory="/p"):
    return oc.TurnStarted(ROOT, time, directory, turn)


def end(time, turn="1", status="completed", **fields):
    return oc.Result(ROOT, time, status, turn_id=turn, **fields)


def lost(time):
    return end(time, status="failed", error=oc.Failure("server_gone", "It cannot be reached."))


def step(time):
    return oc.StepStarted(ROOT, time, "message", None, None)


def ask(time):
    return oc.ApprovalRequested(CHILD, time, "ask", "shell", ())


def settled(time):
    return oc.ApprovalSettled(CHILD, time, "ask", "approved")


async def after(*events):
    async with stores.Memory() as store:
        for event in events:
            await store.append("s", [event])
        return await store.session("root")


CASES = {
    "a reader joins in the middle": ([step(1)], "running"),
    "a turn starts as the last one ends": ([start(1), end(2), start(2, "2")], "running"),
    "an instant turn comes again": ([start(1), end(1), start(1), step(1)], "completed"),
    "an old turn comes late": ([start(5, "2"), start(1), step(2), end(3)], "running"),
    "an old result comes late": ([start(5, "2"), end(6, "2", "aborted"), end(3)], "aborted"),
    "a result's clock is behind": ([start(5), end(4)], "completed"),
    "events have no time": ([start(None), end(None), start(None, "2")], "running"),
    "a settled ask comes again": ([start(1), ask(2), settled(3), ask(2)], "running"),
    "an ask comes again after the result": ([start(1), ask(2), end(2), ask(2)], "completed"),
    "a background subagent asks": ([start(1), ask(2), end(3, background=("task",))], "waiting"),
    "the truth follows a guess": ([start(1), lost(9), end(5)], "completed"),
    "a guess follows the truth": ([start(1), end(5), lost(9)], "completed"),
    "a turn that was lost goes on": ([start(1), lost(2), step(3)], "running"),
    "a turn that was lost still asks": ([start(1), ask(2), lost(3), ask(2)], "waiting"),
}


@pytest.mark.parametrize("case", CASES)
async def test_the_status(case):
    events, status = CASES[case]
    assert (await after(*events)).status == status


async def test_the_newest_title_and_project_hold_and_the_times_span_everything():
    row = await after(start(5, "2", "/new"), oc.Title(ROOT, 6, "New"), start(1), oc.Title(ROOT, 2, "Old"))
    assert (row.title, row.project, row.started, row.last) == ("New", "/new", 1, 6)


async def test_the_first_prompt_stands_in_for_a_title():
    prompts = [
        oc.UserMessage(ROOT, 1, "a", "Made up", synthetic=True),
        oc.UserMessage(ROOT, 3, "b", "Later"),
        oc.UserMessage(ROOT, 2, "c", "\n Fix it \r\nplease"),
    ]
    assert (await after(*prompts)).title == "Fix it"
    assert (await after(oc.Title(ROOT, 1, "Title"), *prompts)).title == "Title"


async def test_a_stream_that_was_forgotten_and_begun_anew_is_indexed(store):
    await oc.Sessions(store).apply([start(1)])
    await store.append("s", [step(2), end(3)])
    await store.delete_stream("s")
    await store.prune(0)
    assert await store.append("s", [start(4, "2")]) == 1
    assert (await store.session("root")).status == "running"
