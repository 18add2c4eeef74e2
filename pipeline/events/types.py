"""The events: one vocabulary for OpenCode 1.x and 2.x.

To add an event:

1. Write its class here, with a `_key` method, by which a log stores each fact once.
2. Add it to the `Event` union at the end, and export it from `opencode_rx/__init__.pyi`. mypy then points at
   every `match` that has to handle it.
3. List the fields that a web client may see in the table in `web/public.py`, which mypy cannot check.
4. Emit it from `protocol/tracker/`. Each dialect, and its `history.py`, only reports the fact to the tracker,
   which emits the event once however often it is told.
5. Give it a row in `docs/events.md`.

A new field needs a default, so that events which are already stored can still be read.
"""

from typing import Any, ClassVar, Literal

from msgspec import field

from opencode_rx.events.content import (
    Answer,
    Block,
    Failure,
    FileChange,
    InnerCall,
    Question,
    Scope,
    Status,
    TextBlock,
    Todo,
)
from opencode_rx.events.frozen import frozen
from opencode_rx.events.usage import NO_USAGE, UNKNOWN, Usage


@frozen
class BaseEvent:
    """What every event has: whose it is, and when it happened.

    `time` is in whole milliseconds since 1970. It is the event's own time where the server gives one,
    and otherwise the last time that the server gave for the session.
    """

    type: ClassVar[str]
    scope: Scope
    time: int | None

    @property
    def session_id(self) -> str | None:
        """The session that produced the event."""
        return self.scope.session_id

    @property
    def root_session_id(self) -> str | None:
        """The session at the top of the tree that the event belongs to."""
        return self.scope.root_session_id

    @property
    def subagent_task_id(self) -> str | None:
        """The id of the tool call that runs the event's session, or None in the root session."""
        return self.scope.subagent_task_id

    @property
    def origin(self) -> str:
        """Whose activity this is: by default a server's URL, a file, or a machine's name."""
        return self.scope.origin

    @property
    def identity(self) -> str:
        """A name for the fact that the event reports, which lets a log store each fact once.

        Every reader of a session gives a fact the same name, whether it saw the fact live, after a gap
        or in history. Readers may cut a text into different deltas, so all deltas of one part share a
        name, and their offsets tell them apart.
        """
        return f"{self.scope.session_id}/{self.type}/{self._key()}"

    def _key(self) -> object:
        """What tells this event from the others of its type in its session."""
        raise NotImplementedError


@frozen
class RunStarted(BaseEvent):
    """The first event of a run: the server's version, the model, and the options that are safe to show."""

    type = "run_started"
    version: str
    model: str | None
    config: dict[str, Any]

    def _key(self) -> object:
        return self.time


@frozen
class TurnStarted(BaseEvent):
    """A root session began to work. `directory` is its project, and `turn_id` is repeated on its result."""

    type = "turn_started"
    directory: str | None = None
    turn_id: str | None = None

    def _key(self) -> object:
        return self.turn_id


@frozen
class UserMessage(BaseEvent):
    """What the model was asked: a prompt, a steer, or the brief of a subagent.

    `files` are the names of the attached files. `synthetic` is true for text that no person typed.
    """

    type = "user_message"
    message_id: str
    text: str
    files: tuple[str, ...] = ()
    synthetic: bool = False

    def _key(self) -> object:
        return self.message_id


@frozen
class StepStarted(BaseEvent):
    """A call of the model began. Its answer will be the message `message_id`."""

    type = "step_started"
    message_id: str
    model: str | None
    agent: str | None

    def _key(self) -> object:
        return self.message_id


@frozen
class Delta(BaseEvent):
    """A piece of text, as the model writes it. Joined in order, a part's deltas are its final text.

    `offset` counts the code points of the part that come before this piece.
    """

    text: str
    part_id: str
    offset: int

    def _key(self) -> object:
        return self.part_id


@frozen
class TextDelta(Delta):
    """A piece of the model's answer."""

    type = "text_delta"


@frozen
class Thinking(Delta):
    """A piece of the model's reasoning."""

    type = "thinking"


@frozen
class ToolInputStarted(BaseEvent):
    """The model began to write a tool call. The input follows whole, in a `ToolUse`."""

    type = "tool_input_started"
    tool_use_id: str
    tool_name: str

    def _key(self) -> object:
        return self.tool_use_id


@frozen
class ToolUse(BaseEvent):
    """The model called a tool. Exactly one `ToolResult` follows.

    Tool names differ between the versions, but `kind` does not. It is a permission name (`shell`, `read`,
    `write`, `web`, `delegation` and so on), `mcp` or `other`. `target` is the command, path, URL or agent
    that the call is about.
    """

    type = "tool_use"
    tool_use_id: str
    tool_name: str
    input: dict[str, Any]
    kind: str | None = None
    target: str | None = None

    def _key(self) -> object:
        return self.tool_use_id


