"""Turns as OpenTelemetry traces, named by the GenAI conventions.

invoke_agent build            a turn
  chat claude-sonnet-4-5      a model call
  execute_tool task           a tool call
    invoke_agent general      a subagent, with calls of its own
"""

import time
from collections.abc import Sequence

from attrs import Factory, define

from opencode_rx.errors import Error
from opencode_rx.events import types as ev
from opencode_rx.sinks.otel.attributes import (
    SPAN_EVENTS,
    Attributes,
    input_messages,
    known,
    of_call,
    of_ending,
    of_model,
    output_messages,
)

try:
    from opentelemetry import trace
except ImportError as error:
    raise Error("The OpenTelemetry sink needs an extra: pip install 'opencode-rx[otel]'.") from error

_MILLISECOND = 1_000_000  # in nanoseconds


@define
class _Span:
    """A span that has not ended."""

    span: trace.Span
    began: int
    answered: int | None = None  # when a model call ended; its step lasts until its tools have ended too

    def set(self, attributes: Attributes) -> None:
        self.span.set_attributes(known(attributes))

    def end(self, when: int, error: str | None = None, message: str | None = None) -> None:
        if error:
            self.span.set_attribute("error.type", error)
            self.span.set_status(trace.StatusCode.ERROR, message)
        self.span.end(max(self.began, self.answered or when))


