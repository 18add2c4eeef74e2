"""Whether a call of an application tool may run. Any process can serve it, so all is read from the store."""

import asyncio
from contextlib import suppress
from typing import Any
from uuid import uuid4

from attrs import evolve

from opencode_rx.client.server import Server
from opencode_rx.engine.context import Setup
from opencode_rx.engine.errors import ToolError
from opencode_rx.engine.state.records import AskRecord, ThreadRecord
from opencode_rx.engine.state.tables import digest
from opencode_rx.engine.tools.registry import Tool
from opencode_rx.engine.types import Actor
from opencode_rx.errors import ServerError
from opencode_rx.events.types import ApprovalRequested

_GRACE = 2  # seconds: a call that was approved in OpenCode's own interface can get here before the news does
_OUTSIDE = "This call does not belong to a running turn."


async def call(setup: Setup, tool: Tool, arguments: Any, actor_id: str, server_key: str, session: str) -> str:
    running = {
        thread.session.session_id: thread
        for thread in await setup.records.running(actor_id)
        if thread.session and thread.session.server_key == server_key and _running(thread)
    }
    runs = await setup.records.load(thread.history[-1] for thread in running.values())
    if not runs:
        raise ToolError(_OUTSIDE)
    server = (await setup.host.place(runs[0].actor)).server
    thread = running.get(await _root(server, session, running))
    if not (thread and thread.session and (run := next((r for r in runs if r.thread_id == thread.id), None))):
        raise ToolError(_OUTSIDE)
    actor = Actor(actor_id, await setup.host.roles(run.actor))
    if not tool.permits(run.agent, actor.roles):
        raise ToolError(f"{tool.name} is not allowed here.")
    parsed = tool.parse(arguments)
    if tool.action:
        await _spend(setup, run.id, tool, arguments)
    turn = await setup.turn(evolve(run, actor=actor))
    turn.session_id = thread.session.session_id
    turn.server = server.within(thread.session.directory) if thread.session.directory else server
    return await tool.call(turn, parsed)


def _running(thread: ThreadRecord) -> bool:
    return bool(thread.active and thread.active.prompt_id and not thread.active.stop)


async def _root(server: Server, session: str, roots: dict[str, ThreadRecord]) -> str:
    """A subagent names its own session."""
    with suppress(ServerError):
        while session not in roots and (parent := await server.session(session).parent()):
            session = parent.id
    return session


async def _spend(setup: Setup, run_id: str, tool: Tool, arguments: Any) -> None:
    asks, call_id = setup.records.asks, uuid4().hex

    def spend(record: AskRecord | None) -> AskRecord:
        assert record
        return evolve(record, spent_on=call_id) if _unspent(record) else record

    matching = [record for record in await asks.under(run_id) if _about(record, tool, arguments)]
    for record in sorted(matching, key=lambda record: record.decision is None):
        key = run_id, record.request.request_id
        with suppress(TimeoutError):
            async with asyncio.timeout(None if record.decision else _GRACE):
                await asks.until(lambda held: not held or held.decision, *key)
        if (await asks.update(spend, *key)).spent_on == call_id:
            return
    raise ToolError(f"{tool.name} has no unused approval for these arguments.")


def _about(record: AskRecord, tool: Tool, arguments: Any) -> bool:
    request = record.request
    if not (record.app and isinstance(request, ApprovalRequested)):
        return False
    return request.action == tool.name and digest(request.arguments) == digest(arguments)


def _unspent(record: AskRecord) -> bool:
    """Whoever has OpenCode's password can approve there, so that is not enough where a role must approve."""
    decision = record.decision
    if not decision or decision.kind != "approved" or record.spent_on:
        return False
    return not (decision.outside and record.event["approver"])
