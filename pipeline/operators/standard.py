from opencode_rx.events.types import Event
from opencode_rx.operators.subagents import AttributeSubagents
from opencode_rx.operators.todos import SnapshotTodos
from opencode_rx.operators.turns import SummarizeTurns
from opencode_rx.operators.unify import Unify
from opencode_rx.operators.usage import AccountUsage, Price
from opencode_rx.protocol.frames import Frame
from opencode_rx.rx.stage import Operator, operator


def standard(price: Price | None = None) -> Operator[Frame, Event]:
    """`unify`, `attribute_subagents`, `snapshot_todos`, `account_usage` and `summarize_turns`."""
    return operator(
        Unify, AttributeSubagents, SnapshotTodos, lambda out: AccountUsage(out, price), SummarizeTurns
    )
