import asyncio
import socket
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Annotated, Literal

import aiohttp
import attrs
import httpx2
import msgspec
import pydantic
import pytest
from aiohttp import web
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Actor, Agent, Allow, AppTools, Ask, Engine, Host, ToolError, Turn
from opencode_rx.engine.app_tools import LIFETIME
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.engine.support import ADA, BOB, decisions, log, nth, of, turn

SECRET = "a secret for the tests"
REFUND = {"order": "A1", "cents": 500}
only_v2 = pytest.mark.parametrize("major", [2])


@attrs.frozen
class Address:
    city: str


def shop(url, done):
    app = AppTools(url, secret=SECRET)

    @app.read()
    async def find_order(turn: Turn, order: str) -> dict:
        """Looks an order up."""
        if order == "missing":
            raise ToolError("There is no such order.")
        await turn.ui("Order", {"order": order, "size": {"A1": 1}[order]})
        return {"order": order, "for": turn.actor.id, "shop": turn.context}

    @app.read(roles=["staff"])
    def stock(size: Literal["S", "L"] = "S", near: Address | None = None) -> str:
        return f"3 of {size}"

    @app.action()
    async def refund(order: str, cents: Annotated[int, msgspec.Meta(gt=0)]) -> str:
        done.append((order, cents))
        return "Refunded."

    return app


class Shop(Host):
    def __init__(self, server, root):
        super().__init__(server)
        self.root, self.verdict, self.revoked = root, Ask(), False

    async def directory(self, turn):
        (folder := self.root / turn.actor.id).mkdir(exist_ok=True)
        return str(folder)

    async def policy(self, turn, request):
        return self.verdict

    async def roles(self, actor):
        return () if self.revoked else actor.roles


@pytest.fixture
async def app(opencode, tmp_path):
    """One engine runs the turns, and another on the same store serves their tools."""
    listener = socket.create_server(("127.0.0.1", 0))
    url, done = f"http://127.0.0.1:{listener.getsockname()[1]}/tools", []
    host, store_url = Shop(opencode.server, tmp_path), f"sqlite:///{tmp_path}/engine.db"
    async with (
        stores.open(store_url) as one,
        stores.open(store_url) as two,
        Engine(one, host, tools=shop(url, done)) as engine,
        Engine(two, host, tools=(served := shop(url, done))) as other,
    ):

        async def serve(request):
            tokens.append(request.headers.get("Authorization"))
            return await other.serve_tools(request)

        routes, tokens = web.Application(), []
        routes.router.add_route("*", "/tools", serve)
        await (runner := web.AppRunner(routes)).setup()
        await web.SockSite(runner, listener).start()
        yield SimpleNamespace(
            engine=engine, url=url, tools=served, done=done, tokens=tokens, host=host, model=opencode.model
        )
        for run in await engine.live_runs():
            await engine.cancel(Actor(run.actor_id), run.id)
            await engine.result(Actor(run.actor_id), run.id)
        await runner.cleanup()


def token(source, actor="ada", key="default"):
    with source.token(actor, key) as signed:
        return f"Bearer {signed}"


@asynccontextmanager
async def client(app, actor=ADA, key="default"):
    """The official MCP client, with the token that OpenCode would have."""
    async with (
        httpx2.AsyncClient(
            headers={"Authorization": token(app.tools, actor.id, key)}, trust_env=False
        ) as http,
        streamable_http_client(app.url, http_client=http) as streams,
        ClientSession(*streams[:2]) as session,
    ):
        await session.initialize()
        yield session


async def call(app, session_id, name, arguments, **who):
    async with client(app, **who) as session:
        result = await session.call_tool(
            name, arguments, meta=session_id and {"ai.opencode/sessionID": session_id}
        )
    return ("refused: " if result.is_error else "") + result.content[0].text


async def running(app, actor=ADA, **how):
    """A turn that stays under way, and its session."""
    run = await app.engine.send(actor, app.model.script(Step(["Wait ", Stall()])), **how)
    return run, (await nth(app.engine, run, oc.TextDelta, actor=actor)).session_id


