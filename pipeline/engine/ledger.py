"""A row for each model call, and the sums that quotas are checked against."""

from datetime import UTC, datetime, timedelta
from operator import attrgetter

from opencode_rx.engine.errors import QuotaExceeded
from opencode_rx.engine.host import Host
from opencode_rx.engine.state.records import Records, RunRecord, now
from opencode_rx.engine.state.tables import name
from opencode_rx.engine.state.transitions import first_run
from opencode_rx.engine.types import Actor, Allowance, LedgerRow, Quota
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.storage.totals import nano_usd, usd


class Ledger:
    """Records spend by actor. Rows give the details, and sums by month and day make a quota's check cheap."""

    def __init__(self, records: Records, host: Host) -> None:
        self._rows = records.ledger
        self._store = records.store
        self._host = host

    async def record(self, run: RunRecord, call: UsageEvent) -> None:
        """Counts the call once, however often and by whomever it is recorded.

        A call that was cut short has no figures. If they come later, they take the place of its row.
        """
        new = LedgerRow(
            call.call_id,
            run.actor.id,
            run.thread_id,
            run.id,
            call.model,
            call.purpose,
            call.usage,
            call.cost_source,
            now(),
            call.subagent_task_id,
        )

        def better(first: LedgerRow) -> LedgerRow:
            return new if _has_figures(new) and not _has_figures(first) else first

        row = await self._rows.create(new, new.actor_id, new.thread_id, new.call_id, otherwise=better)
        if _has_figures(row):
            day = _utc(row.time)
            amounts = {"tokens": row.usage.tokens, "nano_usd": nano_usd(row.usage.cost_usd)}
            daily = {f"{day.day} {unit}": amount for unit, amount in amounts.items()}
            await self._store.add(_account(row.actor_id, day), row.call_id, amounts | daily)

    async def rows(self, *key: str) -> list[LedgerRow]:
        """Returns the rows of an actor, or of one of their threads, oldest first."""
        return sorted(await self._rows.under(*key), key=attrgetter("time"))

    async def spent_on(self, run: RunRecord) -> tuple[int, Usage]:
        """Returns the steps and the spend so far of the run's message, with those of its wake-ups."""
        rows = await self._rows.under(run.actor.id, run.thread_id)
        rows = [row for row in rows if first_run(row.run_id) == first_run(run.id)]
        return sum(row.purpose == "step" for row in rows), Usage.total(row.usage for row in rows)

    async def allowances(self, actor: Actor) -> list[Allowance]:
        """Returns each of the actor's quotas, with what has been spent of it."""
        quotas = await self._host.quotas(actor)
        if not quotas:
            return []
        today = _utc(now())
        sums = await self._store.totals(_account(actor.id, today))
        return [_allowance(quota, sums, today) for quota in quotas]

    async def check(self, actor: Actor) -> None:
        """Raises `QuotaExceeded` if one of the actor's quotas is spent."""
        for allowance in await self.allowances(actor):
            if allowance.exhausted:
                until = f"{_utc(allowance.resets_at):%Y-%m-%d %H:%M} UTC"
                raise QuotaExceeded(f"The quota for this {allowance.quota.period} is spent, until {until}.")


def _has_figures(row: LedgerRow) -> bool:
    return bool(row.usage.tokens or row.usage.cost_usd)


def _utc(time: int) -> datetime:
    return datetime.fromtimestamp(time // 1000, UTC)


def _account(actor_id: str, day: datetime) -> str:
    return name("spend", actor_id, f"{day:%Y-%m}")


def _allowance(quota: Quota, sums: dict[str, int], today: datetime) -> Allowance:
    midnight = today.replace(hour=0, minute=0, second=0)
    if quota.period == "day":
        prefix, end = f"{today.day} ", midnight + timedelta(days=1)
    else:
        prefix, end = "", (midnight.replace(day=1) + timedelta(days=31)).replace(day=1)
    tokens, cost = sums.get(f"{prefix}tokens", 0), sums.get(f"{prefix}nano_usd", 0)
    return Allowance(quota, tokens, usd(cost), int(end.timestamp()) * 1000)
