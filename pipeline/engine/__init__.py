"""Threads, approvals, a queue, quotas and application tools around OpenCode's turns."""

from opencode_rx.client.functions.function import ToolError
from opencode_rx.client.functions.mcp import McpReply
from opencode_rx.engine.app_tools import AppTools
from opencode_rx.engine.engine import Engine
from opencode_rx.engine.errors import (
    Busy,
    CannotRevert,
    Forbidden,
    Invalid,
    NotFound,
    QuotaExceeded,
    Refused,
    Reused,
    TooLate,
    TooManyRuns,
)
from opencode_rx.engine.host import ASK_FIRST, Allow, Ask, Deny, Host, Place, Turn, Verdict
from opencode_rx.engine.types import (
    Actor,
    Agent,
    Allowance,
    Attachment,
    LedgerRow,
    Mode,
    OpenAsk,
    Pause,
    Quota,
    Run,
    Thread,
)

__all__ = [
    "ASK_FIRST",
    "Actor",
    "Agent",
    "Allow",
    "Allowance",
    "AppTools",
    "Ask",
    "Attachment",
    "Busy",
    "CannotRevert",
    "Deny",
    "Engine",
    "Forbidden",
    "Host",
    "Invalid",
    "LedgerRow",
    "McpReply",
    "Mode",
    "NotFound",
    "OpenAsk",
    "Pause",
    "Place",
    "Quota",
    "QuotaExceeded",
    "Refused",
    "Reused",
    "Run",
    "Thread",
    "TooLate",
    "TooManyRuns",
    "ToolError",
    "Turn",
    "Verdict",
]
