import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.engine import Actor, Agent, Attachment, Busy, Engine, Host, Invalid, NotFound, Place, Reused
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import Records
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import ADA, BOB, assert_exact_ledger, log, nth, text, turn


async def test_a_thread_keeps_its_session_messages_and_spend_over_two_turns(opencode, real):
    model = opencode.model
    first = await real.send(ADA, f"My name is Ada.\n{model.script('Hello, Ada.')}")
    events = await log(real, first)
    second = await turn(real, f"Who am I? {model.script('You are Ada.')}", thread_id=first.thread_id)

    assert_invariants(events)
    assert (first.status, text(events), events[-1].status) == ("running", "Hello, Ada.", "completed")
    assert len({request.session_id for request in model.requests}) == 1
    assert model.requests[-1].texts("assistant") == ["Hello, Ada."]
    history = await real.history(ADA, first.thread_id)
    assert [(run.id, run.reply) for run in history] == [
        (first.id, "Hello, Ada."),
        (second.id, "You are Ada."),
    ]
    assert [thread.title[:16] for thread in await real.threads(ADA)] == ["My name is Ada. "]
    await assert_exact_ledger(real, model)


async def test_a_session_that_is_gone_is_made_anew_and_told_the_conversation_once(opencode, real):
    model = opencode.model
    first = await turn(real, "The code word is heron.")
    await opencode.server.session(model.requests[0].session_id).delete()
    await turn(real, "And now?", thread_id=first.thread_id)
    await turn(real, "And then?", thread_id=first.thread_id)

    old, new, same = model.requests
    assert old.session_id != new.session_id == same.session_id
    assert "heron" in (told := "".join(same.texts("user"))) and told.count("This is a scripted reply.") == 1


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("change", [{"key": "other"}, {"boot_id": "2"}])
async def test_another_server_key_or_boot_id_means_a_new_session(opencode, change, start):
    where = {}

    class Moving(Host):
        async def place(self, actor):
            return Place(opencode.server, **where)

    engine = await start(Moving())
    first = await turn(engine, "The code word is heron.")
    where.update(change)
    await turn(engine, "And now?", thread_id=first.thread_id)

    old, new = opencode.model.requests
    assert old.session_id != new.session_id and "heron" in "".join(new.texts("user"))


async def test_regenerate_sends_the_stored_message_to_a_model_that_never_saw_the_old_answer(opencode, real):
    model = opencode.model
    first = await turn(real, "Hello.")
    model.unscripted = "A poor answer."
    poor = await turn(
        real, "Name a bird.", thread_id=first.thread_id, files=[Attachment("a.txt", b"no gulls")]
    )
    model.unscripted = "A heron."
    again = await real.regenerate(ADA, first.thread_id)
    await real.result(ADA, again.id)

    seen = str(model.requests[-1].body)
    assert all(said in seen for said in ("Hello.", "Name a bird.", "no gulls")) and "poor" not in seen
    history = await real.history(ADA, first.thread_id)
    assert [(run.message, run.reply) for run in history[1:]] == [("Name a bird.", "A heron.")]
    assert (await real.run(ADA, poor.id)).reply == "A poor answer."


async def test_cancel_stops_the_server_and_the_thread_goes_on(opencode, real):
    run = await real.send(ADA, opencode.model.script(Step(["Half ", Stall(), "never"])))
    await nth(real, run, oc.TextDelta)
    assert [live.id for live in await real.live_runs()] == [run.id] and await real.live_runs(BOB) == []
    await real.cancel(ADA, run.id)

    events = await log(real, run)
    assert_invariants(events)
    assert (events[-1].status, text(events), events[-1].usage.complete) == ("aborted", "Half ", False)
    assert await real.live_runs() == []
    assert (await turn(real, opencode.model.script("Fine."), thread_id=run.thread_id)).reply == "Fine."