@frozen
class ToolOutput(BaseEvent):
    """What a shell command that is still running has printed so far. Each replaces the one before it.

    `output` is the end of the text if that is long. `sinks.Log` does not keep this event, because the
    call's `ToolResult` has the whole output.
    """

    type = "tool_output"
    tool_use_id: str
    tool_name: str
    output: str

    def _key(self) -> object:
        return self.tool_use_id


@frozen
class ToolResult(BaseEvent):
    """A tool call ended.

    A command that exits with a status other than 0 is not an error to OpenCode: look at `exit_code`.
    `calls` lists the tools that the model's code ran, in the code mode of 2.x. `duration_ms` is the tool's
    own time, without a wait for approval where that can be told.
    """

    type = "tool_result"
    tool_use_id: str
    tool_name: str
    output: str
    is_error: bool
    exit_code: int | None = None
    calls: tuple[InnerCall, ...] = ()
    duration_ms: int | None = None

    def _key(self) -> object:
        return self.tool_use_id


@frozen
class SkillInvoked(BaseEvent):
    """A skill was loaded into the conversation."""

    type = "skill_invoked"
    name: str
    tool_use_id: str | None = None

    def _key(self) -> object:
        return self.tool_use_id or self.name


@frozen
class AssistantMessage(BaseEvent):
    """A finished message of the model, with its text, reasoning and tool calls as blocks."""

    type = "assistant_message"
    message_id: str
    model: str | None
    blocks: tuple[Block, ...]

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return "".join([block.text for block in self.blocks if type(block) is TextBlock])

    def _key(self) -> object:
        return self.message_id


@frozen
class Delegation(BaseEvent):
    """A tool call runs a child session. Like the call, the event belongs to the parent session."""

    task_id: str
    child_session_id: str
    agent: str | None = None
    description: str | None = None
    background: bool = False

    def _key(self) -> object:
        return self.task_id


@frozen
class SubagentLinked(Delegation):
    """`unify` learned which call runs a child. `attribute_subagents` turns this into `SubagentStarted`."""

    type = "subagent_linked"


@frozen
class SubagentStarted(Delegation):
    """A subagent began to work. Its events have `task_id` as their `subagent_task_id`."""

    type = "subagent_started"


@frozen
class SubagentCompleted(BaseEvent):
    """A subagent ended. `usage` is its own spend, without that of its children."""

    type = "subagent_completed"
    task_id: str
    child_session_id: str
    status: Status
    usage: Usage = UNKNOWN

    def _key(self) -> object:
        return self.task_id


@frozen
class TodoListUpdated(BaseEvent):
    """A session's todo list changed. `items` is the whole new list, written by the call `tool_use_id`."""

    type = "todo_list_updated"
    items: tuple[Todo, ...]
    tool_use_id: str | None = None

    def _key(self) -> object:
        return self.tool_use_id or f"{self.time}/{self.items}"


@frozen
class UserInputRequest(BaseEvent):
    """The model or a tool put questions to a person, and waits for the answers."""

    type = "user_input_request"
    request_id: str
    questions: tuple[Question, ...]
    tool_use_id: str | None = None
    expires_at: int | None = None

    def _key(self) -> object:
        return self.request_id


@frozen
class UserInputSettled(BaseEvent):
    """A `UserInputRequest` no longer waits. The keys of `answers` are the questions' ids."""

    type = "user_input_settled"
    request_id: str
    decision: Literal["answered", "skipped", "cancelled", "expired"]
    answers: dict[str, Answer] = field(default_factory=dict)
    decided_by: str | None = None

    def _key(self) -> object:
        return self.request_id


@frozen
class ApprovalRequested(BaseEvent):
    """A tool call waits for a person's approval.

    `arguments` is the call's input. For a write, `changes` is what it would do to each file.
    """

    type = "approval_requested"
    request_id: str
    action: str
    resources: tuple[str, ...]
    arguments: dict[str, Any] = field(default_factory=dict)
    tool_use_id: str | None = None
    approver: str | None = None
    expires_at: int | None = None
    changes: tuple[FileChange, ...] | None = None

    def _key(self) -> object:
        return self.request_id


@frozen
class ApprovalSettled(BaseEvent):
    """An `ApprovalRequested` no longer waits."""

    type = "approval_settled"
    request_id: str
    decision: Literal["approved", "rejected", "cancelled", "expired"]
    decided_by: str | None = None
    reason: str | None = None

    def _key(self) -> object:
        return self.request_id


@frozen
class UsageEvent(BaseEvent):
    """What one call of the model used and cost. Every reader gives the call the same `call_id`.

    `duration_ms` and `first_token_ms` count from the start of the call. `finish` is the provider's
    reason for ending it.
    """

    type = "usage"
    call_id: str
    purpose: Literal["step", "title", "compaction"]
    model: str | None
    usage: Usage
    cost_source: Literal["provider", "estimate"] | None = None
    duration_ms: int | None = None
    first_token_ms: int | None = None
    finish: str | None = None

    def _key(self) -> object:
        return self.call_id


