"""Serves the calls of application tools. Any process can serve one, so all is read from the store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import cast
from uuid import uuid4

from attrs import evolve

from opencode_rx.client.functions import mcp
from opencode_rx.client.functions.function import ToolError
from opencode_rx.client.functions.listener import listen, loopback_url
from opencode_rx.client.functions.mcp import FunctionCall, McpReply, ReadBody, Toolbox
from opencode_rx.client.server import Server
from opencode_rx.client.session import Session
from opencode_rx.engine.app_tools import AppTools
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import AskRecord, Records, RunRecord, ThreadRecord
from opencode_rx.engine.state.tables import digest
from opencode_rx.engine.types import Actor
from opencode_rx.errors import ServerError
from opencode_rx.events.types import ApprovalRequested
from opencode_rx.storage.sessions import Binding

_GRACE = 2  # seconds: a call that was approved in OpenCode's own interface can get here before the news does
_OUTSIDE = "This call does not belong to a running turn."


async def answer(services: Services, method: str, authorization: str, read: ReadBody) -> McpReply:
    """Answers one HTTP request of OpenCode's MCP client."""
    tools = services.tools
    if tools is None:
        return McpReply(404)
    bearer = tools.bearer(authorization)
    if bearer is None:
        return await mcp.respond(None, method, read)
    toolbox = Toolbox(
        {name: tool.function for name, tool in tools.named.items()},  # each run's rules narrow the list
        partial(_call, services, tools, *bearer),
        frozenset(name for name, tool in tools.named.items() if not tool.action),
    )
    return await mcp.respond(toolbox, method, read)


@asynccontextmanager
async def serving(services: Services) -> AsyncIterator[str]:
    """Gives the tools' URL. Unless the application serves them, this does so on loopback.

    OpenCode keeps that URL through a restart or takeover of ours. So the port is kept in the store, and
    all the engines of a machine listen on it together.
    """
    if services.tools and services.tools.url:
        yield services.tools.url
        return
    ports, handler = services.records.ports, partial(answer, services)
    async with AsyncExitStack() as stack:

        async def bind(known: int | None) -> int:
            await stack.aclose()  # another engine may have stored its port first
            if known:
                with suppress(OSError):  # some other program has it by now
                    return await stack.enter_async_context(listen(handler, known, shared=True))
            return await stack.enter_async_context(listen(handler, shared=True))

        yield loopback_url(await ports.update(bind, "tools"))


async def _call(
    services: Services, tools: AppTools, actor_id: str, server_key: str, call: FunctionCall
) -> str:
    """Checks the turn, the actor's roles, the arguments and the approval, and then calls the function."""
    function, tool = call.function, tools.named[call.function.name]
    run, session, server = await _find_turn(services, actor_id, server_key, call.session_id)
    actor = Actor(actor_id, await services.host.roles(run.actor))
    if not tool.permits(run.agent, actor.roles):
        raise ToolError(f"{function.name} is not allowed here.")
    parsed = function.parse(call.arguments)
    if tool.action:
        await _spend_approval(services.records, run, call, server)
    turn = await services.turn(evolve(run, actor=actor))
    turn.session_id = session.session_id
    turn.server = server.within(session.directory) if session.directory else server
    return await function.call(parsed, turn)


async def _find_turn(
    services: Services, actor_id: str, server_key: str, caller: str | None
) -> tuple[RunRecord, Binding, Server]:
    """Finds the actor's running turn in whose session, or in one of whose subagents, the call was made."""
    running = {
        thread.session.session_id: (run, thread.session)
        for thread, run in await services.records.running(actor_id)
        if thread.session and thread.session.server_key == server_key and _is_prompted(thread)
    }
    if not (running and caller):
        raise ToolError(_OUTSIDE)
    any_run, _ = next(iter(running.values()))
    server = (await services.host.place(any_run.actor)).server
    session: Session | None = server.session(caller)
    with suppress(ServerError):
        while session:
            if session.id in running:
                return *running[session.id], server
            session = await session.parent()
    raise ToolError(_OUTSIDE)


def _is_prompted(thread: ThreadRecord) -> bool:
    return bool(thread.active and thread.active.prompt_id and not thread.active.stop)


async def _spend_approval(records: Records, run: RunRecord, call: FunctionCall, server: Server) -> None:
    """Uses up one approval of this tool with these arguments. Raises `ToolError` if there is none."""
    call_id = uuid4().hex

    def spend(ask: AskRecord | None) -> AskRecord:
        assert ask
        return evolve(ask, spent_on=call_id) if _is_unspent(ask) else ask

    matching = [ask for ask in await records.asks.under(run.key) if _is_about(ask, call, server)]
    for ask in sorted(matching, key=lambda each: each.decision is None):
        key = run.key, ask.event.request_id
        if not ask.decision:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GRACE):
                    await records.asks.until(lambda held: not held or held.decision, *key)
        if (await records.asks.update(spend, *key)).spent_on == call_id:
            return
    raise ToolError(f"{call.function.name} has no unused approval for these arguments.")


def _is_about(ask: AskRecord, call: FunctionCall, server: Server) -> bool:
    """An approval has the arguments as the person saw them, so the call's are redacted in the same way."""
    if not (ask.app and isinstance(ask.event, ApprovalRequested) and ask.event.action == call.function.name):
        return False
    as_seen = cast(ApprovalRequested, server.redact(evolve(ask.event, arguments=call.arguments)))
    return digest(as_seen.arguments) == digest(ask.event.arguments)


def _is_unspent(ask: AskRecord) -> bool:
    if not ask.decision or ask.decision.kind != "approved" or ask.spent_on:
        return False
    # Anyone who has OpenCode's password can approve in its own interface, which a role must not rest on.
    return not (ask.decision.outside and ask.approver)
