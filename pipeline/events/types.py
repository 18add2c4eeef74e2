"""The events: one vocabulary for OpenCode 1.x and 2.x. `docs/events.md` has the rule for each."""

from typing import Any, ClassVar, Literal

from attrs import Factory, frozen

from opencode_rx.events.content import (
    Answer,
    Block,
    Failure,
    InnerCall,
    Question,
    Scope,
    Status,
    TextBlock,
    Todo,
)
from opencode_rx.events.usage import NO_USAGE, UNKNOWN, Usage


@frozen(weakref_slot=False)
class BaseEvent:
    type: ClassVar[str]
    scope: Scope
    time: int | None  # milliseconds since 1970: the last time that the server gave for the session

    @property
    def session_id(self) -> str | None:
        """The session that produced the event."""
        return self.scope.session_id

    @property
    def root_session_id(self) -> str | None:
        return self.scope.root_session_id

    @property
    def subagent_task_id(self) -> str | None:
        """The id of the tool call that runs the session; None at the root."""
        return self.scope.subagent_task_id

    @property
    def origin(self) -> str:
        """The server or file that the event came from."""
        return self.scope.origin


@frozen
class RunStarted(BaseEvent):
    type = "run_started"
    version: str
    model: str | None
    config: dict[str, Any]


@frozen
class TurnStarted(BaseEvent):
    type = "turn_started"


@frozen
class StepStarted(BaseEvent):
    type = "step_started"
    message_id: str
    model: str | None
    agent: str | None


@frozen(weakref_slot=False)
class Delta(BaseEvent):
    """A piece of a part's text. `offset` counts the code points before it."""

    text: str
    part_id: str
    offset: int


@frozen(weakref_slot=False)
class TextDelta(Delta):
    type = "text_delta"


@frozen(weakref_slot=False)
class Thinking(Delta):
    type = "thinking"


@frozen
class ToolInputStarted(BaseEvent):
    type = "tool_input_started"
    tool_use_id: str
    tool_name: str


@frozen
class ToolUse(BaseEvent):
    type = "tool_use"
    tool_use_id: str
    tool_name: str
    input: dict[str, Any]


@frozen
class ToolResult(BaseEvent):
    type = "tool_result"
    tool_use_id: str
    tool_name: str
    output: str
    is_error: bool
    exit_code: int | None = None  # a command that exits non-zero is no error to OpenCode
    calls: tuple[InnerCall, ...] = ()


@frozen
class SkillInvoked(BaseEvent):
    type = "skill_invoked"
    name: str
    tool_use_id: str | None = None


@frozen
class AssistantMessage(BaseEvent):
    type = "assistant_message"
    message_id: str
    model: str | None
    blocks: tuple[Block, ...]

    @property
    def text(self) -> str:
        return "".join([block.text for block in self.blocks if type(block) is TextBlock])


@frozen
class Delegation(BaseEvent):
    """A tool call runs a child session. Like the call, it belongs to the parent."""

    task_id: str
    child_session_id: str
    agent: str | None = None
    description: str | None = None
    background: bool = False


@frozen
class SubagentLinked(Delegation):
    """From `unify`, for `attribute_subagents`, which replaces it with `subagent_started`."""

    type = "subagent_linked"


@frozen
class SubagentStarted(Delegation):
    type = "subagent_started"


@frozen
class SubagentCompleted(BaseEvent):
    type = "subagent_completed"
    task_id: str
    child_session_id: str
    status: Status
    usage: Usage = UNKNOWN  # its own, without its children's; `account_usage` fills it in


@frozen
class TodoListUpdated(BaseEvent):
    type = "todo_list_updated"
    items: tuple[Todo, ...]


@frozen
class UserInputRequest(BaseEvent):
    type = "user_input_request"
    request_id: str
    questions: tuple[Question, ...]
    tool_use_id: str | None = None
    expires_at: int | None = None


@frozen
class UserInputSettled(BaseEvent):
    type = "user_input_settled"
    request_id: str
    decision: Literal["answered", "skipped", "cancelled", "expired"]
    answers: dict[str, Answer] = Factory(dict)  # by question id
    decided_by: str | None = None


@frozen
class ApprovalRequested(BaseEvent):
    type = "approval_requested"
    request_id: str
    action: str
    resources: tuple[str, ...]
    arguments: dict[str, Any] = Factory(dict)
    tool_use_id: str | None = None
    approver: str | None = None
    expires_at: int | None = None


@frozen
class ApprovalSettled(BaseEvent):
    type = "approval_settled"
    request_id: str
    decision: Literal["approved", "rejected", "cancelled", "expired"]
    decided_by: str | None = None
    reason: str | None = None


@frozen
class UsageEvent(BaseEvent):
    type = "usage"
    call_id: str  # the same for every reader of this model call
    purpose: Literal["step", "title", "compaction"]
    model: str | None
    usage: Usage
    cost_source: Literal["provider", "estimate"] | None = None


@frozen
class Retry(BaseEvent):
    type = "retry"
    attempt: int  # the first retry is 1
    message: str
    next_at: int | None = None


@frozen
class Compaction(BaseEvent):
    type = "compaction"
    message_id: str
    summary: str


@frozen
class Title(BaseEvent):
    type = "title"
    title: str


@frozen
class Ui(BaseEvent):
    """A component that an application's tool or host pushed into a run. The same id replaces it."""

    type = "ui"
    id: str
    component: str
    props: dict[str, Any]


@frozen
class WarningEvent(BaseEvent):
    type = "warning"
    kind: str
    message: str


@frozen
class ErrorEvent(BaseEvent):
    type = "error"
    kind: str
    message: str
    phase: Literal["init", "runtime"] = "runtime"


@frozen
class TurnEnded(BaseEvent):
    """From `unify`. It becomes `subagent_completed` in a child, and `result` at the root."""

    type = "turn_ended"
    status: Status
    error: Failure | None = None
    background: tuple[str, ...] = ()


@frozen
class Result(BaseEvent):
    type = "result"
    status: Status
    output: str = ""
    usage: Usage = NO_USAGE
    todos: tuple[Todo, ...] | None = None
    context_size: int | None = None
    error: Failure | None = None
    background: tuple[str, ...] = ()  # task ids of subagents that have yet to report, and will wake the root


Ask = ApprovalRequested | UserInputRequest
Settled = ApprovalSettled | UserInputSettled

Event = (
    RunStarted
    | TurnStarted
    | StepStarted
    | TextDelta
    | Thinking
    | ToolInputStarted
    | ToolUse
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
    | WarningEvent
    | ErrorEvent
    | TurnEnded
    | Result
)