@frozen
class Retry(BaseEvent):
    """The provider failed, and OpenCode will call it again at `next_at`. The first retry is attempt 1."""

    type = "retry"
    attempt: int
    message: str
    next_at: int | None = None

    def _key(self) -> object:
        return f"{self.attempt}/{self.next_at}"


@frozen
class Compaction(BaseEvent):
    """OpenCode replaced the earlier conversation with a summary, to make room in the model's context."""

    type = "compaction"
    message_id: str
    summary: str

    def _key(self) -> object:
        return self.message_id


@frozen
class Title(BaseEvent):
    """The root session was given a title.

    A server does not store when. So a title that was read from its storage has the time of a turn, and
    `as_of` is the time of the session's last change, when the title was still its own.
    """

    type = "title"
    title: str
    as_of: int | None = None

    def _key(self) -> object:
        return self.title


@frozen
class Ui(BaseEvent):
    """A component that an application's tool or host pushed into a run. The same id replaces it."""

    type = "ui"
    id: str
    component: str
    props: dict[str, Any]

    def _key(self) -> object:
        return f"{self.id}/{self.time}/{self.props}"


@frozen
class Custom(BaseEvent):
    """An event of your own, which every sink and store keeps. `data` is any JSON value.

    Example:
        oc.Custom(event.scope, event.time, "slow_tool", {"tool": event.tool_name})
    """

    type = "custom"
    name: str
    data: Any = None

    def _key(self) -> object:
        return f"{self.name}/{self.time}/{self.data}"


@frozen
class UnknownEvent(BaseEvent):
    """An event of a type that this release does not know, such as one that a later release has stored.

    `name` is that type, and `data` has its other fields. It is written out again as it came.
    """

    type = "unknown"
    name: str
    data: dict[str, Any]

    def _key(self) -> object:
        return f"{self.name}/{self.time}/{self.data}"


@frozen
class WarningEvent(BaseEvent):
    """Something was skipped or is in doubt. The stream goes on."""

    type = "warning"
    kind: str
    message: str

    def _key(self) -> object:
        return f"{self.kind}/{self.time}/{self.message}"


@frozen
class ErrorEvent(BaseEvent):
    """Why a turn failed. `phase` is `init` if no step had begun."""

    type = "error"
    kind: str
    message: str
    phase: Literal["init", "runtime"] = "runtime"
    turn_id: str | None = None

    def _key(self) -> object:
        return f"{self.turn_id}/{self.kind}"


@frozen
class TurnEnded(BaseEvent):
    """`unify` saw a turn end. Later operators turn this into `SubagentCompleted` or `Result`."""

    type = "turn_ended"
    status: Status
    error: Failure | None = None
    background: tuple[str, ...] = ()
    turn_id: str | None = None
    duration_ms: int | None = None
    changes: tuple[FileChange, ...] | None = None
    truncated: bool = False

    def _key(self) -> object:
        return self.turn_id


@frozen
class Result(BaseEvent):
    """How a root turn ended. Each turn has exactly one, and it is the last event of a run.

    Attributes:
        status: `completed`, `failed`, `aborted`, or `declined` if it stopped because an ask was refused.
        output: The model's last answer.
        usage: What the whole tree of sessions spent since the previous result.
        todos: The root's last todo list, or None if it never had one.
        context_size: The tokens, in and out, of the root's last step.
        error: Why the turn failed or was stopped.
        background: The ids of calls that still work in the background. Each will wake the session.
        turn_id: The same as on the turn's `TurnStarted`.
        duration_ms: How long the turn took.
        changes: The files that it changed, or None where that is not known, as outside git.
        value: The typed answer as JSON, if the run had an `output_type`.
        truncated: Whether `output` stops short, because the model reached its output limit.
    """

    type = "result"
    status: Status
    output: str = ""
    usage: Usage = NO_USAGE
    todos: tuple[Todo, ...] | None = None
    context_size: int | None = None
    error: Failure | None = None
    background: tuple[str, ...] = ()
    turn_id: str | None = None
    duration_ms: int | None = None
    changes: tuple[FileChange, ...] | None = None
    value: Any = None
    truncated: bool = False

    def _key(self) -> object:
        return self.turn_id


# An ask is whatever waits for a person: an approval or a set of questions.
Ask = ApprovalRequested | UserInputRequest
Settled = ApprovalSettled | UserInputSettled

Event = (
    RunStarted
    | TurnStarted
    | UserMessage
    | StepStarted
    | TextDelta
    | Thinking
    | ToolInputStarted
    | ToolUse
    | ToolOutput
    | ToolResult
    | SkillInvoked
    | AssistantMessage
    | SubagentLinked
    | SubagentStarted
    | SubagentCompleted
    | TodoListUpdated
    | UserInputRequest
    | UserInputSettled
    | ApprovalRequested
    | ApprovalSettled
    | UsageEvent
    | Retry
    | Compaction
    | Title
    | Ui
    | Custom
    | UnknownEvent
    | WarningEvent
    | ErrorEvent
    | TurnEnded
    | Result
)
