"""What becomes of a new ask: the policy's verdict, and the earlier approvals that cover it."""

import asyncio

from attrs import evolve

from opencode_rx.client.permissions.rules import group_of
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.cluster.worker import log
from opencode_rx.engine.context import Setup
from opencode_rx.engine.host import HOOK_TIMEOUT, Allow, Ask, Deny, Turn, Verdict
from opencode_rx.engine.state.records import AskRecord, Decision, now
from opencode_rx.engine.state.tables import digest
from opencode_rx.events import types as ev
from opencode_rx.events.codec import to_dict


def _covered(request: ev.ApprovalRequested) -> list[object]:
    """What "remember" covers. Where no resource is named, as for MCP tools, it is the very arguments."""
    arguments = request.arguments
    if request.action == "shell":  # its resources leave out `cd`, and on 1.x many a redirection
        return [(arguments["command"], arguments.get("workdir")) if "command" in arguments else arguments]
    return [arguments if each == "*" else each for each in request.resources or ["*"]]


def _call(request: ev.Ask) -> str | None:
    """A model that repeats a call may describe it in other words."""
    if not isinstance(request, ev.ApprovalRequested):
        return None
    what = _covered(request) if request.action == "shell" else request.arguments
    return digest(request.action, request.approver, request.resources, what)


class Judge:
    def __init__(self, setup: Setup, owner: Owner, turn: Turn) -> None:
        self._setup, self._owner, self._turn = setup, owner, turn
        self._records = setup.records.asks

    async def remember(self, request: ev.ApprovalRequested, by: str | None) -> None:
        grants = dict.fromkeys(self._grants(request), by)
        await self._owner.change(lambda thread: evolve(thread, remembered=thread.remembered | grants))

    def _grants(self, request: ev.ApprovalRequested) -> list[str]:
        """In another directory, or on another server, the same words name other things."""
        session = self._owner.thread.session
        where = session and (session.server_key, session.directory)
        return [digest(where, request.action, request.approver, each) for each in _covered(request)]

    async def judge(self, request: ev.Ask) -> AskRecord:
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
            async with asyncio.timeout(HOOK_TIMEOUT):
                verdict = await self._setup.host.policy(self._turn, request)
            if isinstance(verdict, Verdict):
                return verdict
            raise TypeError(f"A policy returns Allow(), Deny() or Ask(), not {verdict!r}.")
        except Exception:
            log.exception("Host.policy failed in the run %s, so the call is denied.", self._turn.run_id)
            return Deny()

    def _remembered(self, request: ev.ApprovalRequested) -> Decision | None:
        remembered, grants = self._owner.thread.remembered, self._grants(request)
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
