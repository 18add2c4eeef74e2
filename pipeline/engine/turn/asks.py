"""A run's approvals and questions, from the side of the process that owns it.

Two things happen to each ask, side by side. The run's events pass through `see`, which stores the ask and
says what to log. And the run calls `on_approval` or `on_question`, which wait for a decision in that record
and return it to OpenCode. Whoever writes a decision first wins: a person, the policy, or the clock.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from attrs import evolve

from opencode_rx.client.api.base import Reject
from opencode_rx.client.permissions.rules import group_of
from opencode_rx.engine.approvals.policy import Judge
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.host import Turn
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import AskRecord, Decision, RunRecord, now
from opencode_rx.engine.turn.briefing import refusal
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.events import types as ev
from opencode_rx.events.content import Answer

_ACCEPTED = ("approved", "answered")


class RunAsks:
    """The asks of one run. `open` holds those that are logged and not yet settled, by request id."""

    def __init__(
        self, services: Services, owner: Owner, run: RunRecord, turn: Turn, journal: Journal
    ) -> None:
        self.open = dict(journal.asks)
        self._run = run
        self._journal = journal
        self._records = services.records
        self._tools = services.tools
        self._judge = Judge(services, owner, turn, run.key)
        # The calls that have no result yet.
        self._calls: dict[str | None, ev.ToolUse] = {call.tool_use_id: call for call in journal.calls}
        self._early: dict[str, ev.ApprovalRequested] = {}  # approvals that came before their calls
        # Asks that OpenCode took back. After a stop they are settled, and after a restart they stay open.
        self._withdrawn: set[str] = set()
        # The tasks that may yet send OpenCode an approval, each with its session.
        self._approving: dict[asyncio.Task[Any], str | None] = {}

    async def on_approval(self, request: ev.ApprovalRequested) -> bool | Reject:
        """Waits for the decision on an approval, and returns the reply for OpenCode."""
        task = asyncio.current_task()  # it ends once OpenCode has the reply
        assert task
        self._approving[task] = request.session_id
        task.add_done_callback(lambda _: self._approving.pop(task, None))
        decision = await self.decision(request.request_id)
        if decision.kind == "approved":
            return True
        del self._approving[task]
        # OpenCode refuses all the open approvals of a session along with one, so a refusal is sent last.
        while others := self._still_approving(request.session_id):
            if request.request_id in self._journal.asks:  # meanwhile, clients should see it as refused
                await asyncio.shield(self.settle([request.request_id]))
            await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
        return Reject(refusal(decision))

    def _still_approving(self, session: str | None) -> list[asyncio.Task[Any]]:
        return [task for task, its in self._approving.items() if its == session and not task.done()]

    async def on_question(self, request: ev.UserInputRequest) -> dict[str, Answer] | Reject:
        """Waits for the answers to questions, and returns the reply for OpenCode."""
        decision = await self.decision(request.request_id)
        return decision.answers if decision.kind == "answered" else Reject(refusal(decision))

    async def decision(self, request_id: str) -> Decision:
        """Waits until someone decides, in any process, or until the ask expires."""
        asks, key = self._records.asks, (self._run.key, request_id)
        ask = await asks.until(bool, *key)
        assert ask
        with suppress(TimeoutError):
            async with asyncio.timeout(ask.seconds_left):
                await asks.until(lambda held: held and held.decision, *key)
        decision = await self._decide(request_id, lambda held: held or Decision("expired"))
        if decision.remember and isinstance(ask.event, ev.ApprovalRequested):
            await self._judge.remember(ask.event, decision.by)
        return decision

    async def see(self, event: ev.Event) -> list[ev.Event]:
        """Takes the run's next event, and returns what to log for it."""
        match event:
            case ev.ApprovalRequested() if self._needs_call(event) and event.tool_use_id not in self._calls:
                self._early[event.request_id] = event
                return []
            case ev.ApprovalRequested() | ev.UserInputRequest():
                return await self._open(event)
            case ev.ApprovalSettled() | ev.UserInputSettled():
                return [*await self._open_early([event.request_id]), *await self._settled_by_opencode(event)]
            case ev.ToolUse():
                self._calls[event.tool_use_id] = event
                ids = [id for id, ask in self._early.items() if ask.tool_use_id == event.tool_use_id]
                return [event, *await self._open_early(ids)]
            case ev.ToolResult():  # an ask that was settled while no process looked on leaves no other trace
                self._calls.pop(event.tool_use_id, None)
                ids = [id for id, ask in self.open.items() if ask.tool_use_id == event.tool_use_id]
                self._withdrawn.update(ids)
                return [event] if event.is_error else [*await self._close(ids, accepted=True), event]
            case ev.StepStarted() if self._withdrawn:  # the turn goes on, so OpenCode has not restarted
                near = (id for id, ask in self.open.items() if event.session_id in _sessions(ask))
                return [*await self._close(self._withdrawn.intersection(near)), event]
        return [event]

    async def settle(self, request_ids: Iterable[str]) -> None:
        """Logs the end of these asks, each with the decision that it has, or else as cancelled."""
        await self._journal.write(await self._close(request_ids))

    async def _close(self, request_ids: Iterable[str], *, accepted: bool = False) -> list[ev.Event]:
        """Returns the events that end these asks. `accepted` says that their calls have run."""
        asks = [self.open.pop(id) for id in list(request_ids) if id in self.open]
        return [await self._close_one(ask, accepted) for ask in asks]

    async def _close_one(self, ask: ev.Ask, accepted: bool) -> ev.Settled:
        fallback = Decision("cancelled")
        if accepted:
            fallback = Decision(
                "approved" if isinstance(ask, ev.ApprovalRequested) else "answered", outside=True
            )
        return _settlement(ask, await self._decide(ask.request_id, lambda held: held or fallback))

    async def _decide(self, request_id: str, choose: Callable[[Decision | None], Decision]) -> Decision:
        """Stores and returns what `choose` makes of the decision that the ask has so far."""

        def change(ask: AskRecord | None) -> AskRecord:
            assert ask
            decision = choose(ask.decision)
            return ask if decision is ask.decision else evolve(ask, decision=decision)

        ask = await self._records.asks.update(change, self._run.key, request_id)
        if ask.approver:
            await self._records.waiting.delete(ask.approver, self._run.key, request_id)
        assert ask.decision
        return ask.decision

    async def _settled_by_opencode(self, event: ev.Settled) -> list[ev.Event]:
        if event.decision == "cancelled":
            self._withdrawn.add(event.request_id)
            return []
        ask = self.open.pop(event.request_id, None)
        if ask is None:
            return []
        answers = event.answers if isinstance(event, ev.UserInputSettled) else {}
        seen = Decision(event.decision, answers=answers, outside=True)

        def what_happened(ours: Decision | None) -> Decision:
            """Someone in OpenCode's own interface may have been quicker, and decided otherwise."""
            return ours if ours and (ours.kind in _ACCEPTED) == (seen.kind in _ACCEPTED) else seen

        return [_settlement(ask, await self._decide(event.request_id, what_happened))]

    async def _open_early(self, request_ids: list[str]) -> list[ev.Event]:
        requests = [self._early.pop(id) for id in request_ids if id in self._early]
        return [event for request in requests for event in await self._open(request)]

    async def _open(self, request: ev.Ask) -> list[ev.Event]:
        """Stores a new ask, unless an earlier owner did, and returns what to log for it."""
        ask = await self._records.asks.get(self._run.key, request.request_id) or await self._store(request)
        if ask.decision:
            return [ask.event, _settlement(ask.event, ask.decision)]
        self.open[request.request_id] = ask.event
        return [ask.event]

    async def _store(self, request: ev.Ask) -> AskRecord:
        records, key = self._records, (self._run.key, request.request_id)
        ask = await self._judge.judge(self._with_input(request))
        if ask.approver and not ask.decision:
            await records.referred.put(self._run.key, self._run.id, request.request_id)
            ttl = max(ask.seconds_left, 1)  # in case nobody lives to delete it
            await records.waiting.put(key, ask.approver, *key, ttl=ttl)
        return await records.asks.create(ask, *key)

    def _needs_call(self, request: ev.ApprovalRequested) -> bool:
        """On 1.x only the call has a shell's working directory, and the arguments of an application tool."""
        is_app_tool = self._tools and self._tools.short_name(request.action)
        return bool(request.tool_use_id and (is_app_tool or group_of(request.action) == "shell"))

    def _with_input(self, request: ev.Ask) -> ev.Ask:
        if isinstance(request, ev.ApprovalRequested) and self._needs_call(request):
            call = self._calls.get(request.tool_use_id)
            # In the code mode of 2.x, the call is the script that runs the tool.
            if call and group_of(call.tool_name) == group_of(request.action):
                return evolve(request, arguments=call.input | request.arguments)
        return request


def _sessions(ask: ev.Ask) -> tuple[str | None, str | None]:
    return ask.session_id, ask.root_session_id


def _settlement(ask: ev.Ask, decision: Decision) -> ev.Settled:
    kind: Any = decision.kind
    by = "opencode" if decision.outside else decision.by
    if isinstance(ask, ev.ApprovalRequested):
        return ev.ApprovalSettled(ask.scope, now(), ask.request_id, kind, by, decision.reason)
    return ev.UserInputSettled(ask.scope, now(), ask.request_id, kind, decision.answers, by)
