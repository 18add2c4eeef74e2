import asyncio

import pytest
import reactivex

import opencode_rx as oc
from tests.stores.events import CHILD, ROOT, call

ONE, TWO = oc.Binding("ses_1", "server", "boot", "/project"), oc.Binding("ses_2", "server")


async def test_of_two_who_bind_a_thread_one_wins(store):
    sessions = oc.Sessions(store)
    outcomes = await asyncio.gather(sessions.bind("t", ONE), sessions.bind("t", TWO), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {type(None), oc.ConflictError}
    assert await sessions.get("t") == (ONE, TWO)[outcomes.index(None)]


async def test_a_binding_is_replaced_only_by_who_knows_it(store):
    sessions = oc.Sessions(store)
    await sessions.bind("t", ONE)
    await sessions.bind("t", TWO, replacing=ONE)
    with pytest.raises(oc.ConflictError):
        await sessions.bind("t", ONE, replacing=ONE)
    await sessions.unbind("t")
    assert await sessions.get("t") is None


async def test_a_binding_expires(store):
    sessions = oc.Sessions(store)
    await sessions.bind("t", ONE, ttl=0.05)
    record = await store.get("binding/t")
    assert record is None or await store.changed("binding/t", record.version) is None
    await sessions.bind("t", TWO)
    assert await sessions.get("t") == TWO


async def test_the_state_follows_a_turn(store):
    sessions, todos = oc.Sessions(store), (oc.Todo("fix", "pending"),)
    ask = oc.ApprovalRequested(CHILD, 1, "ask", "shell", ("ls",))
    await sessions.apply(
        [oc.TurnStarted(ROOT, 1), oc.Title(ROOT, 1, "Fix"), oc.TodoListUpdated(ROOT, 1, todos)]
    )
    await sessions.apply([oc.Title(CHILD, 1, "Child"), oc.TodoListUpdated(CHILD, 1, ()), call("a", 0.5), ask])
    assert await sessions.states() == [
        oc.SessionState("root", "waiting", "Fix", todos, (ask,), call("", 0.5).usage)
    ]
    await sessions.apply([oc.ApprovalSettled(CHILD, 1, "ask", "approved")])
    assert (await sessions.state("root")).status == "running"
    await sessions.apply([oc.Result(ROOT, 1, "aborted")])
    assert (await sessions.state("root")).status == "aborted"
    await sessions.forget("root")
    assert await sessions.state("root") is None


async def test_two_readers_count_a_call_once_and_an_unknown_cost_stays_unknown(store):
    sessions = oc.Sessions(store)
    await asyncio.gather(*[sessions.apply([call("a", None), call("b", None, CHILD)]) for _ in range(2)])
    assert (await sessions.state("root")).usage == oc.Usage(20, 4, 8, 0, 2, None, complete=False)


async def test_states_come_in_pages(store):
    await store.append("s", [oc.Title(oc.Scope(name, name), 1, name) for name in "cadb"])
    sessions = oc.Sessions(store)
    assert [state.title for state in await sessions.states()] == list("abcd")
    assert [state.title for state in await sessions.states(after="a", limit=2)] == list("bc")


async def test_a_state_that_a_sink_keeps_outlives_the_log_and_counts_nothing_twice(store):
    events = [oc.Title(ROOT, 1, "Fix"), call("a", 0.5)]
    await oc.drain(reactivex.from_iterable(events), oc.sinks.State(store), oc.sinks.Log(store))
    await store.delete_stream("root")
    state = await oc.Sessions(store).state("root")
    assert (state.title, state.usage) == ("Fix", events[1].usage)
