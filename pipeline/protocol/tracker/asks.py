"""A session's open questions and permission requests. Each is settled once, if need be by inference."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal

from opencode_rx.events.content import Answer, Question
from opencode_rx.events.types import (
    ApprovalRequested,
    ApprovalSettled,
    Ask,
    UserInputRequest,
    UserInputSettled,
)
from opencode_rx.protocol.tracker.call import Call, Outcome

if TYPE_CHECKING:
    from opencode_rx.protocol.tracker.session import Session


class Asks:
    __slots__ = ("_gone", "_open", "_session")

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._open: dict[str, Ask] = {}
        self._gone: Collection[str] = ()

    def raise_(self, ask: Ask, message_id: str | None) -> None:
        """One whose call is over can no longer be answered, though 1.x goes on listing it."""
        session = self._session
        step = session.steps.get(message_id or "")
        call = step.items.get(ask.tool_use_id or "") if step else None
        over = call.done if isinstance(call, Call) else not step and message_id in session.seen
        if session.is_new(ask.request_id) and not over:
            self._open[ask.request_id] = ask
            session.out[type(ask)](ask)

    def decide(self, id: str, decision: Literal["approved", "rejected", "cancelled"]) -> None:
        if self._close(id, ApprovalRequested, refused=decision == "rejected"):
            self._session.emit(ApprovalSettled, id, decision)

    def answer(self, id: str, answers: dict[str, Answer] | list[list[str]]) -> None:
        """`answers` go by question id, or are a list of choices for each question in turn."""
        ask = self._open.get(id)
        if isinstance(ask, UserInputRequest) and self._close(id, UserInputRequest):
            if isinstance(answers, list):
                pairs = zip(ask.questions, answers, strict=False)
                answers = {question.id: _typed(question, chosen) for question, chosen in pairs if chosen}
            self._session.emit(UserInputSettled, id, "answered", answers)

    def drop(self, id: str, decision: Literal["skipped", "cancelled"]) -> None:
        if self._close(id, UserInputRequest, refused=decision == "skipped"):
            self._session.emit(UserInputSettled, id, decision)

    def withdraw(self, id: str) -> None:
        """2.x says the same for a dismissal and an interrupt. The call's result tells which it was."""
        if (ask := self._open.get(id)) and ask.tool_use_id not in self._session.calls:
            self.drop(id, "skipped")

    def infer(self, call_id: str, outcome: Outcome, metadata: dict[str, Any]) -> None:
        """The call has ended, so what it asked is settled."""
        for id in [id for id, ask in self._open.items() if ask.tool_use_id == call_id]:
            if outcome == "ok":
                self.decide(id, "approved")
                self.answer(id, _lists(metadata.get("answers")))
            else:
                self.decide(id, "rejected" if outcome in ("refused", "declined") else "cancelled")
                self.drop(id, "cancelled" if outcome == "aborted" else "skipped")

    def listed(self, pending: Collection[str], presume: bool) -> None:
        """The others have been settled. If word of how has had time to come, a running call was allowed."""
        gone, self._gone = self._gone, [id for id in self._open if id not in pending]
        for id in gone if presume else ():
            if (ask := self._open.get(id)) and ask.tool_use_id in self._session.calls:
                self.decide(id, "approved")
            else:
                self._cancel(id)

    def cancel_all(self) -> None:
        for id in list(self._open):
            self._cancel(id)

    def _cancel(self, id: str) -> None:
        self.decide(id, "cancelled")
        self.drop(id, "cancelled")

    def _close(self, id: str, kind: type[Ask], refused: bool = False) -> bool:
        if not isinstance(self._open.get(id), kind):
            return False
        del self._open[id]
        if refused and self._session.turn:
            self._session.turn.refused = True
        return True


def _typed(question: Question, chosen: list[str]) -> Answer:
    return chosen if question.kind == "choices" or len(chosen) > 1 else chosen[0]


def _lists(answers: Any) -> list[list[str]]:
    rows = answers if isinstance(answers, list) else []
    return [[item for item in row if isinstance(item, str)] if isinstance(row, list) else [] for row in rows]
