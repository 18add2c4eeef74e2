"""Turns as OpenTelemetry traces, named by the GenAI conventions.

    invoke_agent build            a turn
      chat claude-sonnet-4-5      a model call
      execute_tool task           a tool call
        invoke_agent general      a subagent, with calls of its own

The attribute names are strings because the conventions' constants are not stable yet.
"""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
from attrs import Factory, define

from opencode_rx.errors import Error
from opencode_rx.events import types as ev
from opencode_rx.events.content import Block, TextBlock, ThinkingBlock, ToolUseBlock
from opencode_rx.events.usage import Usage

try:
    from opentelemetry import trace
except ImportError as error:
    raise Error("The OpenTelemetry sink needs an extra: pip install 'opencode-rx[otel]'.") from error

Attributes = dict[str, Any]


@define
class _Open:
    span: trace.Span
    began: int
    answered: int | None = None  # of a model call: its step goes on until the tools that it asked for end

    def set(self, attributes: Attributes) -> None:
        self.span.set_attributes(_known(attributes))

    def end(self, when: int, error: str | None = None, message: str | None = None) -> None:
        if error:
            self.span.set_attribute("error.type", error)
            self.span.set_status(trace.StatusCode.ERROR, message)
        self.span.end(max(self.began, self.answered or when))


@define
class _Agent:
    """A session's turn, and what is running in it."""

    turn: _Open
    step: _Open | None = None
    tools: dict[str, _Open] = Factory(dict)

    def end_step(self, when: int, error: str | None = None) -> None:
        if self.step:
            self.step.end(when, error)
            self.step = None

    def end(self, when: int, error: str | None, message: str | None = None) -> None:
        self.end_step(when, error)
        for tool in self.tools.values():
            tool.end(when, "unfinished")
        self.turn.end(when, error, message)


