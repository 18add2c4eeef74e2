"""A person's side of an ask: who may see it and decide it. Any process can take a decision."""

import asyncio
from collections.abc import Sequence

from attrs import evolve

from opencode_rx.engine import checks
from opencode_rx.engine.errors import Forbidden, Invalid, NotFound, TooLate
from opencode_rx.engine.state.records import AskRecord, Decision, Records, RunRecord
from opencode_rx.engine.types import Actor, OpenAsk
from opencode_rx.events.types import ApprovalRequested, UserInputRequest


async def open_asks(records: Records, actor: Actor, runs: Sequence[RunRecord]) -> list[OpenAsk]:
    """Returns the asks of these runs that still wait, and that the actor may see."""
    asked = await asyncio.gather(*[records.asks.under(run.key) for run in runs])
    return [
        OpenAsk(run.id, run.thread_id, run.actor.id, ask.event)
        for run, asks in zip(runs, asked, strict=True)
        for ask in asks
        if _is_visible(actor, run, ask) and not _outcome(run, ask)
    ]


async def referred_asks(records: Records, actor: Actor) -> list[OpenAsk]:
    """Returns the approvals in other actors' threads that wait for one of this actor's roles."""
    waiting = await asyncio.gather(*map(records.waiting.under, set(actor.roles)))
    run_keys = sorted({run_key for each in waiting for run_key, _ in each})
    runs = await asyncio.gather(*map(records.runs.get, run_keys))
    return await open_asks(records, actor, [run for run in runs if run and run.actor.id != actor.id])


async def decide(records: Records, actor: Actor, run_id: str, request_id: str, decision: Decision) -> None:
    """Stores the actor's decision, if the ask is theirs to decide and nobody was quicker."""
    run_id, request_id = checks.known_id("run_id", run_id), checks.known_id("request_id", request_id)
    run = await _run_that_asks(records, actor, run_id, request_id)

    def settle(ask: AskRecord | None) -> AskRecord:
        if not (run and ask and _is_visible(actor, run, ask)):
            raise NotFound("There is no such ask.")
        is_approval = isinstance(ask.event, ApprovalRequested)
        if is_approval != (decision.kind in ("approved", "rejected")):
            raise Invalid("Approve or reject an approval." if is_approval else "Answer or skip a question.")
        if ask.approver is not None and ask.approver not in actor.roles:
            raise Forbidden(f"This approval is for the role {ask.approver!r}.")
        outcome = _outcome(run, ask)
        if outcome:
            raise TooLate(f"The ask is settled already: {outcome}.")
        if isinstance(ask.event, UserInputRequest) and decision.kind == "answered":
            answers = checks.answers(ask.event.questions, decision.answers)
            return evolve(ask, decision=evolve(decision, answers=answers))
        return evolve(ask, decision=decision)

    await records.asks.update(settle, run.key if run else run_id, request_id)


async def _run_that_asks(records: Records, actor: Actor, run_id: str, request_id: str) -> RunRecord | None:
    """Finds the run of an ask. Actors may choose the same run id, and an approver names another's run."""
    referred = await records.referred.get(run_id, request_id)
    if referred:
        return await records.runs.get(referred)
    return await records.run(actor.id, run_id) or await records.runs.get(run_id)


def _is_visible(actor: Actor, run: RunRecord, ask: AskRecord) -> bool:
    return actor.id == run.actor.id or ask.approver in actor.roles


def _outcome(run: RunRecord, ask: AskRecord) -> str | None:
    """Returns how the ask ended, or None if it still waits."""
    if ask.decision:
        return ask.decision.kind
    if run.result:
        return "cancelled"
    return "expired" if ask.seconds_left <= 0 else None
