"""A limit on what several runs spend together."""

from collections.abc import Callable

from attrs import define, field

from opencode_rx.client import checks
from opencode_rx.errors import OptionError
from opencode_rx.events.content import Failure
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.rx.bounded import Recent

_REMEMBERED_CALLS = 100_000


@define(kw_only=True, eq=False)
class Budget:
    """A limit in dollars, in tokens, or in both, that any number of runs share.

    Once it is used up, the runs under way stop and new ones do not start. Each ends as `aborted`, with
    `error.kind == "budget"`. `spent` is what the runs have used so far.

    ```python
    budget = oc.Budget(cost_usd=5)
    results = await asyncio.gather(*(server.run(task, budget=budget) for task in tasks))
    print(budget.spent.cost_usd)
    ```
    """

    cost_usd: float | None = checks.amount()
    tokens: int | None = checks.count()
    spent: Usage = field(default=NO_USAGE, init=False)
    _calls: Recent[object, None] = field(factory=lambda: Recent(_REMEMBERED_CALLS), init=False, repr=False)
    _runs: dict[object, Callable[[Failure], None]] = field(factory=dict, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.cost_usd is None and self.tokens is None:
            raise OptionError("A Budget needs cost_usd, tokens, or both.")

    @property
    def exhausted(self) -> bool:
        """Whether the budget is used up."""
        return Share(self).failure() is not None


class Share:
    """One run's access to a budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def join(self, stop: Callable[[Failure], None]) -> None:
        """Has `stop` called when another run uses the budget up."""
        self._budget._runs[self] = stop

    def leave(self) -> None:
        self._budget._runs.pop(self, None)

    def charge(self, call: UsageEvent) -> None:
        """Adds a model call to the spend, and stops the other runs if that uses the budget up."""
        budget = self._budget
        key = call.session_id, call.call_id
        if key in budget._calls:  # a run that picks a turn up again reports its calls again
            return
        if call.usage.tokens:
            budget._calls.put(key, None)
        budget.spent += call.usage
        failure = self.failure()
        if failure:
            for share, stop in list(budget._runs.items()):
                if share is not self:  # this run may be at its final answer, which is worth keeping
                    stop(failure)

    def failure(self) -> Failure | None:
        """Returns the reason to stop, if the budget is used up."""
        budget = self._budget
        for used, limit, unit in (
            (budget.spent.tokens, budget.tokens, "tokens"),
            (round(budget.spent.cost_usd or 0, 9), budget.cost_usd, "dollars"),
        ):
            if limit and used >= limit:
                return Failure("budget", f"The shared budget of {limit} {unit} is used up, with {used}.")
        return None
