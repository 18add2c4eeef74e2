"""A run's approvals and questions, from the owner's side. In each one's record, the first decision wins."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from attrs import evolve

from opencode_rx import events as ev
from opencode_rx.codec import to_dict
from opencode_rx.engine.host import Allow, Ask, Deny, Turn, Verdict
from opencode_rx.engine.owner import Owner
from opencode_rx.engine.records import AskRecord, Decision, now
from opencode_rx.engine.setup import Setup
from opencode_rx.engine.tables import digest
from opencode_rx.engine.worker import log
from opencode_rx.opencode.client import Reject
from opencode_rx.opencode.permissions import group_of
from opencode_rx.values import Answer

_ACCEPTED = ("approved", "answered")
_REFUSALS = {
    "rejected": "This call was refused. Do not try it again, or reach the same end in another way.",
    "skipped": "The user chose not to answer. Go on without an answer, and do not ask again.",
    "expired": "Nobody decided in time. Do not try again; say what is left undone.",
    "cancelled": "The request was withdrawn.",
}


def refusal(decision: Decision) -> str:
    """What the model is told."""
    return _REFUSALS[decision.kind] + (f" The reason: {decision.reason}" if decision.reason else "")


def _grants(request: ev.ApprovalRequested) -> list[str]:
    """What "remember" covers. Where no resource is named, as for MCP tools, it is the very arguments."""
    resources = [request.arguments if each == "*" else each for each in request.resources or ["*"]]
    return [digest(request.action, request.approver, resource) for resource in resources]


def _call(request: ev.Ask) -> str | None:
    if isinstance(request, ev.ApprovalRequested):
        return digest(request.action, request.resources, request.arguments)
    return None


class Asks:
    def __init__(self, setup: Setup, owner: Owner, turn: Turn, logged: Iterable[ev.Ask]) -> None:
        self._setup, self._owner, self._turn = setup, owner, turn
        self._records = setup.records.asks
        self._withdrawn: set[str] = set()  # by a stop or by a restart: only what follows tells which
        self.open = {ask.request_id: ask for ask in logged}

    async def on_approval(self, request: ev.ApprovalRequested) -> bool | Reject:
        decision = await self.decision(request.request_id)
        return decision.kind == "approved" or Reject(refusal(decision))

    async def on_question(self, request: ev.UserInputRequest) -> dict[str, Answer] | Reject:
        decision = await self.decision(request.request_id)
        return decision.answers if decision.kind == "answered" else Reject(refusal(decision))

    async def decision(self, request_id: str) -> Decision:
        """Waits until someone decides, in any process, or until the ask expires."""
        key = self._turn.run_id, request_id
        record = await self._records.until(bool, *key)
        assert record
        request = record.request
        with suppress(TimeoutError):
            async with asyncio.timeout(((request.expires_at or 0) - now()) / 1000):
                await self._records.until(lambda held: held and held.decision, *key)
        decision = await self._decide(request_id, lambda held: held or Decision("expired"))
        if decision.remember and isinstance(request, ev.ApprovalRequested):
            grants = dict.fromkeys(_grants(request), decision.by)
            await self._owner.change(lambda thread: evolve(thread, remembered=thread.remembered | grants))
        return decision

    async def see(self, event: ev.Event) -> list[ev.Event]:
        """What to log for `event`."""
        match event:
            case ev.ApprovalRequested() | ev.UserInputRequest():
                return await self._raise(event)
            case ev.ApprovalSettled() | ev.UserInputSettled():
                return await self._settled(event)
            case ev.ToolResult():  # an ask that ended while no process looked on leaves no other trace
                ids = [id for id, ask in self.open.items() if ask.tool_use_id == event.tool_use_id]
                self._withdrawn.update(ids)
                return [event] if event.is_error else [*await self.close(ids, went_through=True), event]
            case ev.StepStarted() if self._withdrawn:
                near = (id for id, ask in self.open.items() if event.session_id in _sessions(ask))
                return [*await self.close(self._withdrawn.intersection(near)), event]
        return [event]

    async def close(self, ids: Iterable[str], *, went_through: bool = False) -> list[ev.Event]:
        """Settles these asks with the decision that each has, if any."""
        settled: list[ev.Event] = []
        for ask in [self.open.pop(id) for id in list(ids) if id in self.open]:
            accepted = Decision(
                "approved" if isinstance(ask, ev.ApprovalRequested) else "answered", outside=True
            )
            fallback = accepted if went_through else Decision("cancelled")
            settled.append(_settlement(ask, await self._decide(ask.request_id, partial(_first, fallback))))
        return settled

    async def _decide(self, request_id: str, choose: Callable[[Decision | None], Decision]) -> Decision:
        def change(record: AskRecord | None) -> AskRecord:
            assert record
            decision = choose(record.decision)
            return record if decision is record.decision else evolve(record, decision=decision)

        return cast(Decision, (await self._records.update(change, self._turn.run_id, request_id)).decision)

    async def _settled(self, event: ev.Settled) -> list[ev.Event]:
        if event.decision == "cancelled":
            self._withdrawn.add(event.request_id)
        elif ask := self.open.pop(event.request_id, None):
            seen = Decision(event.decision, answers=getattr(event, "answers", {}), outside=True)

            def truth(ours: Decision | None) -> Decision:  # OpenCode's own interface may have been quicker
                return ours if ours and (ours.kind in _ACCEPTED) == (seen.kind in _ACCEPTED) else seen

            return [_settlement(ask, await self._decide(event.request_id, truth))]
        return []

    async def _raise(self, request: ev.Ask) -> list[ev.Event]:
        key = self._turn.run_id, request.request_id
        record = await self._records.get(*key) or await self._records.create(await self._judge(request), *key)
        request = record.request
        if record.decision:
            return [request, _settlement(request, record.decision)]
        self.open[request.request_id] = request
        return [request]

    async def _judge(self, request: ev.Ask) -> AskRecord:
        if isinstance(request, ev.UserInputRequest):
            return AskRecord(to_dict(evolve(request, expires_at=self._deadline(None))))
        tool = self._setup.tools and self._setup.tools.behind(request.action)
        request = evolve(request, action=tool or group_of(request.action))
        decision: Decision | None
        match await self._verdict(request):
            case Allow():
                decision = Decision("approved", "policy")
            case Deny(reason):
                decision = Decision("rejected", "policy", reason)
            case Ask(approver, timeout):
                request = evolve(request, approver=approver, expires_at=self._deadline(timeout))
                decision = self._remembered(request) or await self._carried(request)
        return AskRecord(to_dict(request), bool(tool), decision)

    def _deadline(self, seconds: float | None) -> int:
        return now() + round(1000 * (self._setup.ask_timeout if seconds is None else seconds))

    async def _verdict(self, request: ev.ApprovalRequested) -> Verdict:
        try:
            if isinstance(verdict := await self._setup.host.policy(self._turn, request), Verdict):
                return verdict
            raise TypeError(f"A policy returns Allow(), Deny() or Ask(), not {verdict!r}.")
        except Exception:
            log.exception("Host.policy failed in the run %s, so the call is denied.", self._turn.run_id)
            return Deny()

    def _remembered(self, request: ev.ApprovalRequested) -> Decision | None:
        remembered, grants = self._owner.thread.remembered, _grants(request)
        if all(grant in remembered for grant in grants):
            return Decision("approved", remembered[grants[0]], "remembered")
        return None

    async def _carried(self, request: ev.ApprovalRequested) -> Decision | None:
        """The approval of this very call, if OpenCode restarted before it could make it."""
        for id in self._owner.active.resumes:
            old = await self._records.get(self._turn.run_id, id)
            if not (old and old.decision and old.spent_on in (None, request.request_id)):
                continue
            if old.decision.kind == "approved" and _call(old.request) == _call(request):
                await self._records.put(evolve(old, spent_on=request.request_id), self._turn.run_id, id)
                return Decision("approved", old.decision.by)
        return None


def _first(fallback: Decision, held: Decision | None) -> Decision:
    return held or fallback


def _sessions(ask: ev.Ask) -> tuple[str | None, str | None]:
    return ask.session_id, ask.root_session_id


def _settlement(ask: ev.Ask, decision: Decision) -> ev.Settled:
    kind: Any = decision.kind
    by = "opencode" if decision.outside else decision.by
    if isinstance(ask, ev.ApprovalRequested):
        return ev.ApprovalSettled(ask.scope, now(), ask.request_id, kind, by, decision.reason)
    return ev.UserInputSettled(ask.scope, now(), ask.request_id, kind, decision.answers, by)
