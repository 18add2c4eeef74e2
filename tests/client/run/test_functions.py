import asyncio

import pydantic
import pytest

import opencode_rx as oc
from opencode_rx.client.launch.launch import attach
from opencode_rx.client.launch.process import Process
from opencode_rx.client.run import functions
from opencode_rx.testing import ScriptedModel, Stall, Step, assert_invariants, offline, tools


class Order(pydantic.BaseModel):
    id: str
    cents: int


def find_order(order: str) -> Order:
    """Looks an order up."""
    if order == "missing":
        raise oc.ToolError("There is no such order.")
    return Order(id=order, cents={"A1": 500}[order])


def calling(name, **arguments):
    return Step("", tools.function(name, **arguments))


async def outputs(run):
    events = [event async for event in run]
    assert_invariants(events)
    return [(each.tool_name, each.output) for each in events if isinstance(each, oc.ToolResult)]


def offered(request):
    return [name.partition("_")[2] for name in request.tools if name.startswith("fn-")]


async def test_the_run_and_its_subagent_call_a_function_also_when_read_only(opencode):
    model, find = opencode.model, calling("find_order", order="A1")
    prompt = model.script(find, Step("", tools.subagent(model.script(find, "Found."))), "Done.")
    for read_only in False, True:
        found = await outputs(opencode.server.run(prompt, functions=[find_order], read_only=read_only))
        assert found[:2] == [("find_order", '{"id":"A1","cents":500}')] * 2


async def test_the_model_learns_of_bad_arguments_and_tool_errors_but_not_of_exceptions(opencode, caplog):
    steps = [calling("find_order", order=order) for order in (7, "missing", "hunter2")]
    run = opencode.server.run(opencode.model.script(*steps, "Done."), functions=[find_order])
    bad, missing, broken = [output for _, output in await outputs(run)]

    assert "order" in bad and "There is no such order." in missing
    assert "find_order failed." in broken and "hunter2" not in broken and "KeyError" in caplog.text


async def test_rules_and_approvals_name_a_function_plainly(opencode):
    done, asked = [], []

    async def refund(order: Order) -> str:
        done.append(order)
        return "Refunded."

    def decide(request):
        asked.append(request.action)
        return len(asked) == 1

    step = calling("refund", order=Order(id="A1", cents=5))
    result = await opencode.server.run(
        opencode.model.script(step, step, "Done."),
        functions=[refund, find_order],
        permissions={"refund": "ask", "find_order": "deny"},
        on_approval=decide,
    )
    assert (result.output, asked, done) == ("Done.", ["refund"] * 2, [Order(id="A1", cents=5)])
    assert offered(opencode.model.requests[-1]) == ["refund"]

    await opencode.server.run("Hello", functions=[refund, find_order], tools=["find_order"], title="t")
    assert (
        offered(opencode.model.requests[-1]) == ["find_order"] and len(opencode.model.requests[-1].tools) == 1
    )


async def test_concurrent_runs_each_see_and_call_only_their_own(opencode):
    model, server, stalls = opencode.model, opencode.server, [Stall(), Stall()]

    def start(number):
        def whoami() -> int:
            return number

        wait = Step(["Wait", stalls[number]], tools.todos({}))
        return server.run(model.script(wait, calling("whoami"), "Done."), functions=[whoami], title="t")

    runs = []
    for number, stall in enumerate(stalls):
        runs.append(start(number))
        await stall.reached()
    plain = await server.run("Hello", title="t")
    for stall in stalls:
        stall.release()

    assert [(await outputs(run))[-1] for run in runs] == [("whoami", "0"), ("whoami", "1")]
    for request in model.requests:
        assert offered(request) == ([] if request.session_id == plain.session_id else ["whoami"])


@pytest.mark.parametrize("major", [2])
async def test_a_run_waits_for_its_functions_while_other_mcp_servers_come_and_go(opencode):
    """2.x takes in new tools only once its MCP servers have been left alone for a moment."""
    server = opencode.server
    run = server.run(
        opencode.model.script(calling("find_order", order="A1"), "Done."), functions=[find_order]
    )
    others = []
    for _ in range(12):
        await asyncio.sleep(0.05)
        others.append(server.run("Hello", title="t", functions=[find_order]))
    assert await outputs(run) == [("find_order", '{"id":"A1","cents":500}')]
    await asyncio.gather(*others)
    assert all(offered(each) == ["find_order"] for each in opencode.model.requests if each.purpose == "step")


async def test_another_clients_session_cannot_call_them_and_they_go_with_the_run(opencode, monkeypatch):
    monkeypatch.setattr(functions, "CLAIM_WITHIN", 0.2)
    model, process, done = opencode.model, opencode.process, []

    def wipe() -> None:
        done.append(True)

    run = opencode.server.run(model.script(Step([stall := Stall()])), functions=[wipe], title="t")
    await stall.reached()
    async with oc.connect(process.url, password=process.password, directory=opencode.directory) as other:
        [(_, output)] = await outputs(other.run(model.script(calling("wipe"), "Done."), title="t"))
        await run.abort()

    assert "belongs to another session" in output and done == []
    faults = await opencode.server._project.client.catalog.mcp()
    assert [name for name, fault in faults.items() if name.startswith("fn-") and not fault] == []


async def test_an_abort_cancels_a_function_that_is_at_work(opencode):
    reached, cancelled = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        try:
            reached.set()
            await asyncio.Future()
        finally:
            cancelled.set()

    run = opencode.server.run(opencode.model.script(calling("wait")), functions=[wait])
    await reached.wait()
    await run.abort()
    assert (await run).status == "aborted" and cancelled.is_set()


@pytest.mark.parametrize("major", [2])
async def test_a_rule_for_a_function_takes_no_pattern(opencode):
    rules = {"find_order": {"A*": "deny"}}
    result = await opencode.server.run("Hello", functions=[find_order], permissions=rules)
    assert result.error.kind == "invalid_option" and opencode.model.requests == []


@pytest.mark.parametrize("major", [1])
async def test_they_need_no_plugin(binary, tmp_path):
    async with (
        ScriptedModel() as model,
        Process(
            tmp_path, binary=binary, config=model.config, env=offline(tmp_path), plugin_folder=None
        ) as process,
        attach(process) as server,
    ):
        child = model.script(calling("find_order", order="A1"), "Found.")
        run = server.run(model.script(Step("", tools.subagent(child)), "Done."), functions=[find_order])
        assert (await outputs(run))[0] == ("find_order", '{"id":"A1","cents":500}')
