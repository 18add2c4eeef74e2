"""One tool call, from its first mention to its result."""

from typing import Any, Literal, NamedTuple

from opencode_rx.events.content import Block, InnerCall, Todo, ToolResultBlock, ToolUseBlock
from opencode_rx.events.types import SkillInvoked, ToolInputStarted, ToolOutput, ToolResult, ToolUse
from opencode_rx.protocol.tool_kinds import kind_of, target_of
from opencode_rx.protocol.tracker.outlet import Outlet, elapsed

CUT_OFF = "The turn ended before this call did."  # the output of a call that its turn left open
OUTPUT_SHOWN = 16_384  # characters of a running command's output, counted from its end
_OUTPUT_INTERVAL = 100  # milliseconds; each event repeats the text, so a noisy command must not set the pace

# `refused` is a no with a message, after which the model goes on. `declined` is a plain no.
Outcome = Literal["ok", "failed", "aborted", "refused", "declined"]

# A call as the server names it: by its message, and the id that the provider gave it.
CallKey = tuple[str, str]


class Task(NamedTuple):
    """What a call that starts a subagent asks for."""

    agent: str | None
    description: str | None
    prompt: str | None
    resumes: str | None  # the id of an earlier child that is to go on
    background: bool


class Returned(NamedTuple):
    """How a call ended."""

    outcome: Outcome
    output: str
    time: int | None = None
    exit_code: int | None = None
    calls: tuple[InnerCall, ...] = ()
    todos: tuple[Todo, ...] | None = None  # the list that a `todowrite` stored
    answers: list[list[str]] | None = None  # the choices that a `question` got


class Call:
    """Emits the events of one call. `id` is ours, and unique in the session's tree."""

    __slots__ = (
        "_outlet", "_shown", "_shown_at", "_working_since",
        "blocks", "child_id", "done", "id", "key", "name", "shell_id", "task", "todos", "use",
    )  # fmt: skip

    def __init__(self, outlet: Outlet, id: str, key: CallKey, name: str) -> None:
        self._outlet = outlet
        self.id = id
        self.key = key
        self.name = name
        self.use: ToolUse | None = None
        self.task: Task | None = None
        self.child_id: str | None = None
        self.shell_id: str | None = None
        self.todos: tuple[Todo, ...] | None = None  # the list that was emitted in its name
        self.done = False
        self.blocks: list[Block] = []
        self._working_since: int | None = None
        self._shown = ""
        self._shown_at = 0
        outlet.emit(ToolInputStarted(outlet.scope, outlet.time, id, name))

    def called(
        self, input: dict[str, Any], time: int | None, task: Task | None = None, name: str | None = None
    ) -> None:
        """The input is complete. 1.x renames a call to `invalid` at this point if there is no such tool."""
        if self.use:
            return
        outlet = self._outlet
        self.task, self.name = task, name or self.name
        self.allowed(time)
        kind = kind_of(self.name)
        target = target_of(kind, input)
        self.use = ToolUse(outlet.scope, time or outlet.time, self.id, self.name, input, kind, target)
        self.blocks.append(ToolUseBlock(self.id, self.name, input))
        outlet.emit(self.use)

    def allowed(self, time: int | None) -> None:
        """The tool may run from `time` on. Its duration counts from the last such moment."""
        if time and time > (self._working_since or 0):
            self._working_since = time

    def runs_in(self, shell_id: str) -> None:
        """2.x has started the call's command in this shell."""
        self.shell_id = shell_id

    def wrote(self, todos: tuple[Todo, ...] | None) -> None:
        """Notes the todo list that was emitted for this call."""
        self.todos = todos

    def printed(self, output: str) -> None:
        """A running command has printed this much so far."""
        outlet, shown = self._outlet, output[-OUTPUT_SHOWN:]
        if not self.use or self.done or shown == self._shown:
            return
        now = outlet.time or 0
        if len(shown) > 1024 and 0 < now - self._shown_at < _OUTPUT_INTERVAL:
            return
        self._shown, self._shown_at = shown, now
        outlet.emit(ToolOutput(outlet.scope, outlet.time, self.id, self.name, shown))

    def finish(self, returned: Returned) -> None:
        """Emits the result."""
        outlet, failed = self._outlet, returned.outcome != "ok"
        time = returned.time or outlet.time
        self.blocks.append(ToolResultBlock(self.id, returned.output, failed))
        if self.name == "skill" and self.use and not failed:
            outlet.emit(SkillInvoked(outlet.scope, time, self.use.target or "", self.id))
        was_refused = returned.outcome in ("refused", "declined")
        duration = None if was_refused else elapsed(self._working_since, returned.time)
        outlet.emit(
            ToolResult(
                outlet.scope,
                time,
                self.id,
                self.name,
                returned.output,
                failed,
                returned.exit_code,
                returned.calls,
                duration,
            )
        )