@define
class _Agent:
    """A session's turn, and what is running in it."""

    turn: _Span
    step: _Span | None = None
    prompts: list[ev.UserMessage] = Factory(list)
    tools: dict[str, _Span] = Factory(dict)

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
    """Records each turn as a trace, with `tracer_provider` or else the global one.

    Text from users, models and tools is left out unless `content` is true.

    Example:
        await oc.drain(run.events, sinks.OpenTelemetry())
    """

    def __init__(self, tracer_provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("opencode_rx", tracer_provider=tracer_provider)
        self._content = content
        self._agents: dict[tuple[str, str | None], _Agent] = {}

    async def write(self, events: Sequence[ev.Event]) -> None:
        """Starts and ends the spans that the events call for."""
        for event in events:
            if not isinstance(event, ev.Delta):
                self._record(event)

    async def close(self) -> None:
        """Ends the spans that are still open, with the error `unfinished`."""
        while self._agents:
            self._agents.popitem()[1].end(time.time_ns(), "unfinished")

    def _record(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted():
                self._agent(event)
            case ev.TurnStarted():
                self._agent(event).turn.set({"opencode.directory": event.directory})
            case ev.UserMessage():
                self._prompt(event)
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
                agent = self._agents.pop((event.origin, event.child_session_id), None)
                if agent:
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
        parent: _Span | None,
        attributes: Attributes,
        earlier_ms: int = 0,
    ) -> _Span:
        began = _when(event) - earlier_ms * _MILLISECOND
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": event.root_session_id}
        span = self._tracer.start_span(
            f"{operation} {subject}" if subject else operation,
            trace.set_span_in_context(parent.span) if parent else None,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            known(common | attributes),
            start_time=began,
        )
        return _Span(span, began)

    def _find(self, event: ev.Event) -> _Agent | None:
        return self._agents.get((event.origin, event.session_id))

    def _agent(self, event: ev.Event) -> _Agent:
        """Returns the event's turn. If the stream was joined after its start, the turn's span begins here."""
        agent = self._find(event)
        if not agent:
            turn = self._start("invoke_agent", None, event, None, {"opencode.session.id": event.session_id})
            agent = self._agents[event.origin, event.session_id] = _Agent(turn)
        return agent

    def _chat(
        self, event: ev.StepStarted | ev.UsageEvent, agent: _Agent | None, earlier_ms: int = 0
    ) -> _Span:
        model = of_model(event.model)
        parent = agent.turn if agent else None
        return self._start("chat", model["gen_ai.request.model"], event, parent, model, earlier_ms)

    def _prompt(self, event: ev.UserMessage) -> None:
        self._note(event)
        agent = self._find(event)
        if agent and self._content:
            agent.prompts.append(event)
            agent.turn.set({"gen_ai.input.messages": input_messages(agent.prompts)})

    def _step(self, event: ev.StepStarted) -> None:
        agent = self._agent(event)
        agent.end_step(_when(event))
        agent.step = self._chat(event, agent)
        agent.step.set({"gen_ai.response.id": event.message_id})
        agent.turn.set(of_model(event.model))
        if event.agent:
            agent.turn.span.update_name(f"invoke_agent {event.agent}")
            agent.turn.set({"gen_ai.agent.name": event.agent})

    def _usage(self, event: ev.UsageEvent) -> None:
        agent = self._find(event)
        if agent and agent.step and event.purpose == "step":
            agent.step.set(of_call(event))
        else:  # a title or a summary, which is reported only once it is done
            call = self._chat(event, agent, event.duration_ms or 0)
            call.set(of_call(event))
            call.end(_when(event))

    def _message(self, event: ev.AssistantMessage) -> None:
        agent = self._find(event)
        if agent and agent.step:
            if self._content:
                agent.step.set({"gen_ai.output.messages": output_messages(event)})
            agent.end_step(_when(event))

    def _tool(self, event: ev.ToolUse) -> None:
        agent = self._agent(event)
        attributes: Attributes = {
            "gen_ai.tool.name": event.tool_name,
            "gen_ai.tool.call.id": event.tool_use_id,
            "opencode.tool.kind": event.kind,
        }
        if self._content:
            attributes |= {"gen_ai.tool.call.arguments": event.input, "opencode.tool.target": event.target}
        tool = self._start("execute_tool", event.tool_name, event, agent.turn, attributes)
        agent.tools[event.tool_use_id] = tool
        if agent.step:
            agent.step.answered = tool.began

    def _tool_result(self, event: ev.ToolResult) -> None:
        agent = self._find(event)
        if agent and event.tool_use_id in agent.tools:
            tool = agent.tools.pop(event.tool_use_id)
            output = event.output if self._content else None
            tool.set(
                {
                    "gen_ai.tool.call.result": output,
                    "process.exit.code": event.exit_code,
                    "opencode.tool.duration_ms": event.duration_ms,
                }
            )
            tool.end(_when(event), "tool_error" if event.is_error else None, output)

    def _subagent(self, event: ev.SubagentStarted) -> None:
        parent, child = self._agent(event), event.child_session_id
        attributes = {"gen_ai.agent.name": event.agent, "opencode.session.id": child}
        call = parent.tools.get(event.task_id, parent.turn)
        self._agents[event.origin, child] = _Agent(
            self._start("invoke_agent", event.agent, event, call, attributes)
        )

    def _end(self, agent: _Agent, event: ev.Result | ev.SubagentCompleted) -> None:
        agent.turn.set(of_ending(event))
        if event.status != "failed":
            agent.end(_when(event), None)
        elif isinstance(event, ev.Result) and event.error:
            agent.end(_when(event), event.error.kind, event.error.message if self._content else None)
        else:
            agent.end(_when(event), "failed")

    def _note(self, event: ev.Event) -> None:
        """Adds the event to its turn's span, if it is of a type that is worth it."""
        agent = self._find(event)
        if agent and event.type in SPAN_EVENTS:
            attributes = {f"opencode.{field}": getattr(event, field) for field in SPAN_EVENTS[event.type]}
            if self._content and isinstance(event, ev.Custom):
                attributes["opencode.data"] = event.data
            agent.turn.span.add_event(f"opencode.{event.type}", known(attributes), _when(event))


def _when(event: ev.Event) -> int:
    """Returns the event's time in nanoseconds, or the present if it has none."""
    return time.time_ns() if event.time is None else event.time * _MILLISECOND
