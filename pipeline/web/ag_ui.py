"""Encodes a run as AG-UI 1.0 events.

An ask is an interrupt, which ends a run of the protocol. So one of our runs can be several of those.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from reactivex import Observable

from opencode_rx.events import types as ev
from opencode_rx.events.content import Question
from opencode_rx.events.usage import Usage
from opencode_rx.web.encoder import Chunk, Encoder, Pause, details, encode, failure, known

_APPROVAL = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "remember": {"type": "boolean"},
    },
    "required": ["approved"],
}
_Task = str | None  # a subagent's task id, which is its `subagentRunId`; None at the root


def to_ag_ui(
    thread_id: str, run_id: str, *, pause: Pause | None = None, after: str | None = None
) -> Callable[[Observable[ev.Event]], Observable[Chunk]]:
    """Turns the events of one run into AG-UI events.

    The stream ends with an interrupt at an ask for which `pause` is true. To go on, pipe the run from
    its start again, with that ask's request id as `after`.

    Example:
        server.run("Hello").events.pipe(to_ag_ui(thread_id, run_id), to_sse())
    """
    return encode(lambda: _AgUi({"threadId": thread_id, "runId": run_id}), pause, after)


class _AgUi(Encoder):
    def __init__(self, ids: Chunk) -> None:
        super().__init__()
        self._ids = ids
        self._steps: dict[_Task, str] = {}  # the message that each agent is writing
        self._texts: dict[_Task, tuple[type[ev.Delta], str]] = {}  # its open text or reasoning
        self._calls: dict[str, _Task] = {}  # begun, and not ended
        self._subagents: dict[_Task, Chunk] = {}  # how each running one was announced
        self._usage: dict[str | None, list[Usage]] = {}  # of this response, by model

    def start(self) -> Iterator[Chunk]:
        self._usage.clear()
        yield {"type": "RUN_STARTED", **self._ids}
        for task in self._subagents:
            yield self._announce(task)
        for task, message in self._steps.items():
            yield _event("STEP_STARTED", task, stepName=message)

    def delta(self, event: ev.Delta) -> Iterable[Chunk]:
        task, kind = event.scope.subagent_task_id, type(event)
        if kind is ev.TextDelta:
            name, id = "TEXT_MESSAGE_CONTENT", self._steps.get(task, event.part_id)
        else:
            name, id = "REASONING_MESSAGE_CONTENT", event.part_id
        chunk = {"type": name, "messageId": id, "delta": event.text}
        if task:
            chunk["subagentRunId"] = task
        if self._texts.get(task) == (kind, id):
            return (chunk,)
        return [*self._end_text(task), *self._start_text(task, kind, id), chunk]

    def event(self, event: ev.Event) -> Iterator[Chunk]:
        task = event.subagent_task_id
        match event:
            case ev.StepStarted():
                yield from self._end_step(task)
                self._steps[task] = event.message_id
                yield _event("STEP_STARTED", task, stepName=event.message_id)
            case ev.AssistantMessage():
                if self._steps.get(task, event.message_id) == event.message_id:
                    yield from self._end_step(task)
            case ev.ToolInputStarted() | ev.ToolUse():
                yield from self._call(event)
            case ev.ToolResult():
                yield _tool_result(event)
            case ev.SubagentStarted():
                yield self._start_subagent(event)
            case ev.SubagentCompleted():
                yield from self._end_subagent(event)
            case ev.TodoListUpdated() if not task:  # a patch leaves the rest of the client's state alone
                patch = {"op": "add", "path": "/todos", "value": details(event)["items"]}
                yield {"type": "STATE_DELTA", "delta": [patch]}
            case ev.Ui():
                kind, content = event.component, event.props
                yield _event(
                    "ACTIVITY_SNAPSHOT", task, messageId=event.id, activityType=kind, content=content
                )
            case ev.ToolOutput():  # a snapshot replaces the one before it, as this event does
                id = f"{event.tool_use_id}:output"
                yield _event(
                    "ACTIVITY_SNAPSHOT", task, messageId=id, activityType=event.type, content=details(event)
                )
            case ev.Custom() | ev.UnknownEvent():
                pass  # their data is not for clients
            case _:
                yield _event("CUSTOM", task, name=event.type, value=details(event))
        if isinstance(event, ev.UsageEvent):
            self._usage.setdefault(event.model, []).append(event.usage)

    def present(self, ask: ev.Ask) -> Iterator[Chunk]:
        for task in list(self._texts):
            yield from self._end_text(task)
        yield from self._end_calls()

    def suspend(self, ask: ev.Ask) -> Iterator[Chunk]:
        yield from self._leave(ask)
        yield self._finished(outcome={"type": "interrupt", "interrupts": [_interrupt(ask)]})

    def finish(self, result: ev.Result) -> Iterator[Chunk]:
        yield from self._leave(None)
        if result.status == "failed":
            error = failure(result)
            yield {"type": "RUN_ERROR", "message": error.message, "code": error.kind, "usage": self._tokens()}
        else:
            outcome = {"type": "success" if result.status == "completed" else "cancelled"}
            yield self._finished(outcome=outcome, result=details(result))

    def _start_text(self, task: _Task, kind: type[ev.Delta], id: str) -> Iterator[Chunk]:
        self._texts[task] = kind, id
        if kind is ev.TextDelta:
            yield _event("TEXT_MESSAGE_START", task, messageId=id, role="assistant")
        else:
            yield _event("REASONING_START", task, messageId=id)
            yield _event("REASONING_MESSAGE_START", task, messageId=id, role="reasoning")

    def _end_text(self, task: _Task) -> Iterator[Chunk]:
        if task not in self._texts:
            return
        kind, id = self._texts.pop(task)
        if kind is ev.TextDelta:
            yield _event("TEXT_MESSAGE_END", task, messageId=id)
        else:
            yield _event("REASONING_MESSAGE_END", task, messageId=id)
            yield _event("REASONING_END", task, messageId=id)

    def _end_step(self, task: _Task) -> Iterator[Chunk]:
        yield from self._end_text(task)
        if task in self._steps:
            yield _event("STEP_FINISHED", task, stepName=self._steps.pop(task))

    def _call(self, event: ev.ToolInputStarted | ev.ToolUse) -> Iterator[Chunk]:
        task, call = event.subagent_task_id, event.tool_use_id
        if call not in self._calls:
            self._calls[call] = task
            yield from self._end_text(task)
            name, message = event.tool_name, self._steps.get(task)
            yield _event("TOOL_CALL_START", task, toolCallId=call, toolCallName=name, parentMessageId=message)
        if isinstance(event, ev.ToolUse):
            del self._calls[call]
            yield _event(
                "TOOL_CALL_ARGS", task, toolCallId=call, delta=msgspec.json.encode(event.input).decode()
            )
            metadata = known(kind=event.kind, target=event.target)
            yield _event("TOOL_CALL_END", task, toolCallId=call, metadata=metadata or None)

    def _end_calls(self) -> Iterator[Chunk]:
        """Ends the calls that a model began and never finished."""
        while self._calls:
            call, task = self._calls.popitem()
            yield _event("TOOL_CALL_END", task, toolCallId=call)

    def _start_subagent(self, event: ev.SubagentStarted) -> Chunk:
        self._subagents[event.task_id] = known(
            name=event.agent or "subagent",
            description=event.description,
            parentToolCallId=event.task_id,
            parentSubagentRunId=event.subagent_task_id,
        )
        return self._announce(event.task_id)

    def _announce(self, task: _Task) -> Chunk:
        fields = self._subagents[task]
        if fields.get("parentSubagentRunId") not in self._subagents:  # a client refuses one it has not met
            fields.pop("parentSubagentRunId", None)
        return _event("SUBAGENT_STARTED", task, **fields)

    def _end_subagent(self, event: ev.SubagentCompleted) -> Iterator[Chunk]:
        task = event.task_id
        yield from self._end_step(task)
        if self._subagents.pop(task, None) is None:  # it began in an earlier turn, in the background
            yield _event("CUSTOM", None, name=event.type, value=details(event))
        elif event.status == "completed":
            yield _event("SUBAGENT_FINISHED", task, result=details(event))
        else:
            yield _event(
                "SUBAGENT_ERROR", task, message=f"The subagent ended as {event.status}.", code=event.status
            )

    def _leave(self, ask: ev.Ask | None) -> Iterator[Chunk]:
        """Closes every open text, step, call and subagent, as the protocol requires at the end of a run."""
        for task in [*self._texts, *self._steps]:
            yield from self._end_step(task)
        yield from self._end_calls()
        for task in reversed(self._subagents):
            asks = [ask.request_id] if ask and ask.subagent_task_id == task else None
            yield _event("SUBAGENT_FINISHED", task, outcome=known(type="suspended", interruptIds=asks))

    def _finished(self, **fields: Any) -> Chunk:
        return {"type": "RUN_FINISHED", **self._ids, **fields, "usage": self._tokens()}

    def _tokens(self) -> list[Chunk]:
        return [_tokens(model, Usage.total(calls)) for model, calls in self._usage.items()]


def _event(kind: str, task: _Task, **fields: Any) -> Chunk:
    return known(type=kind, subagentRunId=task, **fields)


def _tool_result(event: ev.ToolResult) -> Chunk:
    metadata = known(isError=event.is_error or None, exitCode=event.exit_code, durationMs=event.duration_ms)
    return _event(
        "TOOL_CALL_RESULT",
        event.subagent_task_id,
        messageId=f"{event.session_id}:{event.tool_use_id}",
        toolCallId=event.tool_use_id,
        content=event.output,
        role="tool",
        metadata=metadata or None,
    )


def _tokens(model: str | None, usage: Usage) -> Chunk:
    provider, _, name = (model or "").partition("/")
    return known(
        provider=provider or None,
        model=name or None,
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        totalTokens=usage.tokens or None,
        reasoningTokens=usage.reasoning_tokens,
        cachedInputTokens=usage.cache_read_tokens,
        cacheWriteInputTokens=usage.cache_write_tokens,
    )


def _interrupt(ask: ev.Ask) -> Chunk:
    if isinstance(ask, ev.ApprovalRequested):
        reason = "tool_call"
        message = f"Allow {ask.action}: {_subject(ask)}?"
        schema = _APPROVAL
    else:
        reason = "input_required"
        message = "\n".join(question.text for question in ask.questions)
        schema = {
            "type": "object",
            "properties": {question.id: _field(question) for question in ask.questions},
            "required": [question.id for question in ask.questions if question.required],
        }
    return known(
        id=ask.request_id,
        reason=reason,
        message=message,
        responseSchema=schema,
        toolCallId=ask.tool_use_id,
        subagentRunId=ask.subagent_task_id,
        expiresAt=ask.expires_at and datetime.fromtimestamp(ask.expires_at / 1000, UTC).isoformat(),
        metadata=details(ask),
    )


def _subject(ask: ev.ApprovalRequested) -> str:
    """Returns what is to be approved. The resources of a shell line leave out `cd` and redirections."""
    command = ask.arguments.get("command")
    if ask.action in ("shell", "bash") and isinstance(command, str):
        return command
    return ", ".join(ask.resources)


def _field(question: Question) -> Chunk:
    """Returns the JSON Schema of a question's answer."""
    value: Chunk = {"type": question.kind if question.kind in ("number", "integer", "boolean") else "string"}
    if question.options:
        value["examples" if question.custom else "enum"] = [option.value for option in question.options]
    if question.kind == "choices":
        value = {"type": "array", "items": value}
    return known(
        **value,
        title=question.header or None,
        description=question.text,
        default=question.default,
        minimum=question.minimum,
        maximum=question.maximum,
    )