async def test_a_read_runs_unasked_also_in_a_subagent_and_pushes_ui(app):
    find = Step("", tools.call("app_find_order", order="A1"))
    child = app.model.script(find, "Found.")
    run = await turn(
        app.engine, app.model.script(find, Step("", tools.subagent(child)), "Done."), context="north"
    )

    assert_invariants(events := await log(app.engine, run))
    found = [result.output for result in of(events, oc.ToolResult) if result.tool_name == "app_find_order"]
    assert found == ['{"order":"A1","for":"ada","shop":"north"}'] * 2 and decisions(events) == []
    assert [ui.component for ui in of(events, oc.Ui)] == ["Order"] * 2
    assert {name for name in app.model.requests[0].tools if "app" in name} == {"app_find_order", "app_refund"}


async def test_an_action_runs_when_approved_and_not_when_refused(app):
    engine, refund = app.engine, Step("", tools.call("app_refund", **REFUND))
    run = await engine.send(ADA, app.model.script(refund, refund, "Done."))
    ask = await nth(engine, run, oc.ApprovalRequested)
    assert (ask.action, ask.arguments, app.done) == ("refund", REFUND, [])
    await engine.approve(ADA, run.id, ask.request_id)
    await engine.reject(ADA, run.id, (await nth(engine, run, oc.ApprovalRequested, 2)).request_id)

    assert [result.is_error for result in of(await log(engine, run), oc.ToolResult)] == [False, True]
    assert app.done == [("A1", 500)]


async def test_remembering_an_action_covers_the_same_arguments_only(app):
    same, more = (Step("", tools.call("app_refund", order="A1", cents=cents)) for cents in (500, 9000))
    run = await app.engine.send(ADA, app.model.script(same, same, more, "Done."))
    ask = await nth(app.engine, run, oc.ApprovalRequested)
    await app.engine.approve(ADA, run.id, ask.request_id, remember=True)
    await nth(app.engine, run, oc.ApprovalRequested, 3)

    assert [ask.request.arguments["cents"] for ask in await app.engine.asks(ADA)] == [9000]
    assert app.done == [("A1", 500)] * 2


@only_v2
async def test_an_approval_is_good_for_those_arguments_once(app):
    # OpenCode's own call is held up in the route, so that the test's calls come first.
    release = asyncio.Event()
    roles = app.host.roles

    async def slow_for_opencode(actor):
        app.host.roles = roles
        reached.set()
        await release.wait()
        return ()

    reached = asyncio.Event()
    run = await app.engine.send(ADA, app.model.script(Step("", tools.call("app_refund", **REFUND)), "Done."))
    ask = await nth(app.engine, run, oc.ApprovalRequested)
    assert "no unused approval" in await call(app, ask.session_id, "refund", REFUND)
    app.host.roles = slow_for_opencode
    await app.engine.approve(ADA, run.id, ask.request_id)
    await reached.wait()

    assert "no unused approval" in await call(app, ask.session_id, "refund", {**REFUND, "cents": 501})
    racing = await asyncio.gather(*[call(app, ask.session_id, "refund", REFUND) for _ in range(4)])
    release.set()
    assert racing.count("Refunded.") == 1 and app.done == [("A1", 500)]
    assert "no unused approval" in of(await log(app.engine, run), oc.ToolResult)[0].output


@only_v2
@pytest.mark.parametrize(("verdict", "runs"), [(Allow(), 1), (Ask(), 1), (Ask("admin"), 0)], ids=repr)
async def test_a_policy_or_opencodes_own_interface_can_approve_but_not_for_a_role(
    app, opencode, verdict, runs
):
    app.host.verdict = verdict
    run = await app.engine.send(ADA, app.model.script(Step("", tools.call("app_refund", **REFUND)), "Done."))
    if verdict != Allow():
        await opencode.server._project.client.reply(await nth(app.engine, run, oc.ApprovalRequested), True)
    await app.engine.result(ADA, run.id)
    assert len(app.done) == runs


