"""`server.run` on the real servers."""

import asyncio

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import Refusal, Stall, Step, Tokens, assert_invariants, tools


async def finish(run):
    events = [event async for event in run]
    assert_invariants(events)
    assert (events[0].type, events[-1]) == ("run_started", await run)
    return events


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def text(events, task=None):
    return "".join(delta.text for delta in of(events, oc.TextDelta) if delta.subagent_task_id == task)


async def first(run, kind):
    async for event in run:
        if isinstance(event, kind):
            return event
    pytest.fail(f"no {kind.type} in {[event async for event in run]}")


@pytest.fixture
def outside(tmp_path):
    """Reading this file makes either version ask, in a subagent too."""
    (tmp_path / "secret.txt").write_text("swordfish")
    return tmp_path / "secret.txt"


async def test_text_and_reasoning_arrive_exactly_with_their_usage(opencode):
    step = Step("Hello 👩‍💻 world\u2028again", reasoning="Let me think", usage=Tokens(1200, 80, 800, 30))
    events = await finish(opencode.server.run(opencode.model.script(step), title="given"))
    result = events[-1]
    assert text(events) == result.output == "Hello 👩‍💻 world\u2028again"
    assert "".join(delta.text for delta in of(events, oc.Thinking)) == "Let me think"
    assert (result.status, result.context_size, result.usage.complete) == ("completed", 1280, True)
    assert (result.usage.input_tokens, result.usage.cache_read_tokens) == (1200, 800)
    assert (result.usage.output_tokens, result.usage.reasoning_tokens) == (80, 30)


async def test_each_tool_call_has_its_result(opencode):
    calls = Step(
        "Working", tools.shell("echo out; exit 3"), tools.read("missing.txt"), tools.todos({"a": "pending"})
    )
    run = opencode.server.run(opencode.model.script(calls, "Done"))
    events = await finish(run)
    results = {result.tool_name: result for result in of(events, oc.ToolResult)}
    shell = results.get("bash") or results["shell"]
    assert (shell.output.split()[0], shell.exit_code, shell.is_error) == ("out", 3, False)
    assert results["read"].is_error
    assert [todo.content for todo in events[-1].todos] == ["a"]
    assert [message.text for message in run.messages] == ["Working", "Done"]


async def test_parallel_subagents_keep_their_own_text_and_usage(opencode):
    model, names = opencode.model, ["one", "two", "three"]
    jobs = [
        tools.subagent(model.script(Step(f"I am {name} " * 5, delay=0.02)), description=name)
        for name in names
    ]
    events = await finish(opencode.server.run(model.script(Step("", *jobs), "All done"), title="given"))
    said = {job.description: text(events, job.task_id) for job in of(events, oc.SubagentStarted)}
    assert said == {name: f"I am {name} " * 5 for name in names}
    assert [done.usage.input_tokens for done in of(events, oc.SubagentCompleted)] == [1000] * 3
    assert (events[-1].output, events[-1].usage.input_tokens) == ("All done", 5000)


async def test_a_resumed_subagent_belongs_to_its_new_call(opencode):
    server, model = opencode.server, opencode.model
    one = server.run(model.script(Step("", tools.subagent(model.script("First"))), "Done"))
    (job,) = of(await finish(one), oc.SubagentStarted)
    again = tools.subagent(model.script("Second"), resume=job.child_session_id)
    events = await finish(server.run(model.script(Step("", again), "Done"), session=one.session_id))
    (resumed,) = of(events, oc.SubagentStarted)
    assert (resumed.child_session_id, text(events, resumed.task_id)) == (job.child_session_id, "Second")


async def test_a_childs_permission_reaches_the_handler_and_holds_up_nothing(opencode, outside):
    model, sibling_done = opencode.model, asyncio.Event()
    asker = tools.subagent(model.script(Step("", tools.read(outside)), "Read it"))
    sibling = tools.subagent(model.script("Quick"))

    async def approve(ask):
        await sibling_done.wait()
        return ask.subagent_task_id is not None

    prompt = model.script(Step("", asker, sibling), "Done")
    run = opencode.server.run(prompt, on_approval=approve, permissions=ASK_OUTSIDE[opencode.major])
    await first(run, oc.SubagentCompleted)
    sibling_done.set()
    events = await finish(run)
    assert [settled.decision for settled in of(events, oc.ApprovalSettled)] == ["approved"]
    assert any("swordfish" in result.output for result in of(events, oc.ToolResult))


