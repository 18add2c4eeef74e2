"""The spend of each model call and each subagent."""

from collections.abc import Callable

from attrs import evolve

from opencode_rx.events.prices import Prices
from opencode_rx.events.types import Event, SubagentCompleted, SubagentStarted, UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Operator, Routes, Stage, on, operator

Price = Callable[[UsageEvent], UsageEvent]
Key = tuple[str, str | None]  # the origin, and a call or a session


def account_usage(price: Price | None = None) -> Operator[Event, Event]:
    """Counts each model call once, prices it, and gives `SubagentCompleted` the subagent's own usage.

    `price` may fill in or replace the cost of each `UsageEvent`. The default is `oc.Prices()`.
    """
    return operator(lambda out: AccountUsage(out, price))


class AccountUsage(Stage):
    def __init__(self, out: Routes, price: Price | None) -> None:
        super().__init__(out)
        self._price = price or Prices()
        self._counted: Recent[Key, None] = Recent(16_384)
        self._spent: Recent[Key, list[Usage]] = Recent(16_384)  # by each child whose start we have seen

    @on(SubagentStarted)
    def _started(self, event: SubagentStarted) -> None:
        self._spent.put((event.origin, event.child_session_id), [])
        self.emit(event)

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
        calls = self._spent.get((scope.origin, scope.session_id))
        if calls is not None:
            calls.append(event.usage)
        self.emit(event)

    @on(SubagentCompleted)
    def _completed(self, event: SubagentCompleted) -> None:
        """Sums a subagent's calls, if we have seen them all. Otherwise the event keeps the usage that it has.

        We have not if the events were resumed from a cursor after the subagent's start. Nor have we if it
        completed with no call at all: an export holds the parent's side only.
        """
        calls = self._spent.pop((event.origin, event.child_session_id), None)
        if calls or (calls is not None and event.status != "completed"):
            event = evolve(event, usage=Usage.total(calls))
        self.emit(event)
