"""The values that events carry: message blocks, todos, questions, failures."""

from typing import Any, ClassVar, Literal

from attrs import frozen

Status = Literal["completed", "failed", "aborted", "declined"]
Answer = str | bool | int | float | list[str]


@frozen
class Scope:
    """Whose an event is. All events of a session share one, which keeps them cheap."""

    session_id: str | None = None  # None only on a warning about the stream as a whole
    root_session_id: str | None = None
    subagent_task_id: str | None = None
    origin: str = ""


@frozen
class Failure:
    kind: str
    message: str
    phase: Literal["init", "runtime"] = "runtime"


@frozen
class Todo:
    content: str
    status: str
    priority: str | None = None


@frozen
class Choice:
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
    type: ClassVar = "text"
    text: str
    part_id: str


@frozen
class ThinkingBlock:
    type: ClassVar = "thinking"
    text: str
    part_id: str


@frozen
class ToolUseBlock:
    type: ClassVar = "tool_use"
    tool_use_id: str
    tool_name: str
    input: dict[str, Any]


@frozen
class ToolResultBlock:
    type: ClassVar = "tool_result"
    tool_use_id: str
    output: str
    is_error: bool


@frozen
class TodoListBlock:
    type: ClassVar = "todo_list"
    items: tuple[Todo, ...]


Block = TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock | TodoListBlock
