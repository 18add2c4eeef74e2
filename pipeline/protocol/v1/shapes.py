"""The objects that 1.x sends both on its stream and over REST."""

from typing import Any, Literal

from msgspec import field

from opencode_rx.events.content import Failure
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.dialect import Tokens, check_depth, text
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.tracker.call import Outcome, Task
from opencode_rx.protocol.tracker.turn import ABORTED

_STACK = "\n    at "  # a JavaScript stack, of no use to a caller


class Times(Wire):
    created: int | None = None
    updated: int | None = None
    completed: int | None = None
    start: int | None = None
    end: int | None = None


class SessionInfo(Wire):
    id: str
    parent_id: str | None = None
    title: str = ""
    directory: str | None = None
    time: Times = field(default_factory=Times)

    @property
    def real_title(self) -> str | None:
        return None if self.title.startswith(("New session - ", "Child session - ")) else self.title


class Problem(Wire):
    name: str = "UnknownError"
    data: dict[str, Any] | None = None

    @property
    def failure(self) -> Failure:
        if self.name == "MessageAbortedError":
            return ABORTED
        return Failure(self.name, (text(self.data, "message") or self.name).partition(_STACK)[0])

    @property
    def has_stack(self) -> bool:
        return _STACK in (text(self.data, "message") or "")


class Message(Wire):
    id: str
    role: str
    session_id: str | None = None
    time: Times = field(default_factory=Times)
    provider_id: str | None = None
    model_id: str | None = None
    agent: str | None = None
    summary: Any = None  # True on a compaction's; an object on a user's
    finish: str | None = None
    error: Problem | None = None
    tokens: Tokens | None = None
    cost: float | None = None

    @property
    def model(self) -> str | None:
        return f"{self.provider_id}/{self.model_id}" if self.provider_id and self.model_id else None

    @property
    def is_last(self) -> bool:
        """Whether a completed message leaves the model nothing more to do."""
        return self.finish != "tool-calls"


class ToolState(Wire):
    status: Literal["pending", "running", "completed", "error"]
    input: dict[str, Any] | None = None
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] | None = None
    time: Times | None = None

    def __post_init__(self) -> None:
        check_depth(self.input)

    @property
    def outcome(self) -> Outcome:
        error = self.error.removeprefix("Error: ")
        if self.status == "completed":
            return "ok"
        if error.startswith(("The user rejected permission", "The user dismissed this question")):
            return "refused" if "with the following feedback" in error else "declined"
        return "aborted" if error in ("Tool execution aborted", "Task cancelled") else "failed"

    @property
    def task(self) -> Task:
        input = self.input or {}
        return Task(
            text(input, "subagent_type"),
            text(input, "description"),
            text(input, "prompt"),
            text(input, "task_id") or text(input, "session_id"),
            input.get("background") is True,
        )


class Part(Wire):
    id: str
    message_id: str
    type: str
    session_id: str | None = None
    text: str = ""
    time: Times | None = None
    synthetic: bool | None = None
    auto: bool | None = None  # of a compaction
    call_id: str | None = None
    tool: str = ""
    state: ToolState | None = None
    tokens: Tokens | None = None
    cost: float | None = None

    @property
    def child_id(self) -> str | None:
        return text(self.state.metadata, "sessionId") if self.state and self.tool == "task" else None


def usage(tokens: Tokens, cost: float | None) -> Usage:
    """Up to 1.3, `output` held the reasoning too. The total gives that away, or is missing."""
    rest = tokens.input + tokens.cache.read + tokens.cache.write + tokens.output
    return tokens.usage(cost, overlap=tokens.total in (None, rest) and tokens.reasoning <= tokens.output)