async def test_delete_stops_the_turn_and_leaves_only_the_ledger(opencode, store, real):
    run = await turn(real, "My secret", files=[Attachment("secret.txt", b"secret")])
    busy = await real.send(
        ADA, opencode.model.script(Step("", tools.shell("echo secret"))), thread_id=run.thread_id
    )
    await real.send(ADA, "A queued secret", thread_id=run.thread_id)
    await nth(real, busy, oc.ApprovalRequested)
    await real.delete(ADA, run.thread_id)

    assert await real.threads(ADA) == [] and await store.streams() == {}
    assert "secret" not in str(await store.records())
    assert not await opencode.server.session(opencode.model.requests[0].session_id).exists()
    assert await real.ledger(ADA, run.thread_id)
    with pytest.raises(Reused):
        await real.send(ADA, "My secret", run_id=run.id)


async def test_an_agent_sets_the_system_prompt_and_the_tools_for_one_run_only(opencode, real):
    first = await turn(real, "One", agent=Agent(system="Speak like a pirate.", tools=["read"]))
    await turn(real, "Two", thread_id=first.thread_id)

    narrow, wide = opencode.model.requests
    assert "pirate" in narrow.system and "read" in narrow.tools and not {"bash", "shell"} & set(narrow.tools)
    assert {"bash", "shell"} & set(wide.tools)
    assert "pirate" not in str(await log(real, first))


async def test_a_repeated_run_id_sends_once(fake, engine):
    runs = await asyncio.gather(*[engine.send(ADA, "Hello", run_id="mine") for _ in range(5)])
    await engine.result(ADA, "mine")
    late = await engine.send(ADA, "Hello", run_id="mine")

    assert {run.thread_id for run in runs} == {late.thread_id} and late.status == "completed"
    assert len([request for request in fake.requests if request.endswith("/prompt")]) == 1
    with pytest.raises(Reused):
        await engine.send(ADA, "Other words", run_id="mine")


async def test_threads_are_listed_newest_first_and_renamed(engine):
    old, new = await turn(engine, "Old"), await turn(engine, "word " * 50, thread_id="chosen", create=True)
    await engine.rename(ADA, old.thread_id, "Better")

    threads = await engine.threads(ADA)
    assert [(thread.id, thread.title) for thread in threads] == [
        (new.thread_id, "word " * 11 + "word…"),
        (old.thread_id, "Better"),
    ]


async def test_regenerate_refuses_a_busy_thread(fake, engine):
    run = await engine.send(ADA, fake.script(Step([Stall()])))
    with pytest.raises(Busy):
        await engine.regenerate(ADA, run.thread_id)


@pytest.mark.parametrize("stranger", [BOB, Actor("ad"), Actor("ada/"), Actor("x", ["admin"])], ids=repr)
async def test_another_actor_finds_nothing(fake, engine, stranger):
    run = await engine.send(ADA, fake.script(Step("", tools.shell("ls"))))
    ask = await nth(engine, run, oc.ApprovalRequested)

    for method in "run", "follow", "result", "cancel", "unqueue", "asks":
        with pytest.raises(NotFound):
            await getattr(engine, method)(stranger, run.id)
    for method in "thread", "history", "queue", "resume", "delete", "regenerate":
        with pytest.raises(NotFound):
            await getattr(engine, method)(stranger, run.thread_id)
    for call in (
        engine.send(stranger, "Hello", thread_id=run.thread_id),
        engine.rename(stranger, run.thread_id, "Mine"),
        engine.approve(stranger, run.id, ask.request_id),
        engine.reject(stranger, run.id, ask.request_id),
        engine.answer(stranger, run.id, ask.request_id, {}),
        engine.skip(stranger, run.id, ask.request_id),
    ):
        with pytest.raises(NotFound):
            await call
    for method in "threads", "asks", "ledger", "live_runs":
        assert await getattr(engine, method)(stranger) == []
    assert len(await engine.asks(ADA)) == 1


@pytest.mark.parametrize(
    "bad",
    [
        {"message": " "},
        {"message": 7},
        {"message": "x" * 1_000_001},
        {"message": "half an emoji \ud83d"},
        {"thread_id": "a/b"},
        {"run_id": "a~1"},
        {"mode": "later"},
        {"context": object()},
        {"files": ["/etc/hostname"]},
        {"files": [Attachment("big", bytes(33 << 20))]},
        {"agent": Agent(system=3)},
    ],
    ids=lambda bad: ascii(bad)[:30],
)
async def test_a_bad_send_is_refused_and_stores_nothing(store, engine, bad):
    with pytest.raises(Invalid):
        await engine.send(ADA, **{"message": "Hello", **bad})
    assert await store.records("engine/run") == await store.records("engine/thread") == []


