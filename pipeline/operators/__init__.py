"""RxPY operators for frames and events. Each works alone, and passes on what it does not know."""

from opencode_rx.operators.merge_deltas import merge_deltas
from opencode_rx.operators.redact import redact
from opencode_rx.operators.select import by_session, by_subagent, of_type, root_only, until_result
from opencode_rx.operators.session import for_session
from opencode_rx.operators.standard import standard
from opencode_rx.operators.subagents import attribute_subagents
from opencode_rx.operators.todos import snapshot_todos
from opencode_rx.operators.turns import summarize_turns
from opencode_rx.operators.unify import unify
from opencode_rx.operators.usage import account_usage

__all__ = [
    "account_usage",
    "attribute_subagents",
    "by_session",
    "by_subagent",
    "for_session",
    "merge_deltas",
    "of_type",
    "redact",
    "root_only",
    "snapshot_todos",
    "standard",
    "summarize_turns",
    "unify",
    "until_result",
]
