"""Serves a run's `functions` to OpenCode, as an MCP server on loopback that lasts as long as the run.

OpenCode offers an MCP server to every session of a directory. Rules hide it from our other runs, but only
the check here keeps it private: a call runs only if the run's own events show that its tree is making it.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import msgspec
from attrs import evolve

from opencode_rx.client.functions import mcp
from opencode_rx.client.functions.function import Function, ToolError
from opencode_rx.client.functions.mcp import FunctionCall, McpReply, ReadBody, Toolbox
from opencode_rx.client.inputs.mcp import RemoteMcp
from opencode_rx.client.options import Options
from opencode_rx.client.permissions.matching import matches
from opencode_rx.client.permissions.rules import CUSTOM, Rule
from opencode_rx.client.run.compile_rules import READ_ONLY
from opencode_rx.client.run.mcp_servers import Registry
from opencode_rx.errors import OptionError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Block, ToolUseBlock

CLAIM_WITHIN = 15  # seconds for the event of a call to arrive, which a gap in the stream can delay


class FunctionServer:
    """The functions of one run. Give `see` all of the run's events."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.name: str | None = None  # of the MCP server, once it is connected
        self._functions = {function.name: function for function in functions}
        self._authorization = f"Bearer {secrets.token_urlsafe(32)}"
        self._unclaimed: dict[str | None, ev.ToolUse] = {}  # the calls that we expect, by their ids
        self._asking: dict[str, str | None] = {}  # the calls that wait for approval, by request id
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def serving(self, registry: Registry) -> AsyncIterator[None]:
        """Listens, and connects OpenCode, for the length of an `async with`."""
        from opencode_rx.client.functions import listener  # a web server is slow to import

        async with listener.listen(self._answer) as port:
            server = RemoteMcp(listener.loopback_url(port), {"Authorization": self._authorization})
            shown = [(each.name, each.description, each.schema) for each in self._functions.values()]
            async with registry.private(server, msgspec.json.encode(shown)) as self.name:
                yield

    def named_in(self, options: Options) -> Options:
        """Returns `options` with the functions under OpenCode's names for them, in its rules and tools."""
        for rule in options.permissions:
            if rule.pattern != "*" and rule.tool.removeprefix(CUSTOM) in self._functions:
                raise OptionError(f"The rule for the function {rule.tool} cannot have a pattern.")
        rules = [
            Rule(name, rule.effect, rule.pattern)
            for rule in options.permissions
            for name in self._full_names(rule.tool)
        ]
        tools = options.tools
        if tools is not None:
            tools = tuple(name for tool in tools for name in self._full_names(tool))
        elif options.read_only:  # whoever passes a function means it to be offered
            tools = (*READ_ONLY, f"{self.name}_*")
        return evolve(options, permissions=rules, tools=tools)

    def see(self, event: ev.Event) -> ev.Event:
        """Notes which calls are under way, and returns `event` with the functions under their own names."""
        match event:
            case ev.ToolUse() if self._is_ours(event.tool_name):
                self._unclaimed[event.tool_use_id] = event
            case ev.ToolResult():
                self._unclaimed.pop(event.tool_use_id, None)
            case ev.ApprovalRequested():
                self._asking[event.request_id] = event.tool_use_id
            case ev.ApprovalSettled() if event.decision == "approved":
                self._asking.pop(event.request_id, None)
        self._changed.set()
        return self._renamed(event)

    def _full_names(self, tool: str) -> list[str]:
        """Returns what a rule's `tool` stands for. A pattern keeps its other meanings too."""
        pattern = tool.removeprefix(CUSTOM)
        if tool == "*":
            return [tool]
        ours = [f"{self.name}_{name}" for name in self._functions if matches(pattern, name)]
        return ours if pattern in self._functions else [tool, *ours]

    def _is_ours(self, tool: str) -> bool:
        return tool.startswith(f"{self.name}_")

    def _short(self, tool: str) -> str:
        return tool.removeprefix(f"{self.name}_")

    def _renamed(self, event: ev.Event) -> ev.Event:
        match event:
            case ev.ToolInputStarted() | ev.ToolUse() | ev.ToolResult():
                return evolve(event, tool_name=self._short(event.tool_name))
            case ev.AssistantMessage():
                return evolve(event, blocks=tuple(map(self._renamed_block, event.blocks)))
            case ev.ApprovalRequested():
                return evolve(event, action=self._short(event.action))
        return event

    def _renamed_block(self, block: Block) -> Block:
        if isinstance(block, ToolUseBlock):
            return evolve(block, tool_name=self._short(block.tool_name))
        return block

    async def _answer(self, method: str, authorization: str, read: ReadBody) -> McpReply:
        is_known = secrets.compare_digest(
            authorization.encode(errors="replace"), self._authorization.encode()
        )
        return await mcp.respond(Toolbox(self._functions, self._run) if is_known else None, method, read)

    async def _run(self, call: FunctionCall) -> str:
        parsed = call.function.parse(call.arguments)
        try:
            async with asyncio.timeout(CLAIM_WITHIN):
                while not self._claim(call):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise ToolError(f"{call.function.name} belongs to another session.") from None
        return await call.function.call(parsed)

    def _claim(self, call: FunctionCall) -> bool:
        """Uses up the event of this call, if it has come. 1.x names no session, so there the input tells."""
        for id, use in self._unclaimed.items():
            is_same = use.session_id == call.session_id if call.session_id else use.input == call.arguments
            is_approved = id not in self._asking.values()
            if is_same and is_approved and self._short(use.tool_name) == call.function.name:
                del self._unclaimed[id]
                return True
        return False