@only_v2
async def test_a_call_runs_only_inside_a_running_turn_of_the_tokens_actor_and_server(app):
    (run, mine), (_, bobs), order = await running(app), await running(app, BOB), {"order": "A1"}

    assert '"for":"ada"' in await call(app, mine, "find_order", order)
    for session, who in (
        (bobs, {}),
        ("ses_unknown", {}),
        (None, {}),
        (mine, {"key": "other"}),
        (mine, {"actor": BOB}),
    ):
        assert "does not belong to a running turn" in await call(app, session, "find_order", order, **who)
    assert "no unused approval" in await call(app, mine, "refund", REFUND)
    await app.engine.cancel(ADA, run.id)
    assert "does not belong" in await call(app, mine, "find_order", order)
    await app.engine.result(ADA, run.id)
    assert "does not belong" in await call(app, mine, "find_order", order)


@only_v2
async def test_roles_and_the_allow_list_apply_as_they_stand_at_the_call(app):
    _, session = await running(app, Actor("ada", ["staff"]), agent=Agent(tools=["stock"]))

    assert app.model.requests[0].tools == ["app_stock"]
    assert await call(app, session, "stock", {"size": "L", "near": {"city": "Oslo"}}) == "3 of L"
    assert "not allowed" in await call(app, session, "find_order", {"order": "A1"})
    app.host.revoked = True
    assert "not allowed" in await call(app, session, "stock", {})


@only_v2
async def test_the_model_learns_of_bad_arguments_and_tool_errors_but_not_of_exceptions(app, caplog):
    _, session = await running(app)
    for arguments, said in [
        ({"order": 1}, "Expected `str`"),
        ({"order": "A1", "turn": "mine"}, "unknown field"),
        ({"order": "missing"}, "refused: There is no such order."),
        ({"order": "hunter2"}, "refused: find_order failed."),
    ]:
        assert said in await call(app, session, "find_order", arguments)
    assert "no tool" in await call(app, session, "other", {}) and "KeyError" in caplog.text


@only_v2
async def test_the_list_has_each_tools_schema(app):
    async with client(app) as session:
        listed = {tool.name: tool for tool in (await session.list_tools()).tools}

    assert listed["find_order"].description == "Looks an order up."
    assert listed["find_order"].input_schema["properties"] == {"order": {"type": "string"}}
    assert "Address" in listed["stock"].input_schema["$defs"]
    assert [tool.annotations.read_only_hint for tool in listed.values()] == [True, True, False]


@only_v2
async def test_the_route_refuses_a_bad_token_and_a_bad_body(app, monkeypatch):
    past = time.time() - LIFETIME
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: past)
        expired = token(app.tools)
    head, _, signature = token(app.tools).split(".")
    altered = ".".join([head, token(app.tools, "bob").split(".")[1], signature])
    foreign = token(AppTools(app.url, secret="another long secret"))
    ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
    async with aiohttp.ClientSession() as http:

        async def status(authorization, body=ping, method="POST"):
            headers = {"Authorization": authorization} if authorization else {}
            async with http.request(method, app.url, data=body, headers=headers) as response:
                return response.status

        assert [await status(bad) for bad in (None, "Bearer é", altered, expired, foreign)] == [401] * 5
        assert [await status(token(app.tools), body) for body in (ping, "{", "[]", "[" * 10**5)] == [
            200,
            400,
            400,
            400,
        ]
        assert await status(token(app.tools), None, "GET") == 405


def test_a_token_is_renewed_half_way_and_always_has_half_its_life_left(monkeypatch):
    app, tokens = AppTools("http://127.0.0.1/tools", secret=SECRET), []
    start = int(time.time()) // LIFETIME * LIFETIME
    for age in 0, LIFETIME // 2 - 1, LIFETIME // 2:
        monkeypatch.setattr(time, "time", lambda age=age: start + age)
        tokens.append(token(app))
    assert tokens[0] == tokens[1] != tokens[2]


@only_v2
async def test_a_renewal_waits_for_the_turns_that_use_the_old_token(app, monkeypatch):
    clock = SimpleNamespace(time=lambda: start)
    monkeypatch.setattr("opencode_rx.engine.app_tools.time", clock)
    start = time.time() + LIFETIME
    long, _ = await running(app)
    start += LIFETIME // 2

    for _ in "overlapping", "alone":
        run = await turn(
            app.engine, app.model.script(Step("", tools.call("app_find_order", order="A1")), "Done.")
        )
        assert [result.is_error for result in of(await log(app.engine, run), oc.ToolResult)] == [False]
        await app.engine.cancel(ADA, long.id)
        await app.engine.result(ADA, long.id)
    assert app.tokens[-1] != app.tokens[0]


