"""The guarantees, on the real OpenCode of each version."""

import asyncio
import json
import os
import sys
from random import Random

import pytest
import reactivex as rx
from reactivex.operators import to_list

import opencode_rx as oc
from opencode_rx import operators as op, testing
from opencode_rx.testing import Stall, Step, Truth, assert_invariants, tools
from tests.client import echo_mcp
from tests.guarantees.proxy import Proxy
from tests.guarantees.support import collect, now, until, warnings
from tests.recorded import of, text

ROUNDS = int(os.environ.get("CUT_ROUNDS", "3"))
ASK_FOR_SHELL = {  # as configuration: 1.x does not hand a session's `ask` rules down to subagents
    1: {"permission": {"bash": "ask"}},
    2: {"permissions": [{"action": "shell", "resource": "*", "effect": "ask"}]},
}


@pytest.fixture
def careful(major, tmp_path_factory):
    """A project in which the shell asks first."""
    project = tmp_path_factory.getbasetemp() / f"careful{major}"
    if not project.exists():
        project.mkdir()
        (project / "opencode.json").write_text(json.dumps(ASK_FOR_SHELL[major]))
    return project


def speech(name, words):
    return "".join(f"{name}{n}é " for n in range(words))


@pytest.mark.parametrize("seed", range(ROUNDS))
async def test_three_parallel_subagents_and_an_approval_are_exact_through_two_cuts_a_second(
    shared, major, careful, seed
):
    process, model = shared
    scripts = {
        name: model.script(
            Step(speech(name, 20), tools.read("missing"), reasoning="Let me see", delay=0.04),
            Step(speech(name.upper(), 15), delay=0.04),
        )
        for name in "abc"
    }
    prompt = model.script(
        Step(speech("plan", 15), tools.todos({"Delegate": "in_progress"}), delay=0.04),
        Step("", *(tools.subagent(script) for script in scripts.values())),
        Step(
            speech("ask", 10),
            tools.shell("echo approved"),
            tools.todos({"Delegate": "completed"}),
            delay=0.04,
        ),
        Step(speech("end", 20), delay=0.04),
    )
    asked = []
    async with (
        Proxy(process.url) as proxy,
        oc.connect(proxy.url, password=process.password, directory=careful) as server,
    ):
        watched = collect(server.frames)
        cutting = asyncio.create_task(proxy.keep_cutting(Random(seed)))
        run = server.run(prompt, on_approval=lambda ask: not asked.append(ask))
        events = [event async for event in run]
        await until(lambda: of(watched, oc.Result))
        cutting.cancel()

    assert_invariants(events)
    assert warnings(events).count("gap") >= 4
    assert set(warnings(events)) == {"gap"}
    told, result = Truth.of(events).sessions, events[-1]
    for session, account in told.items():
        replies = [r for r in model.ledger if r.request.session_id == session and r.request.purpose == "step"]
        assert account.text == "".join(reply.text for reply in replies)
        assert account.thinking == "".join(reply.reasoning for reply in replies)
        calls = {id: call for reply in replies for id, call in reply.tools.items()}
        assert {id: (used.name, used.input) for id, used in account.tools.items()} == calls
        assert account.statuses == ["completed"]
    root = told.pop(run.session_id)
    assert {root.tools[child.task_id].input["prompt"]: child.text[0] for child in told.values()} == {
        script: name for name, script in scripts.items()
    }
    assert (len(asked), root.asks) == (1, {asked[0].tool_use_id: "approved"})
    assert root.tools[asked[0].tool_use_id].output == "approved\n"
    assert (result.output, root.todos) == (speech("end", 20), [("Delegate", "completed")])
    spent = model.spent() if major == 2 else model.spent("step")  # 1.x reports the title's nowhere
    assert (result.usage.tokens, result.usage.cost_usd) == (spent.tokens, pytest.approx(spent.cost_usd))
    onlooker = Truth.of(watched).sessions
    onlooker[run.session_id].asks = root.asks  # it may have come and gone between two of its reads
    assert onlooker == Truth.of(events).sessions


@pytest.mark.parametrize("major", [2])
async def test_a_reader_that_2x_cuts_off_for_stalling_loses_nothing(shared):
    process, model = shared
    stall = Stall()
    async with Proxy(process.url) as proxy, oc.connect(proxy.url, password=process.password) as server:
        events = collect(server.frames)
        run = server.run(model.script(Step(["Before ", stall, "during"], tools.read("missing")), "after"))
        await until(lambda: text(events))
        proxy.flowing.clear()
        noisy = (await server.request("POST", "/api/session", {"title": "Noise"}))["data"]["id"]

        async def make_noise(worker):
            for n in range(1000):
                await server.request("PATCH", f"/api/session/{noisy}", {"title": f"{worker}{n:>2000}"})

        await asyncio.gather(*map(make_noise, range(8)))
        stall.release()
        await server.request("POST", f"/api/experimental/session/{run.session_id}/wait")
        proxy.flowing.set()
        events = [event async for event in run]
        assert proxy.streams_opened == 2  # the proxy closed none
    assert_invariants(events)
    assert (text(events), warnings(events), events[-1].status) == ("Before duringafter", ["gap"], "completed")


