"""Events and runs as a client may see them.

A client sees all that the agent does, and nothing of how the service is set up: not OpenCode's address, the
project's directory or the application's settings. Fields pass by allow-list, so a new field or a new event
stays on the server until it is listed here. The store and the engine's own interface keep everything.
"""

import re
from typing import TYPE_CHECKING, Any

from attrs import asdict, evolve

from opencode_rx.events import types as ev
from opencode_rx.events.codec import to_dict
from opencode_rx.events.content import Failure

if TYPE_CHECKING:  # the encoders work without the engine, so it is not imported for them
    from opencode_rx.engine import Run

_COMMON = "type session_id root_session_id subagent_task_id time"
_DELEGATION = "task_id child_session_id agent description background"
_ENDING = "status error background turn_id duration_ms changes truncated"
_FIELDS: dict[type[ev.BaseEvent], str] = {
    ev.RunStarted: "version model config",
    ev.TurnStarted: "turn_id",
    ev.UserMessage: "message_id text files synthetic",
    ev.StepStarted: "message_id model agent",
    ev.TextDelta: "text part_id offset",
    ev.Thinking: "text part_id offset",
    ev.ToolInputStarted: "tool_use_id tool_name",
    ev.ToolUse: "tool_use_id tool_name input kind target",
    ev.ToolOutput: "tool_use_id tool_name output",
    ev.ToolResult: "tool_use_id tool_name output is_error exit_code calls duration_ms",
    ev.SkillInvoked: "name tool_use_id",
    ev.AssistantMessage: "message_id model blocks",
    ev.SubagentLinked: _DELEGATION,
    ev.SubagentStarted: _DELEGATION,
    ev.SubagentCompleted: "task_id child_session_id status usage",
    ev.TodoListUpdated: "items",
    ev.UserInputRequest: "request_id questions tool_use_id expires_at",
    ev.UserInputSettled: "request_id decision answers decided_by",
    ev.ApprovalRequested: "request_id action resources arguments tool_use_id approver expires_at changes",
    ev.ApprovalSettled: "request_id decision decided_by reason",
    ev.UsageEvent: "call_id purpose model usage cost_source duration_ms first_token_ms finish",
    ev.Retry: "attempt message next_at",
    ev.Compaction: "message_id summary",
    ev.Title: "title",
    ev.Ui: "id component props",
    ev.Custom: "name",
    ev.WarningEvent: "kind message",
    ev.ErrorEvent: "kind message phase turn_id",
    ev.TurnEnded: _ENDING,
    ev.Result: f"{_ENDING} output usage todos context_size value",
}
_SHOWN = {kind: f"{_COMMON} {names}".split() for kind, names in _FIELDS.items()}

# The messages of these kinds quote a connection, a request, an exception or the setup, so they are replaced.
_FIXED_MESSAGES = {
    "server_gone": "OpenCode could not be reached, or no longer runs this turn.",
    "server_error": "OpenCode refused a request.",
    "unauthorized": "OpenCode refused the service's password.",
    "unknown_session": "OpenCode no longer has the session.",
    "malformed": "OpenCode sent something that could not be read.",
    "repair_failed": "Some events were missed, and could not be read again.",
    "reply_failed": "OpenCode did not take the reply to an ask.",
    "handler_failed": "The application failed to handle an ask.",
    "mcp_failed": "An MCP server did not connect.",
    "plugin_missing": "OpenCode lacks the opencode-rx plugin. `opencode-rx install-plugin` adds it.",
    "internal": "The service failed. Its log has the cause.",
}
_STACK = re.compile(r"\n[ \t]+at .*")  # OpenCode 1.x reports an unexpected error with its stack trace
_ADDRESS = re.compile(
    r"""
      \b\w{1,20}://[^\s"'<>]*[^\s"'<>.,:;)]          # a URL
    | \b\d{1,3}(\.\d{1,3}){3}(:\d+)?                 # an IPv4 address
    | (\b[a-z][\w.-]{0,253}|\[[\da-f:]+\]):\d{4,5}\b  # a host and its port
    """,
    re.VERBOSE,
)
_PATH = re.compile(r"""(?<![\w./-])(~?/[\w.@-]+/|[A-Z]:\\)([^\s"'<>]*[^\s"'<>.,:;)])?""")  # an absolute one


def event(event: ev.Event) -> dict[str, Any]:
    """Returns what a client may see of an event, in the form of `to_dict`. `from_dict` can read it."""
    whole = to_dict(event)
    fields = {name: whole[name] for name in _SHOWN.get(type(event)) or _COMMON.split()}
    fields["origin"] = ""
    match event:
        case ev.Delta():
            pass  # the most frequent by far, so it is matched first
        case ev.RunStarted(config=config):
            fields["config"] = {name: config[name] for name in ("run_id", "thread_id") if name in config}
        case ev.UserMessage(synthetic=True, subagent_task_id=None):
            fields["text"] = ""  # such as the context that the application gave the model
            fields["files"] = []
        case ev.ErrorEvent() | ev.WarningEvent():
            fields["message"] = _message(event.kind, event.message)
        case ev.Retry():
            fields["message"] = _message(event.type, event.message)
        case ev.Result(error=Failure() as error) | ev.TurnEnded(error=Failure() as error):
            fields["error"] = asdict(failure(error))
    return fields


def run(run: "Run") -> "Run":
    """Returns a run with its error as a client may see it."""
    return evolve(run, error=run.error and failure(run.error))


def failure(failure: Failure) -> Failure:
    """Returns a failure with a message that holds no address, path or stack trace."""
    return evolve(failure, message=_message(failure.kind, failure.message))


def _message(kind: str, message: str) -> str:
    if kind in _FIXED_MESSAGES:
        return _FIXED_MESSAGES[kind]
    message = _STACK.sub("", message)
    message = _ADDRESS.sub("[address]", message)
    return _PATH.sub("[path]", message)
