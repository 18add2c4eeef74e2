"""What becomes of a new ask: the verdict of the host's policy, and the earlier approvals that cover it."""

import asyncio
import logging

from attrs import evolve

from opencode_rx.client.permissions.rules import group_of
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.host import HOOK_TIMEOUT, Allow, Ask, Deny, Turn, Verdict
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import AskRecord, Decision, now
from opencode_rx.engine.state.tables import digest
from opencode_rx.events import types as ev

log = logging.getLogger("opencode_rx.engine")


class Judge:
    """Judges the asks of one run."""

    def __init__(self, services: Services, owner: Owner, turn: Turn, run_key: str) -> None:
        self._services = services
        self._owner = owner
        self._turn = turn
        self._run_key = run_key

    async def judge(self, request: ev.Ask) -> AskRecord:
        """Returns the record for a new ask. It has a decision already if no person is needed."""
        if isinstance(request, ev.UserInputRequest):
            return AskRecord(evolve(request, expires_at=self._deadline(None)))
        tools = self._services.tools
        app_tool = tools.short_name(request.action) if tools else None
        request = evolve(request, action=app_tool or group_of(request.action))
        decision: Decision | None
        match await self._verdict(request):
            case Allow():
                decision = Decision("approved", "policy")
            case Deny(reason):
                decision = Decision("rejected", "policy", reason)
            case Ask(approver, timeout):
                request = evolve(request, approver=approver, expires_at=self._deadline(timeout))
                decision = self._remembered(request) or await self._approved_before_restart(request)
        return AskRecord(request, bool(app_tool), decision)

    async def remember(self, request: ev.ApprovalRequested, by: str | None) -> None:
        """Makes the approval of `request` cover the same for the rest of the thread."""
        approvers = dict.fromkeys(self._digests(request), by)
        await self._owner.change(lambda thread: evolve(thread, remembered=thread.remembered | approvers))

    def _deadline(self, seconds: float | None) -> int:
        return now() + round(1000 * (seconds or self._services.ask_timeout))

    async def _verdict(self, request: ev.ApprovalRequested) -> Verdict:
        try:
            async with asyncio.timeout(HOOK_TIMEOUT):
                verdict = await self._services.host.policy(self._turn, request)
            if isinstance(verdict, Verdict):
                return verdict
            raise TypeError(f"A policy returns Allow(), Deny() or Ask(), not {verdict!r}.")
        except Exception:
            log.exception("Host.policy failed in the run %s, so the call is denied.", self._turn.run_id)
            return Deny()

    def _digests(self, request: ev.ApprovalRequested) -> list[str]:
        """Names what `request` covers. In another place the same words mean other things."""
        session = self._owner.thread.session
        place = session and (session.server_key, session.directory)
        return [digest(place, request.action, request.approver, each) for each in _covered(request)]

    def _remembered(self, request: ev.ApprovalRequested) -> Decision | None:
        remembered, digests = self._owner.thread.remembered, self._digests(request)
        if all(each in remembered for each in digests):
            return Decision("approved", remembered[digests[0]], "remembered")
        return None

    async def _approved_before_restart(self, request: ev.ApprovalRequested) -> Decision | None:
        """Uses up the approval of this same call, if OpenCode restarted before it could make the call."""
        asks = self._services.records.asks
        for request_id in self._owner.active.resumes:
            old = await asks.get(self._run_key, request_id)
            if not (old and old.decision and old.spent_on in (None, request.request_id)):
                continue
            if old.decision.kind == "approved" and _call_digest(old.event) == _call_digest(request):
                await asks.put(evolve(old, spent_on=request.request_id), self._run_key, request_id)
                return Decision("approved", old.decision.by)
        return None


def _covered(request: ev.ApprovalRequested) -> list[object]:
    """Lists what "remember" covers: a whole command line, each resource, or else the exact arguments."""
    arguments = request.arguments
    if request.action != "shell":
        return [arguments if each == "*" else each for each in request.resources or ["*"]]
    if "command" in arguments:
        return [(arguments["command"], arguments.get("workdir"))]
    return [arguments]


def _call_digest(request: ev.Ask) -> str | None:
    """Names a call, without the description of a shell command, which a model may word anew in a repeat."""
    if not isinstance(request, ev.ApprovalRequested):
        return None
    if request.action == "shell":
        return digest(request.action, request.approver, _covered(request))
    return digest(request.action, request.approver, request.resources, request.arguments)
