from collections.abc import Callable

from opencode_rx.events.prices import Prices
from opencode_rx.events.types import Event, SubagentCompleted, UsageEvent
from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator

Price = Callable[[UsageEvent], UsageEvent]


def account_usage(price: Price | None = None) -> Operator[Event, Event]:
    """Counts each model call once, prices it, and gives `subagent_completed` the subagent's own usage."""
    return operator(lambda out: AccountUsage(out, price))


class AccountUsage(Stage):
    def __init__(self, out: Routes, price: Price | None) -> None:
        super().__init__(out)
        self._price = price or Prices()
        self._counted: Recent[tuple[str, str], None] = Recent(16_384)
        self._spent: Recent[tuple[str, str | None], Usage] = Recent(16_384)  # by child

    @on(UsageEvent)
    def _usage(self, event: UsageEvent) -> None:
        scope = event.scope
        if (scope.origin, event.call_id) in self._counted:
            return
        self._counted.put((scope.origin, event.call_id), None)
        try:
            event = self._price(event)
        except Exception as error:
            self.out.fail(error)
            return
        if scope.session_id != scope.root_session_id:
            key = scope.origin, scope.session_id
            self._spent.put(key, self._spent[key] + event.usage if key in self._spent else event.usage)
        self.emit(event)

    @on(SubagentCompleted)
    def _completed(self, event: SubagentCompleted) -> None:
        usage = self._spent.pop((event.origin, event.child_session_id), NO_USAGE)
        self.emit(
            SubagentCompleted(
                event.scope, event.time, event.task_id, event.child_session_id, event.status, usage
            )
        )
