"""A row for each model call, and the sums that quotas are checked against."""

from datetime import UTC, datetime, timedelta
from operator import attrgetter

from opencode_rx.engine.errors import QuotaExceeded
from opencode_rx.engine.host import Host
from opencode_rx.engine.state.records import Records, RunRecord, now
from opencode_rx.engine.state.tables import name
from opencode_rx.engine.types import Actor, Allowance, LedgerRow, Quota
from opencode_rx.events.types import UsageEvent

_NANO = 10**9  # a store adds whole numbers


class Ledger:
    def __init__(self, records: Records, host: Host) -> None:
        self._rows, self._store, self._host = records.ledger, records.store, host

    async def record(self, run: RunRecord, call: UsageEvent) -> None:
        """Counts the call once, however often and by whomever it is recorded."""
        row = LedgerRow(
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
        row = await self._rows.create(
            row, row.actor_id, row.thread_id, row.call_id
        )  # the first one's day holds
        day = _utc(row.time)
        amounts = {"tokens": row.usage.tokens, "nano_usd": round((row.usage.cost_usd or 0) * _NANO)}
        daily = {f"{day.day} {unit}": amount for unit, amount in amounts.items()}
        await self._store.add(_account(row.actor_id, day), row.call_id, amounts | daily)

    async def rows(self, *key: str) -> list[LedgerRow]:
        return sorted(await self._rows.under(*key), key=attrgetter("time"))

    async def allowances(self, actor: Actor) -> list[Allowance]:
        if not (quotas := await self._host.quotas(actor)):
            return []
        today = _utc(now())
        sums = await self._store.totals(_account(actor.id, today))
        return [_allowance(quota, sums, today) for quota in quotas]

    async def check(self, actor: Actor) -> None:
        for allowance in await self.allowances(actor):
            if allowance.exhausted:
                until = f"{_utc(allowance.resets_at):%Y-%m-%d %H:%M} UTC"
                raise QuotaExceeded(f"The quota for this {allowance.quota.period} is spent, until {until}.")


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
    tokens, nano_usd = sums.get(f"{prefix}tokens", 0), sums.get(f"{prefix}nano_usd", 0)
    return Allowance(quota, tokens, nano_usd / _NANO, int(end.timestamp()) * 1000)
