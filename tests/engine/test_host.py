import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.engine import Attachment, Host, TooLate
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import ADA, decisions, eventually, log, of, turn

FAILING = ["place", "directory", "options", "instructions", "prompt", "prepare", "before_prompt"]
OBSERVING = ["on_ask", "before_settle", "on_settled"]


def host(server, **hooks):
    return type("Hooked", (Host,), hooks)(server)


async def broken(*_):
    raise RuntimeError("password=hunter2")


async def test_hooks_come_in_order_and_a_kept_session_is_not_prepared_again(server, start):
    calls = []

    def noting(name):
        async def hook(self, *arguments):
            calls.append(name)
            return await getattr(Host, name)(self, *arguments)

        return hook

    engine = await start(host(server, **{name: noting(name) for name in [*FAILING, "reuse", *OBSERVING]}))
    first = await turn(engine, "One")
    await turn(engine, "Two", thread_id=first.thread_id)

    once = [*FAILING, "before_settle", "on_settled"]
    again = [
        "place",
        "directory",
        "reuse",
        "options",
        "instructions",
        "prompt",
        "before_prompt",
        "before_settle",
    ]
    assert calls[:17] == once + again


async def test_the_context_travels_through_the_queue_to_the_host_and_no_further(opencode, start):
    async def instructions(self, turn):
        return f"Today is {turn.context['day']}."

    async def prompt(self, turn):
        return f"{turn.message} (from the web)", [oc.File(b"page text", "page.txt")]

    engine, model = (
        await start(host(opencode.server, instructions=instructions, prompt=prompt)),
        opencode.model,
    )
    stalled = model.script(Step([stall := Stall(), "Done."]))
    first = await engine.send(ADA, stalled, context={"day": "Monday", "key": "hunter2"})
    second = await engine.send(
        ADA, "Two", thread_id=first.thread_id, context={"day": "Friday", "key": "hunter2"}
    )
    stall.release()
    events = await log(engine, second)

    one, two = (str(request.body) for request in model.requests)
    assert "Monday" in one and all(words in two for words in ("Friday", "Two (from the web)", "page text"))
    history = await engine.history(ADA, first.thread_id)
    assert history[1].message == "Two" and "Friday" not in str(events)
    assert "hunter2" not in str([one, two, events, history])


async def test_a_host_gives_each_thread_its_directory_and_rules(opencode, tmp_path, start):
    async def directory(self, turn):
        return str(tmp_path)

    async def options(self, turn):
        return {"permissions": {"shell": {"touch *": "allow"}}}

    engine = await start(host(opencode.server, directory=directory, options=options))
    await turn(engine, opencode.model.script(Step("", tools.shell("touch here")), "Done."))
    assert (tmp_path / "here").exists()


async def test_a_host_can_decline_to_reuse_a_session(server, start):
    async def reuse(self, turn):
        return False

    engine = await start(host(server, reuse=reuse))
    first = await turn(engine, "One")
    second = await turn(engine, "Two", thread_id=first.thread_id)
    assert second.status == "completed"
    assert len({(await engine.result(ADA, run.id)).session_id for run in (first, second)}) == 2


@pytest.mark.parametrize("name", FAILING)
async def test_a_hook_that_raises_fails_the_run_and_only_the_applications_log_says_why(
    fake, server, name, caplog, start
):
    engine = await start(host(server, **{name: broken}))
    *_, error, result = await log(engine, await engine.send(ADA, "Hello"))

    assert (error.kind, result.status, result.error.phase) == ("host_error", "failed", "init")
    assert name in error.message and "hunter2" not in str(result) and "hunter2" in caplog.text
    assert not any(request.endswith("/prompt") for request in fake.requests)


async def test_a_hook_that_only_observes_cannot_fail_a_run(fake, server, start):
    engine = await start(host(server, **dict.fromkeys(OBSERVING, broken)), ask_timeout=0.05)
    first = await turn(engine, fake.script(Step("", tools.shell("ls")), "Done."))
    second = await turn(engine, fake.script("Again."), thread_id=first.thread_id)
    assert first.status == second.status == "completed"


async def test_a_decision_made_inside_on_ask_counts(fake, server, start):
    async def on_ask(self, turn, request):
        await engine.approve(turn.actor, turn.run_id, request.request_id)

    engine = await start(host(server, on_ask=on_ask))
    run = await engine.send(ADA, fake.script(Step("", tools.shell("ls"), tools.shell("pwd")), "Done."))
    assert decisions(await log(engine, run)) == [("approved", "ada")] * 2


