"""The objects that 1.x sends both on its stream and over REST."""

import re
from typing import Any, Literal

from msgspec import field

from opencode_rx.events.content import Failure
from opencode_rx.events.usage import Usage
from opencode_rx.protocol.dialect import Dialect, check_depth, text
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.session_info import real_title
from opencode_rx.protocol.spend import Tokens
from opencode_rx.protocol.tracker.call import Outcome, Task
from opencode_rx.protocol.tracker.turn import ABORTED, OUTPUT_LIMIT

V1 = Dialect(
    "properties",
    noise="""server.connected sync session.diff session.compacted plugin.added catalog.updated
    reference.updated integration.updated project.updated file.edited file.watcher.updated
    lsp.updated lsp.client.diagnostics vcs.branch.updated message.removed message.part.removed""",
)

_STACK = "\n    at "  # a JavaScript stack, of no use to a caller

# A call of an MCP tool names no session, so our plugin adds this argument to those of the engine's tools.
SESSION_ARGUMENT = "_opencode_session"

# Our plugin puts this in front of a shell line to make OpenCode ask about it. It expands to nothing.
_PLUGIN_MARK = r"\$\{opencode_rx_[0-9a-f]+-\}"
_PLUGIN_PREFIX = re.compile(f"(?:{_PLUGIN_MARK}; )+")

# The reasons for which a provider ends a message that is not a whole answer. Only some releases add an error.
_BAD_FINISHES = {
    "length": OUTPUT_LIMIT,
    "content-filter": Failure("ContentFilterError", "The provider's content filter blocked the response."),
    "error": Failure("ProviderError", "The provider ended its response with an error."),
}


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
        """The title, unless it is the placeholder of a session that has not been named yet."""
        return real_title(self.title)


class Problem(Wire):
    """An error, on a message or by itself."""

    name: str = "UnknownError"
    data: dict[str, Any] | None = None

    @property
    def failure(self) -> Failure:
        if self.name == "MessageAbortedError":
            return ABORTED
        if self.name == "MessageOutputLengthError":
            return OUTPUT_LIMIT
        return Failure(self.name, (text(self.data, "message") or self.name).partition(_STACK)[0])

    @property
    def has_stack(self) -> bool:
        return _STACK in (text(self.data, "message") or "")


class Summary(Wire):
    """What the steps that answer a prompt have changed so far."""

    diffs: tuple[Diff, ...] | None = None


class Paths(Wire):
    cwd: str | None = None
    root: str | None = None

    @property
    def git_root(self) -> str | None:
        """The root of the git project. Outside git, the server gives `/`."""
        return None if self.root == "/" else self.root


class Message(Wire):
    """A prompt, or one step of the model. Its content comes separately, as parts."""

    id: str
    role: str
    session_id: str | None = None
    time: Times = field(default_factory=Times)
    provider_id: str | None = None
    model_id: str | None = None
    agent: str | None = None
    summary: Summary | bool | None = None  # True on the step of a compaction
    finish: str | None = None
    error: Problem | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    parent_id: str | None = None  # the prompt that a step answers
    path: Paths | None = None
    structured: Any = None  # the answer to a prompt that asked for JSON

    @property
    def model(self) -> str | None:
        return f"{self.provider_id}/{self.model_id}" if self.provider_id and self.model_id else None

    @property
    def is_last(self) -> bool:
        """Whether a completed message leaves the model nothing more to do."""
        return self.finish != "tool-calls" or self.structured is not None

    @property
    def failure(self) -> Failure | None:
        """Why the message is not a whole answer, if it is not."""
        if self.error:
            return self.error.failure
        return None if self.summary is True else _BAD_FINISHES.get(self.finish or "")


class ToolState(Wire):
    status: Literal["pending", "running", "completed", "error"]
    input: dict[str, Any] | None = None
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] | None = None
    time: Times | None = None

    def __post_init__(self) -> None:
        if self.input:
            check_depth(self.input)
            restore_command(self.input)

    @property
    def outcome(self) -> Outcome:
        """How a finished call ended. Only the text of its error tells a refusal from a failure."""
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
    reason: str | None = None  # why the provider ended a step
    snapshot: str | None = None  # at the start and end of a step, in a git project
    files: tuple[str, ...] = ()  # of a patch: the absolute paths that a step changed
    hash: str = ""  # of a patch: the snapshot from before that step
    filename: str | None = None  # of an attached file
    mime: str | None = None

    @property
    def child_id(self) -> str | None:
        """The session of the subagent that a `task` call runs."""
        return text(self.state.metadata, "sessionId") if self.state and self.tool == "task" else None


def relative(path: str, root: str | None) -> str:
    """Returns a path of the server's machine relative to `root`, with forward slashes, if it is inside."""
    if not root or not path.startswith(root):
        return path
    rest = path[len(root) :]
    if rest.startswith("\\"):
        return rest[1:].replace("\\", "/")
    return rest[1:] if rest.startswith("/") else path


def restore_command(arguments: dict[str, Any]) -> None:
    """Takes out what our plugin adds to a call, so that events show it as the model wrote it."""
    arguments.pop(SESSION_ARGUMENT, None)
    command = arguments.get("command")
    if isinstance(command, str) and (prefix := _PLUGIN_PREFIX.match(command)):
        arguments["command"] = command[prefix.end() :]


def is_plugin_mark(pattern: str) -> bool:
    """Whether one of the commands that an ask lists is only our plugin's prefix."""
    return re.fullmatch(_PLUGIN_MARK, pattern) is not None


def usage(tokens: Tokens, cost: float | None) -> Usage:
    """Converts a step's tokens and cost."""
    return tokens.usage(cost, overlap=tokens.overlaps())
