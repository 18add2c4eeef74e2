"""A session's open questions and requests for approval.

Each ask is settled exactly once. The servers do not always say how, and a gap can hide what they said, so
the outcome of the ask's tool call serves as evidence too.
"""

from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from opencode_rx.events.content import Answer, Question
from opencode_rx.events.types import (
    ApprovalRequested,
    ApprovalSettled,
    Ask,
    UserInputRequest,
    UserInputSettled,
)
from opencode_rx.protocol.tracker.call import Call, CallKey, Returned
from opencode_rx.protocol.tracker.outlet import Outlet


class _Open(NamedTuple):
    ask: Ask
    call_key: CallKey | None


class Asks:
    """Methods that settle an ask do nothing if it is not open, or is of the other kind."""

    __slots__ = ("_calls", "_on_refusal", "_open", "_outlet", "_unlisted")

    def __init__(self, outlet: Outlet, calls: dict[CallKey, Call], on_refusal: Callable[[], None]) -> None:
        self._outlet = outlet
        self._calls = calls  # the session's running calls
        self._on_refusal = on_refusal
        self._open: dict[str, _Open] = {}
        self._unlisted: Collection[str] = ()

    def open(self, ask: Ask, call_key: CallKey | None) -> None:
        """Emits a new ask."""
        self._open[ask.request_id] = _Open(ask, call_key)
        self._outlet.emit(ask)

    def holds_up(self, call: Call) -> bool:
        """Whether a call waits for an answer."""
        return any(each.call_key == call.key for each in self._open.values())

    def decide(
        self, id: str, decision: Literal["approved", "rejected", "cancelled"], time: int | None = None
    ) -> None:
        """Settles a request for approval. `time` is when that happened, if the server says."""
        call = self._running_call(id)
        if self._close(id, ApprovalRequested, refused=decision == "rejected"):
            if call and decision == "approved":
                call.allowed(time)
            self._outlet.emit(ApprovalSettled(self._outlet.scope, time or self._outlet.time, id, decision))

    def answer(self, id: str, answers: dict[str, Answer] | list[list[str]], time: int | None = None) -> None:
        """Settles questions. `answers` go by question id, or list the choices for each question in turn."""
        ask = self._open[id].ask if id in self._open else None
        if not isinstance(ask, UserInputRequest):
            return
        del self._open[id]
        if isinstance(answers, list):
            pairs = zip(ask.questions, answers, strict=False)
            answers = {question.id: _typed(question, chosen) for question, chosen in pairs if chosen}
        outlet = self._outlet
        outlet.emit(UserInputSettled(outlet.scope, time or outlet.time, id, "answered", answers))

    def drop(
        self,
        id: str,
        decision: Literal["skipped", "cancelled"],
        time: int | None = None,
        *,
        ends_turn: bool = True,
    ) -> None:
        """Settles questions that got no answer. Skipping them refuses the turn, unless not `ends_turn`."""
        if self._close(id, UserInputRequest, refused=ends_turn and decision == "skipped"):
            self._outlet.emit(UserInputSettled(self._outlet.scope, time or self._outlet.time, id, decision))

    def withdraw(self, id: str) -> None:
        """2.x took questions back. It does so for a dismissal and for an interrupt alike.

        If their call still runs, we wait for its result, which tells the two apart.
        """
        if not self._running_call(id):
            self.drop(id, "skipped")

    def infer(self, call: Call, returned: Returned) -> None:
        """Settles whatever a call asked, from the way in which it ended."""
        outcome = returned.outcome
        for id in [id for id, each in self._open.items() if each.call_key == call.key]:
            if outcome == "ok":
                self.decide(id, "approved")
                self.answer(id, returned.answers or [])
            else:
                self.decide(id, "rejected" if outcome in ("refused", "declined") else "cancelled")
                self.drop(id, "cancelled" if outcome == "aborted" else "skipped")

    def compare(self, pending: Collection[str], *, polled: bool) -> None:
        """Compares the open asks with those that the server lists as pending.

        An ask that is missing from the list has been settled, and the frame that says how may be on its way.
        If it is still open at a later poll, that frame was lost. A call that still runs was then approved.
        """
        overdue = self._unlisted if polled else ()
        self._unlisted = [id for id in self._open if id not in pending]
        for id in overdue:
            if self._running_call(id):
                self.decide(id, "approved")
            else:
                self._cancel(id)

    def cancel_all(self) -> None:
        """Settles the asks that a turn leaves open."""
        for id in list(self._open):
            self._cancel(id)

    def _cancel(self, id: str) -> None:
        self.decide(id, "cancelled")
        self.drop(id, "cancelled")

    def _running_call(self, id: str) -> Call | None:
        call_key = self._open[id].call_key if id in self._open else None
        return self._calls.get(call_key) if call_key else None

    def _close(self, id: str, kind: type[Ask], *, refused: bool) -> bool:
        if id not in self._open or not isinstance(self._open[id].ask, kind):
            return False
        del self._open[id]
        if refused:
            self._on_refusal()
        return True


def _typed(question: Question, chosen: list[str]) -> Answer:
    """1.x gives every answer as a list, even that to a question with one choice."""
    if question.kind == "choices" or len(chosen) > 1:
        return chosen
    return chosen[0]