async def test_sigkill_fails_the_turn_whether_or_not_the_server_comes_back(binary, major):
    async with testing.scripted_server(binary, config=ASK_FOR_SHELL[major]) as opencode:
        server, model, process = opencode.server, opencode.model, opencode.process

        async def kill_in_mid_turn(session, restart):
            child = model.script(Step(["Half ", Stall()]))
            cut_short = Step("", tools.subagent(child), tools.shell("echo never"))
            prompt = model.script(Step("Paid ", tools.read("missing")), cut_short)
            run = server.run(prompt, session=session, on_approval=lambda _: asyncio.Future())
            events = []
            run.events.subscribe(events.append)
            await until(lambda: of(events, oc.ApprovalRequested) and "Half" in text(events))
            await process.kill()
            if restart:
                await process.start()
            began, result = now(), await run
            assert now() - began < 30
            assert_invariants([event async for event in run])
            assert (result.status, result.error.kind, result.usage.complete) == (
                "failed",
                "server_gone",
                False,
            )
            assert result.usage.input_tokens >= 1000
            return run.session_id

        session = await kill_in_mid_turn(None, restart=True)
        again = [event async for event in server.run(model.script("Back again"), session=session)]
        assert_invariants(again)
        assert (text(again), again[-1].status, again[-1].usage.tokens) == ("Back again", "completed", 1050)
        await kill_in_mid_turn(session, restart=False)


@pytest.mark.parametrize("one_tree", [False, True], ids=["server", "session"])
async def test_a_late_joiner_gets_the_open_turn_with_its_subagent_and_its_ask(opencode, careful, one_tree):
    server, model, stall, allow = opencode.server.within(careful), opencode.model, Stall(), asyncio.Event()
    first = server.run(model.script("The past"))
    await first
    child = model.script(Step(["Half ", stall, "and half"]))
    prompt = model.script(Step("Go", tools.subagent(child), tools.shell("echo hi")), "Done")
    run = server.run(prompt, session=first.session_id, on_approval=lambda _: allow.wait())
    early = []
    run.events.subscribe(early.append)
    await until(lambda: of(early, oc.ApprovalRequested) and "Half" in text(early))
    async with oc.connect(server.url, password=opencode.process.password, directory=careful) as other:
        late = collect(other.session(run.session_id).frames if one_tree else other.frames)
        await until(lambda: of(late, oc.ApprovalRequested) and of(late, oc.SubagentStarted))
        stall.release()
        allow.set()
        await until(lambda: of(late, oc.Result))
    assert_invariants(late, Truth.of([event async for event in run]))


async def test_a_session_of_another_directory_is_followed_there(opencode, tmp_path):
    server, model, stall = opencode.server, opencode.model, Stall()
    run = server.within(tmp_path).run(model.script(Step(["One ", stall, "two"])))
    await stall.reached()
    events = collect(server.session(run.session_id).frames)
    await until(lambda: of(events, oc.TurnStarted))
    await asyncio.sleep(4)  # long enough to take a turn that the wrong directory calls idle for dead
    stall.release()
    await until(lambda: of(events, oc.Result))
    assert (events[-1].status, text(events)) == ("completed", "One two")


async def test_turns_that_come_and_go_inside_a_gap_reach_a_watcher(opencode):
    server, model = opencode.server, opencode.model
    old = await server.run(model.script("The past"))
    async with Proxy(server.url) as proxy, oc.connect(proxy.url, password=opencode.process.password) as other:
        watched = collect(other.frames)
        await other.run(model.script("Seen"))  # by which time the watcher has joined
        proxy.flowing.clear()
        await server.run(
            model.script(Step("", tools.subagent(model.script("Child"))), "Old session"),
            session=old.session_id,
        )
        await server.run(model.script(Step(fail=testing.Refusal())))
        proxy.cut()
        proxy.flowing.set()
        await until(lambda: len(of(watched, oc.Result)) == 3)
    assert_invariants(watched)
    results = {
        (result.status, result.output, result.usage.tokens // 1000) for result in of(watched, oc.Result)
    }
    assert results == {("completed", "Seen", 1), ("completed", "Old session", 3), ("failed", "", 0)}


@pytest.mark.parametrize("major", [2])
async def test_an_mcp_servers_question_that_is_asked_in_a_gap_surfaces(opencode, tmp_path):
    model, stall = opencode.model, Stall()
    mcp = {"app": oc.LocalMcp([sys.executable, echo_mcp.__file__, "--ask"])}
    async with (
        Proxy(opencode.server.url) as proxy,
        oc.connect(proxy.url, password=opencode.process.password, directory=tmp_path) as server,
    ):
        direct = collect(opencode.server.frames)
        prompt = model.script(Step(["Calling", stall], tools.call("app_echo")))
        run = server.run(prompt, mcp=mcp, on_question=lambda ask: {ask.questions[0].id: "Ada"})
        await stall.reached()
        proxy.flowing.clear()
        stall.release()
        await until(lambda: of(direct, oc.UserInputRequest))
        proxy.cut()
        proxy.flowing.set()
        async with asyncio.timeout(30):
            events = [event async for event in run]
    assert_invariants(events)
    assert "Ada" in of(events, oc.ToolResult)[0].output


async def test_a_compaction_and_a_fork_in_a_gap_are_billed_once_and_equal_the_history(opencode):
    server, model = opencode.server, opencode.model
    async with Proxy(server.url) as proxy, oc.connect(proxy.url, password=opencode.process.password) as other:
        watched = collect(other.frames)
        session = server.session((await other.run(model.script("Seen"), title="Given")).session_id)
        proxy.flowing.clear()
        await session.compact()
        fork = await session.fork()
        await server.run(model.script("Forked"), session=fork.id)
        proxy.cut()
        proxy.flowing.set()
        async with asyncio.timeout(60):
            await until(lambda: len(of(watched, oc.Result)) == 3)
    assert_invariants(watched)
    assert sorted(call.purpose for call in of(watched, oc.UsageEvent)) == ["compaction", "step", "step"]
    assert sum(call.usage.tokens for call in of(watched, oc.UsageEvent)) == model.spent().tokens
    assert of(watched, oc.Compaction)[0].summary
    past = await rx.concat(session.history, fork.history).pipe(op.standard(), to_list())
    assert_invariants(past, Truth.of(watched))
