"""The values that events carry: message blocks, todos, questions, file changes and failures."""

from typing import Any, ClassVar, Literal

from opencode_rx.events.frozen import frozen

Status = Literal["completed", "failed", "aborted", "declined"]
Answer = str | bool | int | float | list[str]


@frozen
class Scope:
    """Which session and server an event belongs to. A session's events share one scope, to save time."""

    session_id: str | None = None  # None only on a warning about the stream as a whole
    root_session_id: str | None = None
    subagent_task_id: str | None = None
    origin: str = ""


@frozen
class Failure:
    """Why a turn did not complete. `kind` is a code for programs, and `message` is for people."""

    kind: str
    message: str
    phase: Literal["init", "runtime"] = "runtime"


@frozen
class FileChange:
    """What happened, or would happen, to one file.

    `path` is relative to the project, and `patch` is a unified diff. What the source does not tell is None.
    """

    path: str
    status: Literal["added", "modified", "deleted"] | None
    additions: int | None = None
    deletions: int | None = None
    patch: str | None = None


@frozen
class Todo:
    """One item of the list of tasks that the model keeps for itself."""

    content: str
    status: str
    priority: str | None = None


@frozen
class Choice:
    """One option of a question. A person sees `label`, and the answer is `value`."""

    value: str
    label: str
    description: str = ""


@frozen
class Question:
    """One field of a form. `choice` takes a string and `choices` a list of strings."""

    id: str
    text: str
    kind: Literal["text", "choice", "choices", "number", "integer", "boolean"] = "text"
    header: str = ""
    options: tuple[Choice, ...] = ()
    custom: bool = True  # whether an answer outside `options` is accepted
    required: bool = False
    default: Answer | None = None
    minimum: float | None = None
    maximum: float | None = None


@frozen
class InnerCall:
    """A tool that the model's code called, in 2.x code mode."""

    tool_name: str
    input: dict[str, Any]
    is_error: bool


@frozen
class TextBlock:
    """A finished part of a message's answer."""

    type: ClassVar = "text"
    text: str
    part_id: str


@frozen
class ThinkingBlock:
    """A finished part of a message's reasoning."""

    type: ClassVar = "thinking"
    text: str
    part_id: str


@frozen
class ToolUseBlock:
    """A tool call in a message."""

    type: ClassVar = "tool_use"
    tool_use_id: str
    tool_name: str
    input: dict[str, Any]


@frozen
class ToolResultBlock:
    """What a tool call in a message returned."""

    type: ClassVar = "tool_result"
    tool_use_id: str
    output: str
    is_error: bool


@frozen
class TodoListBlock:
    """The todo list that a message wrote."""

    type: ClassVar = "todo_list"
    items: tuple[Todo, ...]


Block = TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock | TodoListBlock
