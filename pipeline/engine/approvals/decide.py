"""A person's side of an ask: who may see and decide it. Any process can take a decision."""

import asyncio

from attrs import evolve

from opencode_rx.engine import checks
from opencode_rx.engine.errors import Forbidden, Invalid, NotFound, TooLate
from opencode_rx.engine.state.records import AskRecord, Decision, Records, RunRecord, now
from opencode_rx.engine.types import Actor, OpenAsk
from opencode_rx.events.types import ApprovalRequested, UserInputRequest


def _visible(actor: Actor, run: RunRecord, ask: AskRecord) -> bool:
    return actor.id == run.actor.id or ask.event.get("approver") in actor.roles


def _settled(run: RunRecord, ask: AskRecord) -> str | None:
    if ask.decision:
        return ask.decision.kind
    return "cancelled" if run.result else "expired" if ask.event["expires_at"] <= now() else None


async def open_asks(records: Records, actor: Actor, runs: list[RunRecord]) -> list[OpenAsk]:
    asked = await asyncio.gather(*[records.asks.under(run.id) for run in runs])
    return [
        OpenAsk(run.id, run.thread_id, run.actor.id, ask.request)
        for run, asks in zip(runs, asked, strict=True)
        for ask in asks
        if _visible(actor, run, ask) and not _settled(run, ask)
    ]


async def awaiting(records: Records, actor: Actor) -> list[OpenAsk]:
    """Other actors' approvals that wait for one of this one's roles."""
    keys = await asyncio.gather(*map(records.waiting.under, set(actor.roles)))
    runs = await records.load(sorted({run_id for each in keys for run_id, _ in each}))
    return await open_asks(records, actor, [run for run in runs if run.actor.id != actor.id])


async def decide(records: Records, actor: Actor, run_id: str, request_id: str, decision: Decision) -> None:
    approval = decision.kind in ("approved", "rejected")
    key = checks.known_id("run_id", run_id), checks.known_id("request_id", request_id)
    run = await records.runs.get(run_id)

    def settle(ask: AskRecord | None) -> AskRecord:
        if not (run and ask and _visible(actor, run, ask)):
            raise NotFound("There is no such ask.")
        request = ask.request
        if isinstance(request, ApprovalRequested) != approval:
            raise Invalid("Answer or skip a question." if approval else "Approve or reject an approval.")
        if (role := ask.event.get("approver")) is not None and role not in actor.roles:
            raise Forbidden(f"This approval is for the role {role!r}.")
        if how := _settled(run, ask):
            raise TooLate(f"The ask is settled already: {how}.")
        if isinstance(request, UserInputRequest) and decision.kind == "answered":
            return evolve(
                ask, decision=evolve(decision, answers=checks.answers(request.questions, decision.answers))
            )
        return evolve(ask, decision=decision)

    await records.asks.update(settle, *key)
