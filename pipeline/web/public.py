"""Events and runs as a client may see them: without OpenCode's address or the application's settings.

The store and the engine's own interface keep them whole.
"""

import re
from typing import TYPE_CHECKING, Any

from attrs import asdict, evolve

from opencode_rx.events.codec import to_dict
from opencode_rx.events.content import Failure
from opencode_rx.events.types import Delta, ErrorEvent, Event, Result, Retry, RunStarted, WarningEvent

if TYPE_CHECKING:  # the encoders need no engine
    from opencode_rx.engine import Run

# The messages of these kinds quote a connection, a request of ours or an exception.
_INSTEAD = {
    "server_gone": "OpenCode could not be reached, or no longer runs this turn.",
    "server_error": "OpenCode refused a request.",
    "unauthorized": "OpenCode refused the service's password.",
    "unknown_session": "OpenCode no longer has the session.",
    "repair_failed": "Some events were missed, and could not be read again.",
    "reply_failed": "OpenCode did not take the reply to an ask.",
    "handler_failed": "The application failed to handle an ask.",
    "mcp_failed": "An MCP server did not connect.",
}
_ADDRESS = re.compile(r"https?://[^\s\"'<>]*[^\s\"'<>.,:;)]|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?")
_STACK = re.compile(r"\n[ \t]+at .*")  # OpenCode 1.x reports an unexpected error with its stack trace


def event(event: Event) -> dict[str, Any]:
    """Like `to_dict`, and `from_dict` reads it."""
    fields = to_dict(event)
    fields["origin"] = ""
    match event:
        case Delta():
            pass
        case RunStarted(config=config):
            fields["config"] = {name: config[name] for name in ("run_id", "thread_id") if name in config}
        case ErrorEvent() | WarningEvent():
            fields["message"] = _message(event.kind, event.message)
        case Retry():
            fields["message"] = _message(event.type, event.message)
        case Result(error=Failure() as error):
            fields["error"] = asdict(failure(error))
    return fields


def run(run: "Run") -> "Run":
    return evolve(run, error=run.error and failure(run.error))


def failure(failure: Failure) -> Failure:
    return evolve(failure, message=_message(failure.kind, failure.message))


def _message(kind: str, message: str) -> str:
    return _INSTEAD.get(kind) or _ADDRESS.sub("[address]", _STACK.sub("", message))