@only_v2
async def test_two_actors_cannot_share_a_directory(app, tmp_path):
    app.host.directory = lambda turn: asyncio.sleep(0, f"{tmp_path}{'/' * (turn.actor == BOB)}")
    assert (await turn(app.engine, "Hello")).status == "completed"
    assert "own `Host.directory`" in (await turn(app.engine, "Hello", BOB)).error.message


@pytest.mark.parametrize("major", [1])
async def test_a_1x_without_our_plugin_is_a_clear_error(app, monkeypatch):
    monkeypatch.setattr(oc.Server, "has_plugin", lambda _: asyncio.sleep(0, False))
    assert "install-plugin" in (await turn(app.engine, "Hello")).error.message
    assert app.model.requests == []


class Receipt(pydantic.BaseModel):
    key: str


async def test_the_engine_serves_them_itself_through_a_restart_and_a_secret_is_no_obstacle(
    opencode, sqlite_url, tmp_path
):
    process, password, seen = opencode.process, opencode.process.password, []
    app = AppTools(secret=SECRET)

    @app.action()
    def store_key(receipt: Receipt) -> Receipt:
        seen.append(receipt.key)
        return Receipt(key="stored")

    child = opencode.model.script(Step("", tools.function("store_key", receipt={"key": password})), "Stored.")
    async with (
        stores.open(sqlite_url) as store,
        oc.connect(process.url, password=password, directory=tmp_path) as server,
    ):
        async with Engine(store, Host(server), tools=app) as engine:
            run = await engine.send(ADA, opencode.model.script(Step("", tools.subagent(child)), "Done."))
            ask = await nth(engine, run, oc.ApprovalRequested)
        async with Engine(store, Host(server), tools=app) as engine:
            await engine.approve(ADA, run.id, ask.request_id)
            events = await log(engine, run)

    assert (ask.arguments, seen) == ({"receipt": {"key": "[redacted]"}}, [password])
    assert of(events, oc.ToolResult)[0].output == '{"key":"stored"}' and "_opencode_session" not in str(
        events
    )


def test_a_rule_that_names_a_tool_can_make_it_stricter_but_not_looser():
    given = [oc.Rule("*", "deny"), oc.Rule("find_order", "deny"), oc.Rule("app_refund", "allow")]
    rules = shop(None, []).rules(Agent(), ["staff"], [*given, oc.Rule("tool:stock", "ask")])
    assert rules == [oc.Rule("app_*", "deny"), oc.Rule("app_stock", "ask"), oc.Rule("app_refund", "ask")]


async def test_tools_on_a_shared_store_need_a_secret(store, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENCODE_RX_TOOLS_SECRET", raising=False)
    Engine(store, Host(), tools=AppTools("http://127.0.0.1/tools"))
    async with stores.open(f"sqlite:///{tmp_path}/engine.db") as shared:
        with pytest.raises(oc.OptionError, match="secret"):
            Engine(shared, Host(), tools=AppTools("http://127.0.0.1/tools"))


def test_a_tool_needs_types_and_a_name_of_its_own():
    def untyped(order): ...

    def shell(command: str): ...

    def opaque(handle: socket.socket): ...

    for function in untyped, shell, opaque, lambda: None:
        with pytest.raises(oc.OptionError):
            AppTools("http://127.0.0.1/tools").read()(function)


async def test_the_hosts_list_of_tools_names_them_as_an_agents_does(app):
    async def options(turn):
        return {"tools": ["read", "find_order"]}

    app.host.options = options
    script = app.model.script(Step("", tools.call("app_find_order", order="A1")), "Found.")
    for agent in None, Agent(tools=["find_order", "refund"]), Agent(tools=["*"]):
        events = await log(app.engine, await app.engine.send(ADA, script, agent=agent))
        assert [result.is_error for result in of(events, oc.ToolResult)] == [False]