async def test_before_settle_can_push_ui_and_fail_the_run(server, start):
    late = []

    async def before_settle(self, turn, result):
        await turn.ui("Receipt", {"tokens": result.usage.tokens}, id="receipt")
        return oc.Failure("unsafe", "The reply broke a rule.")

    async def on_settled(self, turn, result):
        late.extend(await asyncio.gather(turn.ui("Late", {}), return_exceptions=True))

    engine = await start(host(server, before_settle=before_settle, on_settled=on_settled))
    events = await log(engine, await engine.send(ADA, "Hello"))

    assert [(ui.id, ui.props) for ui in of(events, oc.Ui)] == [("receipt", {"tokens": 1050})]
    assert (events[-1].status, events[-1].error.kind) == ("failed", "unsafe")
    assert isinstance((await eventually(lambda: asyncio.sleep(0, late)))[0], TooLate)


@pytest.mark.parametrize("name", ["place", "prepare"])
async def test_a_run_that_is_cancelled_in_a_slow_hook_sends_no_prompt(fake, server, name, start):
    reached = asyncio.Event()

    async def slow(self, _):
        reached.set()
        await asyncio.Future()

    engine = await start(host(server, **{name: slow}))
    run = await engine.send(ADA, "Hello")
    await reached.wait()
    await engine.cancel(ADA, run.id)

    assert (await engine.result(ADA, run.id)).status == "aborted"
    assert not any(request.endswith("/prompt") for request in fake.requests)


async def test_an_unreachable_server_fails_the_run(fake, engine):
    await fake.kill()
    run = await turn(engine, "Hello")
    await fake.start()
    assert (run.status, run.error.phase) == ("failed", "init")


async def test_what_a_hook_hangs_on_the_context_or_fails_with_cannot_hold_the_thread(server, start):
    async def before_prompt(self, turn):
        turn.context["lock"] = asyncio.Lock()

    async def before_settle(self, turn, result):
        return oc.Failure("unsafe", ValueError("not text"))

    engine = await start(host(server, before_prompt=before_prompt, before_settle=before_settle))
    run = await turn(engine, "Hello", context={})
    assert (run.status, run.error.kind) == ("failed", "unsafe")


async def test_options_given_as_iterators_hold_for_every_run(opencode, start):
    rules = (oc.Rule(tool, "deny") for tool in ["shell"])
    given = {"tools": iter(["read", "shell"]), "files": iter([oc.File(b"heron", "a.txt")])}
    engine = await start(Host(opencode.server, permissions=rules, context=iter(["Be brief."]), **given))
    for _ in range(2):
        await turn(engine, "Hello")
        request = opencode.model.requests[-1]
        assert "read" in request.tools and not {"bash", "shell", "write"} & set(request.tools)
        assert "heron" in str(request.body) and "Be brief." in str(request.body)


async def test_a_late_ui_does_not_reopen_the_log_of_a_deleted_thread(server, store, start):
    turns = []

    async def before_prompt(self, turn):
        turns.append(turn)

    engine = await start(host(server, before_prompt=before_prompt))
    await engine.delete(ADA, (await turn(engine, "Hello")).thread_id)
    with pytest.raises(TooLate):
        await turns[0].ui("Late", {})
    assert await store.streams() == {}


async def test_a_store_error_just_before_the_prompt_is_tried_again_and_never_logged(server, store, start):
    put = store.put

    async def fail_once(key, *arguments, **more):
        if not key.startswith("engine/thread/"):
            return await put(key, *arguments, **more)
        store.put = put
        raise oc.StoreError("SQLite cannot write /srv/app/x.db")

    async def before_prompt(self, turn):
        del type(self).before_prompt
        store.put = fail_once

    engine = await start(host(server, before_prompt=before_prompt), lease=0.1)
    assert_invariants(events := await log(engine, await engine.send(ADA, "Hello")))
    assert store.put == put and events[-1].status == "completed" and "x.db" not in str(events)


async def test_the_log_has_the_users_own_message_and_nothing_that_the_host_or_the_engine_added(
    opencode, start
):
    async def prompt(self, turn):
        return f"{turn.message} (from the host)", [oc.File(b"page", "host.txt")]

    async def reuse(self, turn):
        return False

    engine = await start(host(opencode.server, prompt=prompt, reuse=reuse))
    first = await turn(engine, "The code word is heron.")
    run = await engine.send(ADA, "And now?", thread_id=first.thread_id, files=[Attachment("a.txt", b"text")])
    assert_invariants(events := await log(engine, run))

    assert [(each.text, each.files) for each in of(events, oc.UserMessage)] == [("And now?", ("a.txt",))]
    for added in "heron", "from the host", "host.txt":
        assert added in str(opencode.model.requests[-1].body) and added not in str(events)