class OpenTelemetry:
    """Records spans with `tracer_provider`, or the global one. Text is left out unless `content` is true."""

    def __init__(self, tracer_provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("opencode_rx", tracer_provider=tracer_provider)
        self._content = content
        self._agents: dict[tuple[str, str | None], _Agent] = {}

    async def write(self, events: Sequence[ev.Event]) -> None:
        for event in events:
            if not isinstance(event, ev.Delta):
                self._record(event)

    async def close(self) -> None:
        while self._agents:
            self._agents.popitem()[1].end(time.time_ns(), "unfinished")

    def _record(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted() | ev.TurnStarted():
                self._agent(event)
            case ev.StepStarted():
                self._step(event)
            case ev.UsageEvent():
                self._usage(event)
            case ev.AssistantMessage():
                self._message(event)
            case ev.ToolUse():
                self._tool(event)
            case ev.ToolResult():
                self._tool_result(event)
            case ev.SubagentStarted():
                self._subagent(event)
            case ev.SubagentCompleted():
                if agent := self._agents.pop((event.origin, event.child_session_id), None):
                    self._end(agent, event)
            case ev.Result():
                self._end(self._agent(event), event)
                del self._agents[event.origin, event.session_id]
            case _:
                self._note(event)

    def _start(
        self,
        operation: str,
        subject: str | None,
        event: ev.Event,
        parent: _Open | None,
        attributes: Attributes,
    ) -> _Open:
        began = _when(event)
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": event.root_session_id}
        span = self._tracer.start_span(
            f"{operation} {subject}" if subject else operation,
            trace.set_span_in_context(parent.span) if parent else None,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            _known(common | attributes),
            start_time=began,
        )
        return _Open(span, began)

    def _find(self, event: ev.Event) -> _Agent | None:
        return self._agents.get((event.origin, event.session_id))

    def _agent(self, event: ev.Event) -> _Agent:
        """The event's turn, begun now if the stream was joined after its start."""
        agent = self._find(event)
        if not agent:
            turn = self._start("invoke_agent", None, event, None, {"opencode.session.id": event.session_id})
            agent = self._agents[event.origin, event.session_id] = _Agent(turn)
        return agent

    def _chat(self, event: ev.StepStarted | ev.UsageEvent, agent: _Agent | None) -> _Open:
        model = _model(event.model)
        return self._start("chat", model["gen_ai.request.model"], event, agent.turn if agent else None, model)

    def _step(self, event: ev.StepStarted) -> None:
        agent = self._agent(event)
        agent.end_step(_when(event))
        agent.step = self._chat(event, agent)
        agent.step.set({"gen_ai.response.id": event.message_id})
        agent.turn.set(_model(event.model))
        if event.agent:
            agent.turn.span.update_name(f"invoke_agent {event.agent}")
            agent.turn.set({"gen_ai.agent.name": event.agent})

    def _usage(self, event: ev.UsageEvent) -> None:
        attributes = {**_tokens(event.usage), "opencode.purpose": event.purpose}
        agent = self._find(event)
        if agent and agent.step and event.purpose == "step":
            agent.step.set(attributes)
        else:  # OpenCode does not say when a title or a summary was begun
            call = self._chat(event, agent)
            call.set(attributes)
            call.end(call.began)

    def _message(self, event: ev.AssistantMessage) -> None:
        if (agent := self._find(event)) and agent.step:
            if self._content:
                parts = [part for block in event.blocks if (part := _part(block))]
                agent.step.set({"gen_ai.output.messages": _json([{"role": "assistant", "parts": parts}])})
            agent.end_step(_when(event))

    def _tool(self, event: ev.ToolUse) -> None:
        agent = self._agent(event)
        attributes = {
            "gen_ai.tool.name": event.tool_name,
            "gen_ai.tool.call.id": event.tool_use_id,
            "gen_ai.tool.call.arguments": _json(event.input) if self._content else None,
        }
        tool = self._start("execute_tool", event.tool_name, event, agent.turn, attributes)
        agent.tools[event.tool_use_id] = tool
        if agent.step:
            agent.step.answered = tool.began

    def _tool_result(self, event: ev.ToolResult) -> None:
        if (agent := self._find(event)) and (tool := agent.tools.pop(event.tool_use_id, None)):
            output = event.output if self._content else None
            tool.set({"gen_ai.tool.call.result": output, "process.exit.code": event.exit_code})
            tool.end(_when(event), "tool_error" if event.is_error else None, output)

    def _subagent(self, event: ev.SubagentStarted) -> None:
        parent, child = self._agent(event), event.child_session_id
        attributes = {"gen_ai.agent.name": event.agent, "opencode.session.id": child}
        call = parent.tools.get(event.task_id, parent.turn)
        self._agents[event.origin, child] = _Agent(
            self._start("invoke_agent", event.agent, event, call, attributes)
        )

    def _end(self, agent: _Agent, event: ev.Result | ev.SubagentCompleted) -> None:
        # Totals have names of their own, or a back end that adds up `gen_ai.usage` would count them twice.
        agent.turn.set(
            {
                "opencode.status": event.status,
                "opencode.total.input_tokens": event.usage.input_tokens,
                "opencode.total.output_tokens": event.usage.output_tokens,
                "opencode.total.cost_usd": event.usage.cost_usd,
                "opencode.total.complete": event.usage.complete,
            }
        )
        if event.status != "failed":
            agent.end(_when(event), None)
        elif isinstance(event, ev.Result) and event.error:
            agent.end(_when(event), event.error.kind, event.error.message if self._content else None)
        else:
            agent.end(_when(event), "failed")

    def _note(self, event: ev.Event) -> None:
        if (fields := _NOTED.get(event.type)) and (agent := self._find(event)):
            attributes = {f"opencode.{field}": getattr(event, field) for field in fields}
            agent.turn.span.add_event(f"opencode.{event.type}", _known(attributes), _when(event))


# What becomes a span event, with the fields of it that hold no text of a user's or a model's.
_NOTED = {
    "approval_requested": ("request_id", "action"),
    "approval_settled": ("request_id", "decision"),
    "user_input_request": ("request_id",),
    "user_input_settled": ("request_id", "decision"),
    "retry": ("attempt",),
    "compaction": ("message_id",),
    "warning": ("kind",),
    "error": ("kind",),
}


def _when(event: ev.Event) -> int:
    return time.time_ns() if event.time is None else event.time * 1_000_000


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _model(model: str | None) -> Attributes:
    provider, _, name = (model or "").partition("/")
    return {"gen_ai.provider.name": provider or None, "gen_ai.request.model": name or None}


def _tokens(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "opencode.cost_usd": usage.cost_usd,
    }


def _part(block: Block) -> Attributes | None:
    match block:
        case TextBlock():
            return {"type": "text", "content": block.text}
        case ThinkingBlock():
            return {"type": "reasoning", "content": block.text}
        case ToolUseBlock():
            return {
                "type": "tool_call",
                "id": block.tool_use_id,
                "name": block.tool_name,
                "arguments": block.input,
            }
    return None
