"""The real OpenCode writes its database, and we read it beside its live stream."""

import asyncio
from collections import defaultdict
from contextlib import aclosing
from datetime import UTC, datetime

import pytest

import opencode_rx as oc
from opencode_rx import operators as op, sinks, stores, testing
from opencode_rx.events.codec import to_dict
from opencode_rx.testing import Refusal, Stall, Step, Tokens, assert_invariants, tools
from tests.conftest import binary_of
from tests.recorded import of
from tests.sources.support import drop_1x, endings, events_of, spent
from tests.stores.events import logged

# The database has no asks, no retries and no output of a tool before its end.
LIVE_ONLY = oc.RunStarted | oc.ApprovalRequested | oc.ApprovalSettled | oc.Retry | oc.ToolOutput | oc.Title
CLOCKS = ("time", "duration_ms", "first_token_ms")
CLOCK_TOLERANCE = 5000  # milliseconds between an event and the write of its row, on a busy machine


def database(home):
    return home / ".local/share/opencode"


def facts(events):
    """Returns what the events say, by identity, and apart from that the figures that a clock gave."""
    said, clocks = defaultdict(str), {}
    for event in events:
        if isinstance(event, oc.Delta):
            said[event.type, event.part_id] += event.text
        elif not isinstance(event, LIVE_ONLY):
            assert event.identity not in said, event
            fields = to_dict(event)
            del fields["origin"]
            clocks |= {(event.identity, name): fields.pop(name) for name in CLOCKS if name in fields}
            said[event.identity] = fields
    return dict(said), clocks


def assert_alike(past, live):
    assert_invariants(past)
    (past_facts, past_clocks), (live_facts, live_clocks) = facts(past), facts(live)
    assert past_facts.keys() == live_facts.keys()
    for identity, said in live_facts.items():
        assert past_facts[identity] == said
    for (identity, name), figure in live_clocks.items():
        stored = past_clocks[identity, name]
        if figure is None or stored is None:
            # When a text began is not always stored, nor on 2.x when a compaction ended.
            unstored = name == "first_token_ms" or past_facts[identity].get("purpose") == "compaction"
            assert stored == figure or unstored, (identity, name)
        else:
            assert abs(stored - figure) < CLOCK_TOLERANCE, (identity, name)


async def decline(ask):
    return oc.Reject()


async def collect(frames, results):
    events = []
    async with aclosing(oc.iterate(frames.pipe(op.standard()))) as source:
        async for event in source:
            events.append(event)
            if len(of(events, oc.Result)) == results:
                break
    return events


async def test_history_and_a_follower_of_it_say_what_the_live_stream_said(opencode):
    model, server = opencode.model, opencode.server
    path = database(opencode.directory.parent / "home")
    session = (await server.run(model.script("Ready"))).session_id
    since = datetime.now(UTC)
    following = asyncio.create_task(collect(oc.from_history(path, since, True, session=session), 8))
    watching = asyncio.create_task(collect(server.session(session).frames, 8))

    async def turn(*steps, stall=None, **options):
        run = server.run(model.script(*steps), session=session, **options)
        if stall:
            await stall.reached()
            await run.abort()
        await run

    child = model.script(Step("Looking", tools.shell("sleep 1; echo found")), "Found it")
    work = (
        tools.shell("exit 3"),
        tools.write(opencode.directory / "a.txt", "a\n"),
        tools.todos({"a": "pending"}),
    )
    await turn(
        Step("Let me see", *work, reasoning="Hm", usage=Tokens(1200, 80, 800, 30)),
        Step("", tools.subagent(child), tools.subagent(model.script("Me too"), description="Other")),
        "Done \N{PARTY POPPER}",
    )
    await turn(Step(fail=Refusal(400)))
    await turn(Step(["Half ", stall := Stall()]), stall=stall)
    await turn(Step("Unmetered", usage=None))
    await turn(Step("May I?", tools.shell("echo")), permissions={"shell": "ask"}, on_approval=decline)
    await turn(Step("Too long", finish="length"), "and the rest")
    await turn(Step("", tools.read("a.txt"), usage=Tokens(199_000, 50)), "Compacted")
    await turn("Last")

    live = await watching
    assert {status for status, _ in endings(live)} == {"completed", "failed", "aborted", "declined"}
    assert of(live, oc.Compaction)
    assert_alike(events_of(oc.from_history(path, since, session=session)), live)
    assert_alike(await following, live)


