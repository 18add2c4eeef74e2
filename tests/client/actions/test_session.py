"""Fork, compact, rename and delete, each by its effect on a real server."""

import asyncio

import pytest
from reactivex import operators as rx

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.client.actions.repos import shell
from tests.guarantees.support import until
from tests.recorded import of


def last_request(opencode):
    return str(opencode.model.requests[-1].body["messages"])


async def test_a_fork_has_the_past_and_its_own_future_and_spend(opencode):
    server = opencode.server
    first = await server.run("Apples", title="Fruit")
    copy = await server.session(first.session_id).fork()
    await copy.rename("More fruit")
    result = await server.run("Pears", session=copy.id)
    assert "Apples" in last_request(opencode)
    assert result.usage == first.usage
    assert await copy.parent() is None
    assert [
        each.usage for each in await copy.history.pipe(op.standard(), op.of_type(oc.Result), rx.to_list())
    ] == [result.usage]
    assert {row.id: row.usage.tokens for row in await server.sessions()}[copy.id] == result.usage.tokens
    await server.run("Plums", session=first.session_id)
    assert "Pears" not in last_request(opencode)


async def test_compact_returns_once_the_model_has_a_summary(opencode):
    server, model = opencode.server, opencode.model
    session = server.session((await server.run(model.script("Apples.", "Pears."), title="t")).session_id)
    await session.compact()
    assert model.requests[-1].purpose == "compaction"
    result = await server.run("Go on", session=session.id)
    assert "Play the script" in last_request(opencode)
    assert (result.output, result.usage.tokens) == ("Pears.", 1050)


async def test_a_compaction_that_fails_says_why(opencode):
    created = await opencode.server.request("POST", "/session" if opencode.major == 1 else "/api/session", {})
    with pytest.raises(oc.ServerError, match="Nothing to compact"):
        await opencode.server.session(created.get("data", created)["id"]).compact()


async def test_rename_sets_the_title(opencode):
    server = opencode.server
    session = server.session((await server.run("Hello", title="Old")).session_id)
    await session.rename("Neu ✓")
    assert {row.id: row.title for row in await server.sessions()}[session.id] == "Neu ✓"
    with pytest.raises(oc.OptionError, match="title"):
        await session.rename(" ")


async def test_delete_stops_the_work_and_takes_the_subagents(opencode, server):
    model, stall = opencode.model, Stall()
    run = server.run(model.script(Step("", tools.subagent(model.script(Step(["One ", stall]))))))
    await stall.reached()
    session = opencode.server.session(run.session_id)  # from another directory
    child = opencode.server.session(model.requests[-1].session_id)
    assert (await session.busy(), (await child.parent()).id) == (True, session.id)
    await session.delete()
    assert (await run).status == "aborted"
    assert await asyncio.gather(session.exists(), child.exists(), server.busy()) == [False, False, set()]
    await session.delete()


async def test_a_watcher_sees_each_turn_and_each_call_once_through_all_these(opencode, server):
    model, seen = opencode.model, []
    with server.frames.pipe(op.standard()).subscribe(seen.append):
        session = server.session((await server.run("One", title="t")).session_id)
        undone = server.run(f"Two {shell(model, 'rm a.txt')}", session=session.id)
        await undone
        await undone.revert()
        await server.run("Three", session=session.id)
        copy = await session.fork()
        await session.compact()
        await session.delete()
        await server.run("Four", session=copy.id)
        await until(lambda: sum(result.session_id == copy.id for result in of(seen, oc.Result)))
    assert_invariants(seen)
    assert [each.text.split()[0] for each in of(seen, oc.UserMessage) if not each.synthetic] == [
        "One",
        "Two",
        "Three",
        "Four",
    ]
    assert [result.status for result in of(seen, oc.Result)] == ["completed"] * 5
    assert sum(result.usage.tokens for result in of(seen, oc.Result)) == model.spent().tokens
    assert not of(seen, oc.WarningEvent)


@pytest.mark.parametrize("act", [oc.Session.fork, oc.Session.compact, lambda session: session.rename("x")])
async def test_acting_on_a_missing_session_names_it(opencode, act):
    with pytest.raises(oc.OptionError, match="has no session ses_nothing"):
        await act(opencode.server.session("ses_nothing"))
