"""A run's approvals and questions, from the owner's side. In each one's record, the first decision wins."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from attrs import evolve

from opencode_rx.client.api.base import Reject
from opencode_rx.client.permissions.rules import group_of
from opencode_rx.engine.approvals.policy import Judge
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.context import Setup
from opencode_rx.engine.host import Turn
from opencode_rx.engine.state.records import AskRecord, Decision, now
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.events import types as ev
from opencode_rx.events.content import Answer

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


class Asks:
    def __init__(self, setup: Setup, owner: Owner, turn: Turn, journal: Journal) -> None:
        self._turn, self._journal, self._judge = turn, journal, Judge(setup, owner, turn)
        self._records, self._waiting = setup.records.asks, setup.records.waiting
        self._withdrawn: set[str] = set()  # by a stop or by a restart: only what follows tells which
        self._calls = {_call_of(call): call for call in journal.calls}
        self._early: dict[str, ev.ApprovalRequested] = {}  # whose calls are yet to come
        self._replies: dict[asyncio.Task[Any], str | None] = {}  # that may be approvals, and their sessions
        self.open = dict(journal.asks)

    async def on_approval(self, request: ev.ApprovalRequested) -> bool | Reject:
        reply = asyncio.current_task()  # it ends once OpenCode has the answer
        assert reply
        self._replies[reply] = request.session_id
        reply.add_done_callback(lambda _: self._replies.pop(reply, None))
        decision = await self.decision(request.request_id)
        if decision.kind == "approved":
            return True
        del self._replies[reply]
        # OpenCode refuses a session's other open approvals along with one, so a refusal goes last.
        while others := [
            each for each, id in self._replies.items() if id == request.session_id and not each.done()
        ]:
            if request.request_id in self._journal.asks:
                await asyncio.shield(self._announce(request.request_id))
            await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
        return Reject(refusal(decision))

    async def _announce(self, request_id: str) -> None:
        await self._journal.write(await self.close([request_id]))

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
            await self._judge.remember(request, decision.by)
        return decision

    async def see(self, event: ev.Event) -> list[ev.Event]:
        """What to log for `event`."""
        match event:
            case ev.ApprovalRequested() if _is_shell(event) and _call_of(event) not in self._calls:
                self._early[event.request_id] = event
                return []
            case ev.ApprovalRequested() | ev.UserInputRequest():
                return await self._raise(event)
            case ev.ApprovalSettled() | ev.UserInputSettled():
                return [*await self._raise_early([event.request_id]), *await self._settled(event)]
            case ev.ToolUse():
                self._calls[_call_of(event)] = event
                ids = [id for id, ask in self._early.items() if _call_of(ask) == _call_of(event)]
                return [event, *await self._raise_early(ids)]
            case ev.ToolResult():  # an ask that ended while no process looked on leaves no other trace
                self._calls.pop(_call_of(event), None)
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

        record = await self._records.update(change, self._turn.run_id, request_id)
        if role := record.event.get("approver"):
            await self._waiting.delete(role, self._turn.run_id, request_id)
        return cast(Decision, record.decision)

    async def _settled(self, event: ev.Settled) -> list[ev.Event]:
        if event.decision == "cancelled":
            self._withdrawn.add(event.request_id)
        elif ask := self.open.pop(event.request_id, None):
            seen = Decision(event.decision, answers=getattr(event, "answers", {}), outside=True)

            def truth(ours: Decision | None) -> Decision:  # OpenCode's own interface may have been quicker
                return ours if ours and (ours.kind in _ACCEPTED) == (seen.kind in _ACCEPTED) else seen

            return [_settlement(ask, await self._decide(event.request_id, truth))]
        return []

    async def _raise_early(self, ids: list[str]) -> list[ev.Event]:
        return [event for id in ids if id in self._early for event in await self._raise(self._early.pop(id))]

    async def _raise(self, request: ev.Ask) -> list[ev.Event]:
        key = self._turn.run_id, request.request_id
        if not (record := await self._records.get(*key)):
            record = await self._judge.judge(self._in_full(request))
            if not record.decision and (role := record.event.get("approver")):
                ttl = max((record.event["expires_at"] - now()) / 1000, 1)  # in case nobody deletes it
                await self._waiting.put(key, role, *key, ttl=ttl)
            record = await self._records.create(record, *key)
        request = record.request
        if record.decision:
            return [request, _settlement(request, record.decision)]
        self.open[request.request_id] = request
        return [request]

    def _in_full(self, request: ev.Ask) -> ev.Ask:
        """On 1.x a shell approval has only the command. The call says in which directory it runs."""
        if isinstance(request, ev.ApprovalRequested) and _is_shell(request):
            call = self._calls.get(_call_of(request))
            if call and call.input.get("command") == request.arguments.get("command"):
                return evolve(request, arguments=call.input | request.arguments)
        return request


def _is_shell(request: ev.ApprovalRequested) -> bool:
    return bool(request.tool_use_id) and group_of(request.action) == "shell"


def _call_of(event: ev.ApprovalRequested | ev.ToolUse | ev.ToolResult) -> tuple[str | None, str | None]:
    return event.session_id, event.tool_use_id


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