async def test_a_first_turn_has_its_title_and_a_fork_only_its_own_spend(opencode):
    path = database(opencode.directory.parent / "home")
    first = await opencode.server.run(opencode.model.script("One"))
    fork = await opencode.server.session(first.session_id).fork()
    second = await opencode.server.run(opencode.model.script("Two"), session=fork.id)
    await opencode.server.session(first.session_id).compact()
    past = [
        event for id in (first.session_id, fork.id) for event in events_of(oc.from_history(path, session=id))
    ]
    purposes = ("step", "compaction", "title") if opencode.major == 2 else ("step", "compaction")
    assert spent(past).tokens == opencode.model.spent(*purposes).tokens
    assert of(past, oc.Result)[-1].usage == second.usage
    rows = {row.id: row for row in oc.History(path).sessions()}
    assert rows[first.session_id].usage.tokens + rows[fork.id].usage.tokens == spent(past).tokens
    assert (rows[first.session_id].title, rows[first.session_id].status) == ("Scripted title", "completed")


async def test_a_session_that_waits_for_an_answer_is_listed_as_waiting(opencode):
    history = oc.History(database(opencode.directory.parent / "home"))
    statuses = []

    async def answer(ask):
        while not statuses or statuses[-1] == "running":  # the call is stored just after its ask is sent
            rows = await asyncio.to_thread(history.sessions)
            statuses.extend(row.status for row in rows if row.id == ask.session_id)
        return "Red"

    script = opencode.model.script(Step("", tools.question("Which?", "Red")), "Thanks")
    await opencode.server.run(script, on_question=answer)
    assert statuses[-1] == "waiting"


@pytest.mark.opencode
async def test_a_session_begun_on_1x_and_continued_on_2x_is_one_session(tmp_path):
    session, project = None, tmp_path / "project"
    project.mkdir()
    async with testing.ScriptedModel() as model:
        for major in (1, 2):
            how = {
                "binary": binary_of(major),
                "config": model.config(major),
                "env": testing.offline(tmp_path),
            }
            async with oc.launch(project, **how) as server:
                while session and not await server.session(session).exists():  # 2.x copies it as it starts
                    await asyncio.sleep(0.05)
                script = model.script(Step("", tools.shell("echo")), f"On {major}")
                session = (await server.run(script, session=session)).session_id
    events = events_of(oc.from_history(database(tmp_path)))
    assert_invariants(events)
    assert endings(events) == [("completed", "On 1"), ("completed", "On 2")]
    (row,) = oc.History(database(tmp_path)).sessions()
    assert row.usage.tokens == spent(events).tokens == model.spent("step").tokens


@pytest.mark.opencode
async def test_the_copy_that_2x_makes_of_a_1x_session_adds_nothing_to_its_log(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    async with testing.ScriptedModel() as model, stores.Memory() as store:

        def launch(major):
            config, env = model.config(major), testing.offline(tmp_path)
            return oc.launch(project, binary=binary_of(major), config=config, env=env)

        async def bring_in():
            events = events_of(oc.from_history(database(tmp_path)))
            assert len(of(events, oc.Compaction)) == 2 and of(events, oc.ErrorEvent)
            await sinks.Log(store).write(events)

        async with launch(1) as server:
            session = (await server.run(model.script("Ready"))).session_id
            for steps in (
                [Step(fail=Refusal(400))],
                [Step("Too long", finish="length")],
                [Step("", tools.shell("echo"), usage=Tokens(199_000, 50)), "Compacted"],
            ):
                await server.run(model.script(*steps), session=session)
            await server.session(session).compact()
        await bring_in()
        original = await logged(store, session)

        async with launch(2) as server:
            while not await server.session(session).exists():
                await asyncio.sleep(0.05)
        drop_1x(database(tmp_path) / "opencode.db")
        await bring_in()
        assert (await logged(store, session))[len(original) :] == []