ASK_OUTSIDE = {1: None, 2: {"read": "ask"}}


async def interrupted(ask):
    raise asyncio.CancelledError  # as from awaiting something that another task cancelled


@pytest.mark.parametrize(
    "handler", [None, interrupted, lambda ask: 1 / 0, lambda ask: "yes", lambda ask: False]
)
async def test_an_ask_that_is_not_approved_is_refused_and_the_model_goes_on(opencode, outside, handler):
    prompt = opencode.model.script(Step("", tools.read(outside)), "Without it")
    events = await finish(
        opencode.server.run(prompt, on_approval=handler, permissions=ASK_OUTSIDE[opencode.major])
    )
    assert [settled.decision for settled in of(events, oc.ApprovalSettled)] == ["rejected"]
    assert (events[-1].status, events[-1].output) == ("completed", "Without it")
    assert "swordfish" not in repr(events)


async def test_refusing_one_approval_refuses_those_beside_it(opencode):
    asked, both = [], asyncio.Event()

    async def refuse_the_first(ask):
        asked.append(ask)
        if len(asked) == 2:
            both.set()
            await asyncio.Future()
        return not await both.wait()

    prompt = opencode.model.script(Step("", tools.shell("touch a"), tools.shell("touch b")), "On")
    events = await finish(
        opencode.server.run(prompt, permissions={"shell": "ask"}, on_approval=refuse_the_first)
    )
    assert [settled.decision for settled in of(events, oc.ApprovalSettled)] == ["rejected"] * 2
    assert events[-1].status == {1: "declined", 2: "completed"}[opencode.major]


async def test_a_question_gets_its_answers(opencode):
    form = tools.form(
        tools.question("Colour?", "Red", "Blue"), tools.question("Top?", "Ham", "Kale", multiple=True)
    )
    answers = {"q0": "Blue", "q1": ["Ham", "Kale"]}
    run = opencode.server.run(opencode.model.script(Step("", form), "Noted"), on_question=lambda ask: answers)
    events = await finish(run)
    (ask,), (settled,) = of(events, oc.UserInputRequest), of(events, oc.UserInputSettled)
    assert [(each.text, each.kind) for each in ask.questions] == [("Colour?", "choice"), ("Top?", "choices")]
    assert (settled.decision, settled.answers) == ("answered", answers)
    assert "Kale" in of(events, oc.ToolResult)[0].output


async def test_a_plain_refusal_declines_the_turn(opencode):
    prompt = opencode.model.script(Step("", tools.question("Go on?", "Yes")), "Never said")
    events = await finish(opencode.server.run(prompt, on_question=lambda ask: oc.Reject()))
    assert (events[-1].status, of(events, oc.UserInputSettled)[0].decision) == ("declined", "skipped")


async def test_abort_keeps_the_text_so_far_and_the_next_turn_is_whole(opencode):
    server, model = opencode.server, opencode.model
    run = server.run(model.script(Step(["So far ", Stall(), "never"])))
    await first(run, oc.TextDelta)
    await run.abort()
    after = server.run(model.script(Step("A whole answer", delay=0.05)), session=run.session_id)
    events = await finish(run)
    assert (events[-1].status, text(events), events[-1].usage.complete) == ("aborted", "So far ", False)
    assert ((await after).status, (await after).output) == ("completed", "A whole answer")


@pytest.mark.parametrize("moment", [None, oc.RunStarted, oc.TurnStarted], ids=["at once", "sent", "begun"])
async def test_an_early_abort_leaves_the_server_at_rest(opencode, moment):
    run = opencode.server.run(opencode.model.script(Step([Stall(), "never"])))
    if moment:
        await first(run, moment)
    await run.abort()
    assert (await finish(run))[-1].status == "aborted"
    assert run.session_id not in await opencode.server.busy()


async def test_cancelling_the_await_aborts_and_leaving_the_loop_does_not(opencode):
    stall = Stall()
    run = opencode.server.run(opencode.model.script(Step(["Hm ", stall, "never"])))
    await first(run, oc.TextDelta)
    assert run.session_id in await opencode.server.busy()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run, 0.1)
    assert (await run).status == "aborted"


async def test_a_provider_error_fails_one_turn_and_its_second_idle_ends_no_other(opencode):
    server, model = opencode.server, opencode.model
    failed = await server.run(model.script(Step(fail=Refusal(400, "No good"))))
    assert (failed.status, "No good" in failed.error.message) == ("failed", True)
    events = await finish(server.run(model.script(Step("Fine now", delay=0.05)), session=failed.session_id))
    assert (events[-1].status, text(events), of(events, oc.ErrorEvent)) == ("completed", "Fine now", [])


