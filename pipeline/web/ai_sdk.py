"""Encodes a run as one assistant message of the Vercel AI SDK, in the stream that `useChat` reads."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, assert_never

from attrs import asdict
from reactivex import Observable

from opencode_rx.events import types as ev
from opencode_rx.events.content import Block, TextBlock, ThinkingBlock
from opencode_rx.events.usage import Usage
from opencode_rx.web.encoder import Chunk, Encoder, Pause, details, encode, failure, known

QUESTION_TOOL = "user_input_request"


def to_ai_sdk(
    message_id: str | None = None, *, pause: Pause | None = None, after: str | None = None
) -> Callable[[Observable[ev.Event]], Observable[Chunk]]:
    """Turns the events of one run into the AI SDK's UI message chunks.

    The stream ends at an ask for which `pause` is true. To go on, pipe the run from its start again,
    with that ask's request id as `after`.

    Example:
        server.run("Hello").events.pipe(to_ai_sdk(), to_sse())
    """
    return encode(lambda: _AiSdk(message_id), pause, after)


class _AiSdk(Encoder):
    def __init__(self, message_id: str | None) -> None:
        super().__init__()
        self._message_id = message_id
        self._text: tuple[str, str] | None = None  # the open part: "text" or "reasoning", and its id
        self._in_step = False
        self._running: dict[str, dict[str, Any] | None] = {}  # the input of each unfinished tool part
        self._tool_metadata: dict[str, Chunk] = {}  # of the same parts
        self._busy: set[str] = set()  # the parts of this step that keep `useChat` from sending a decision
        self._card = ""  # the tool part that shows the presented ask
        self._subagents: dict[str, Chunk] = {}  # the data of each one's part, by task id
        self._usage: Usage | None = None

    def start(self) -> Iterable[Chunk]:
        yield known(type="start", messageId=self._message_id, messageMetadata={"status": "running"})

    def delta(self, event: ev.Delta) -> Iterable[Chunk]:
        if event.scope.subagent_task_id:
            return ()
        kind = "text" if type(event) is ev.TextDelta else "reasoning"
        chunk = {"type": f"{kind}-delta", "id": event.part_id, "delta": event.text}
        if self._text == (kind, event.part_id):
            return (chunk,)
        chunks = [*self._end_text(), {"type": f"{kind}-start", "id": event.part_id}, chunk]
        self._text = kind, event.part_id
        return chunks

    def event(self, event: ev.Event) -> Iterator[Chunk]:
        match event:
            case ev.StepStarted():
                if not self.writing:  # a call's input must arrive in the step that began it
                    yield from self._next_step()
            case ev.AssistantMessage():
                yield from self._message(event)
            case ev.ToolInputStarted():
                yield self._call(event.tool_use_id, event.tool_name, None, event)
            case ev.ToolUse():
                yield self._call(event.tool_use_id, event.tool_name, event.input, event)
            case ev.ToolOutput():
                yield from self._output_so_far(event)
            case ev.ToolResult():
                if event.tool_use_id in self._running:
                    yield self._result(event)
            case ev.ApprovalSettled() | ev.UserInputSettled():
                if self.presented and self.presented.request_id == event.request_id:
                    yield from self._settled(event)
            case ev.SubagentStarted() | ev.SubagentCompleted():
                yield self._subagent(event)
            case ev.TodoListUpdated():
                yield _data("todos", event.subagent_task_id or "todos", details(event))
            case ev.Ui():
                yield _data("ui", event.id, details(event))
            case ev.UsageEvent():
                self._usage = self._usage + event.usage if self._usage else event.usage
                yield _metadata(usage=self._usage)
            case ev.Title():
                if not event.subagent_task_id:
                    yield _metadata(title=event.title)
            case ev.UserMessage():
                if event.subagent_task_id or not event.synthetic:
                    yield _data(event.type, event.message_id, details(event))
            case ev.Retry() | ev.Compaction() | ev.SkillInvoked() | ev.WarningEvent() | ev.ErrorEvent():
                yield _data(event.type, None, details(event))
            case (
                ev.TextDelta() | ev.Thinking() | ev.ApprovalRequested() | ev.UserInputRequest() | ev.Result()
            ):
                pass  # `delta`, `present` and `finish` encode these
            case ev.RunStarted() | ev.TurnStarted() | ev.SubagentLinked() | ev.TurnEnded():
                pass  # the message itself says that the turn has begun and ended
            case ev.Custom() | ev.UnknownEvent():
                pass  # their data is not for clients
            case _:
                assert_never(event)

    def present(self, ask: ev.Ask) -> Iterator[Chunk]:
        yield from self._end_text()
        call = ask.tool_use_id or ""
        if isinstance(ask, ev.UserInputRequest):
            self._card = ask.request_id
            form = {"questions": details(ask)["questions"]}
            yield {**self._call(self._card, QUESTION_TOOL, form, ask), "providerExecuted": False}
            return
        # `useChat` sends a decision only when no other call of the last step is running. If one is, the
        # ask gets a step and a part of its own.
        if self._busy == {call}:
            self._card = call
        else:
            self._card = ask.request_id
            yield from self._next_step()
            yield self._call(self._card, ask.action, self._running.get(call) or ask.arguments, ask)
        self._busy.clear()
        yield {
            "type": "tool-approval-request",
            "approvalId": ask.request_id,
            "toolCallId": self._card,
            "approvalDescriptor": details(ask),
        }

    def suspend(self, ask: ev.Ask) -> Iterator[Chunk]:
        waiting = {"status": "waiting", "requestId": ask.request_id}
        yield {"type": "finish", "finishReason": "tool-calls", "messageMetadata": waiting}

    def finish(self, result: ev.Result) -> Iterator[Chunk]:
        yield from self._end_step()
        for call in list(self._running):
            yield self._outcome(call, "The turn ended before this call did.", failed=True)
        shown = details(result)
        if result.changes:
            yield _data("changes", "changes", {"changes": shown["changes"]})
        yield _metadata(
            result.usage if result.usage.tokens else self._usage,
            status=result.status,
            durationMs=result.duration_ms,
            truncated=result.truncated or None,
            value=shown["value"],
        )
        if result.status == "failed":
            yield {"type": "error", "errorText": failure(result).message}
        elif result.status == "aborted":
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": "stop" if result.status == "completed" else "other"}

    def _end_text(self) -> Iterator[Chunk]:
        if self._text:
            kind, part = self._text
            self._text = None
            yield {"type": f"{kind}-end", "id": part}

    def _end_step(self) -> Iterator[Chunk]:
        yield from self._end_text()
        if self._in_step:
            yield {"type": "finish-step"}

    def _next_step(self) -> Iterator[Chunk]:
        yield from self._end_step()
        self._in_step = True
        self._busy.clear()
        yield {"type": "start-step"}

    def _message(self, message: ev.AssistantMessage) -> Iterator[Chunk]:
        """Ends the root's text, or shows a subagent's message as a preliminary output of its call."""
        task = message.subagent_task_id
        if not task:
            yield from self._end_text()
            return
        parts = _parts(message.blocks)
        if parts and task in self._running:
            # Only this message is sent. To send all so far, each time, would take quadratic time.
            output = {"id": message.message_id, "role": "assistant", "parts": parts}
            yield _tool("tool-output-available", task, output=output, preliminary=True)

    def _call(self, call: str, name: str, input: dict[str, Any] | None, event: ev.Event) -> Chunk:
        """Begins a tool part, or gives it its input."""
        self._running[call] = input
        self._busy.add(call)
        metadata = known(subagentTaskId=event.subagent_task_id)
        if isinstance(event, ev.ToolUse):
            metadata |= known(kind=event.kind, target=event.target)
        self._tool_metadata[call] = metadata
        return _tool(
            "tool-input-start" if input is None else "tool-input-available",
            call,
            toolName=name,
            input=input,
            toolMetadata=metadata or None,
        )

    def _output_so_far(self, event: ev.ToolOutput) -> Iterator[Chunk]:
        call = event.tool_use_id
        awaits_approval = self.presented is not None and self._card == call
        if call in self._running and not awaits_approval:
            yield _tool("tool-output-available", call, output=event.output, preliminary=True)

    def _result(self, event: ev.ToolResult) -> Chunk:
        # New metadata replaces a part's old, so that is repeated.
        metadata = self._tool_metadata[event.tool_use_id] | known(
            exitCode=event.exit_code, durationMs=event.duration_ms
        )
        outcome = self._outcome(event.tool_use_id, event.output, failed=event.is_error)
        return known(**outcome, toolMetadata=metadata or None)

    def _outcome(self, call: str, output: Any, *, failed: bool = False) -> Chunk:
        self._forget(call)
        if failed:
            return _tool("tool-output-error", call, errorText=output)
        return _tool("tool-output-available", call, output=output)

    def _forget(self, call: str) -> None:
        del self._running[call]
        del self._tool_metadata[call]
        self._busy.discard(call)

    def _settled(self, event: ev.Settled) -> Iterator[Chunk]:
        """Shows the decision on the part that presented the ask."""
        card = self._card
        if card not in self._running:
            return
        if isinstance(event, ev.UserInputSettled):
            if event.decision == "answered":
                yield self._outcome(card, event.answers)
            else:
                yield self._outcome(card, event.decision, failed=True)
            return
        approved = event.decision == "approved"
        reason = event.reason
        if not reason and event.decision not in ("approved", "rejected"):
            reason = event.decision  # the protocol has no other place for "expired" or "cancelled"
        yield known(
            type="tool-approval-response", approvalId=event.request_id, approved=approved, reason=reason
        )
        if not approved:
            self._forget(card)
            yield {"type": "tool-output-denied", "toolCallId": card}
        elif card == event.request_id:
            yield self._outcome(card, "approved")

    def _subagent(self, event: ev.SubagentStarted | ev.SubagentCompleted) -> Chunk:
        data = {"status": "running", **self._subagents.get(event.task_id, {}), **details(event)}
        self._subagents[event.task_id] = data
        return _data("subagent", event.task_id, data)


def _tool(kind: str, call: str, **fields: Any) -> Chunk:
    return known(type=kind, toolCallId=call, dynamic=True, providerExecuted=True, **fields)


def _data(name: str, id: str | None, data: Chunk) -> Chunk:
    return known(type=f"data-{name}", id=id, data=data)


def _metadata(usage: Usage | None = None, **fields: Any) -> Chunk:
    return {"type": "message-metadata", "messageMetadata": known(usage=usage and asdict(usage), **fields)}


def _parts(blocks: Iterable[Block]) -> list[Chunk]:
    return [
        {"type": "text" if isinstance(block, TextBlock) else "reasoning", "text": block.text, "state": "done"}
        for block in blocks
        if isinstance(block, TextBlock | ThinkingBlock)
    ]
