"""Threads, approvals, a queue, quotas and application tools around OpenCode's turns."""

from opencode_rx.engine.engine import Engine
from opencode_rx.engine.errors import (
    Busy,
    Forbidden,
    Invalid,
    NotFound,
    QuotaExceeded,
    Refused,
    Reused,
    TooLate,
    ToolError,
    TooManyRuns,
)
from opencode_rx.engine.host import ASK_FIRST, Allow, Ask, Deny, Host, Place, Turn, Verdict
from opencode_rx.engine.tools.registry import AppTools
from opencode_rx.engine.types import (
    Actor,
    Agent,
    Allowance,
    Attachment,
    LedgerRow,
    OpenAsk,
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
    "Deny",
    "Engine",
    "Forbidden",
    "Host",
    "Invalid",
    "LedgerRow",
    "NotFound",
    "OpenAsk",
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