async def test_a_log_is_read_from_a_cursor(engine):
    run = await turn(engine, "Hello")
    events = await log(engine, run)

    assert [
        entry.event async for page in await engine.follow(ADA, run.id, after=2) for entry in page
    ] == events[2:]
    with pytest.raises(Invalid):
        await engine.follow(ADA, run.id, after=len(events) + 1)


async def test_leaving_an_engine_on_the_memory_store_cancels_what_nobody_could_take_over(fake, server, store):
    async with Engine(store, Host(server)) as engine:
        run = await engine.send(ADA, fake.script(Step(["Half ", Stall()])))
        await nth(engine, run, oc.TextDelta)

    assert (await engine.run(ADA, run.id)).status == "aborted"
    with pytest.raises(oc.Error, match="not running"):
        await engine.send(ADA, "Hello")


async def test_a_full_thread_refuses_more_and_keeps_what_it_has(engine, monkeypatch):
    monkeypatch.setattr(transitions, "THREAD_LIMIT", 2)
    runs = [await turn(engine, word, thread_id="full", create=True) for word in ("One", "Two")]
    for more in engine.send(ADA, "Three", thread_id="full"), engine.regenerate(ADA, "full"):
        with pytest.raises(Invalid, match="Start a new one"):
            await more
    assert await engine.history(ADA, "full") == runs


async def test_regenerate_drops_no_turn_that_it_did_not_see(engine, monkeypatch):
    first, files = await turn(engine, "One"), Records.attachments

    async def overtaken(records, run):
        monkeypatch.undo()
        await turn(engine, "Two", thread_id=first.thread_id)
        return await files(records, run)

    monkeypatch.setattr(Records, "attachments", overtaken)
    with pytest.raises(Busy):
        await engine.regenerate(ADA, first.thread_id)
    assert [run.message for run in await engine.history(ADA, first.thread_id)] == ["One", "Two"]


@pytest.mark.parametrize(
    "bad", [{"agent": "plan"}, {"files": None}, {"context": ["x" * (9 << 20)]}], ids=lambda bad: "".join(bad)
)
async def test_an_argument_of_the_wrong_kind_or_size_is_invalid(engine, bad):
    with pytest.raises(Invalid):
        await engine.send(ADA, "Hello", **bad)


async def test_a_thread_says_whether_it_works_or_waits(fake, engine):
    run = await engine.send(ADA, fake.script(Step("", tools.shell("ls")), Step([stall := Stall(), "Done."])))
    ask = await nth(engine, run, oc.ApprovalRequested)
    assert [thread.status for thread in await engine.threads(ADA)] == ["waiting"]
    await engine.approve(ADA, run.id, ask.request_id)
    assert (await engine.thread(ADA, run.thread_id)).status == "working"
    stall.release()
    await engine.result(ADA, run.id)
    assert (await engine.thread(ADA, run.thread_id)).status == "idle"


async def test_a_history_is_read_in_pages_from_its_end(engine):
    runs = [await turn(engine, f"{n}", thread_id="long", create=True) for n in range(3)]
    assert await engine.history(ADA, "long", limit=2) == runs[1:]
    assert await engine.history(ADA, "long", limit=2, before=runs[1].id) == runs[:1]
    with pytest.raises(NotFound):
        await engine.history(ADA, "long", before="other")


async def test_a_repeated_regenerate_answers_once(engine):
    first = await turn(engine, "One")
    for _ in range(2):
        await engine.regenerate(ADA, first.thread_id, run_id="again")
        await engine.result(ADA, "again")
    assert [run.id for run in await engine.history(ADA, first.thread_id)] == ["again"]
    assert len(await engine.ledger(ADA)) == 2


async def test_a_run_whose_log_was_pruned_keeps_its_result_and_nobody_waits_for_its_events(engine, store):
    run = await turn(engine, "One")
    result = await engine.result(ADA, run.id)
    for _ in range(2):  # the second prune forgets that the log ever was
        await store.prune(2**50)
        assert await asyncio.wait_for(engine.result(ADA, run.id), 10) == result
        with pytest.raises(NotFound, match="pruned"):
            await engine.follow(ADA, run.id)
