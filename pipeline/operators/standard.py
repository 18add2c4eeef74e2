"""The operators that nearly every pipeline starts with, as one."""

from opencode_rx.events.types import Event
from opencode_rx.operators.subagents import AttributeSubagents
from opencode_rx.operators.todos import SnapshotTodos
from opencode_rx.operators.turns import SummarizeTurns
from opencode_rx.operators.unify import unify_then
from opencode_rx.operators.usage import AccountUsage, Price
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.stage import Operator


def standard(price: Price | None = None) -> Operator[Frame, Event]:
    """Turns frames into the standard events, with subagents, todos, usage and a `Result` for each turn.

    It is `unify`, `attribute_subagents`, `snapshot_todos`, `account_usage(price)` and `summarize_turns`.

    Example:
        server.frames.pipe(op.standard()).subscribe(print)
    """
    return unify_then(AttributeSubagents, SnapshotTodos, lambda out: AccountUsage(out, price), SummarizeTurns)