@pytest.mark.parametrize(
    "wrong", [{"model": "nobody/nothing"}, {"agent": "nobody"}, {"session": "ses_nobody"}]
)
async def test_an_unknown_name_is_an_init_error(opencode, wrong):
    events = await finish(opencode.server.run("Hello", **wrong))
    assert (events[-1].status, events[-1].error.phase) == ("failed", "init")
    assert "nobody" in of(events, oc.ErrorEvent)[0].message


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize(
    "wrong", [{"session": ""}, {"session": 1}, {"prompt_id": "abc"}, {"guard": True}, {"on_approval": True}]
)
async def test_a_wrong_argument_raises_at_the_call(opencode, wrong):
    with pytest.raises(oc.OptionError, match=f"{next(iter(wrong))} must be"):
        opencode.server.run("Hello", **wrong)
    with pytest.raises(oc.OptionError, match="skip must be"):
        opencode.server.attach("ses_a", after="msg_a", skip=-1)


async def test_runs_on_one_session_take_turns(opencode):
    server, model = opencode.server, opencode.model
    session = (await server.run(model.script("Zero"))).session_id
    runs = [server.run(model.script(Step(f"Turn {n}", delay=0.02)), session=session) for n in range(3)]
    results = [await run for run in runs]
    assert [(r.output, r.usage.input_tokens) for r in results] == [(f"Turn {n}", 1000) for n in range(3)]


async def test_a_late_reader_starts_at_the_beginning(opencode):
    run = opencode.server.run(opencode.model.script("Some words"))
    events = await finish(run)
    assert [event async for event in oc.iterate(run.events)] == events


async def test_a_repeated_prompt_id_gives_the_turn_again_and_sends_nothing(opencode):
    server, model, stall = opencode.server, opencode.model, Stall()
    session, id = (await server.run(model.script("Earlier"))).session_id, oc.new_prompt_id()
    child = tools.subagent(model.script(Step("Child", tools.shell("echo hi")), "Child again"))
    prompt = model.script(Step("One ", child), Step(["Two ", stall, "three"]))
    left = server.run(prompt, session=session, prompt_id=id)
    await stall.reached()
    await left.detach()
    again = server.run(prompt, session=session, prompt_id=id)
    await first(again, oc.SubagentCompleted)
    stall.release()
    events, replay = await finish(again), await finish(server.attach(session, after=id))
    assert text(events) == text(replay) == "One Two three"
    assert [call.call_id for call in of(events, oc.UsageEvent)] == [
        call.call_id for call in of(replay, oc.UsageEvent)
    ]
    assert events[-1].usage == replay[-1].usage and events[-1].usage.input_tokens == 4000


@pytest.mark.parametrize("major", [2])
async def test_a_background_subagent_lands_in_the_turn_that_it_wakes(opencode):
    server, model, id, stall = opencode.server, opencode.model, oc.new_prompt_id(), Stall()
    job = tools.subagent(model.script(Step([stall, "Late news"])), background=True)
    result = await server.run(model.script(Step("", job), "Started", "Heard"), prompt_id=id, title="given")
    wake = server.attach(result.session_id, after=id, skip=1)
    stall.release()
    events = [event async for event in wake]
    assert text(events, *result.background) == "Late news"
    assert (events[-1].output, events[-1].usage.input_tokens, events[-1].background) == ("Heard", 2000, ())


async def test_a_watcher_who_joins_in_mid_turn_gets_all_of_it(opencode):
    server, model, stall = opencode.server, opencode.model, Stall()
    earlier = await server.run(model.script("Not this"))
    prompt = model.script(Step("One ", tools.shell("true")), Step(["two ", stall, "three"]))
    run = server.run(prompt, session=earlier.session_id)
    await stall.reached()
    sources = server.frames.pipe(op.for_session(run.session_id)), server.session(run.session_id).frames
    watches = [oc.iterate(frames.pipe(op.standard(), op.until_result())) for frames in sources]
    try:
        assert (await anext(watches[0])).type == "title"  # a watcher of all sessions is told what each is
        assert [(await anext(watch)).type for watch in watches] == ["turn_started"] * 2
    finally:
        stall.release()
    for watch in watches:
        seen = [event async for event in watch]
        assert (text(seen), seen[-1].usage) == ("One two three", (await run).usage)
