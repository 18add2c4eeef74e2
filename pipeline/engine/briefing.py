"""What a model is told when its session is new to the thread, or was cut by a restart."""

from collections.abc import Iterable, Sequence

import msgspec

from opencode_rx.engine.asks import refusal
from opencode_rx.engine.records import AskRecord
from opencode_rx.events import ApprovalRequested

HISTORY_LIMIT = 200_000  # characters: about a quarter of a common context window


def conversation(turns: Sequence[tuple[str | None, str]]) -> str | None:
    """`turns` pairs each message with its reply. One JSON object a message, so none can pose as another."""
    lines: list[str] = []
    room = HISTORY_LIMIT
    said = [
        (role, text) for turn in turns for role, text in zip(("user", "assistant"), turn, strict=True) if text
    ]
    for role, text in reversed(said):
        lines.append(_json({"role": role, "text": text if len(text) <= room else text[:room] + " [cut]"}))
        if (room := room - len(text)) <= 0:
            break
    if not lines:
        return None
    omitted = f" Its first {len(said) - len(lines)} messages are left out." if len(lines) < len(said) else ""
    return "\n".join([f"This conversation began in an earlier session.{omitted} So far:", *reversed(lines)])


def resumption(asks: Iterable[AskRecord]) -> str:
    head = "OpenCode restarted while you waited for the user, and the calls that waited did not run."
    return "\n".join([head, *map(_outcome, asks), "Go on with the task from here."])


def _outcome(record: AskRecord) -> str:
    request, decision = record.request, record.decision
    assert decision
    if isinstance(request, ApprovalRequested):
        call = _json(
            {"action": request.action, "resources": request.resources, "arguments": request.arguments}
        )
        said = (
            "It is approved: make exactly that call again."
            if decision.kind == "approved"
            else refusal(decision)
        )
        return f"- You asked to run {call}. {said}"
    if decision.kind != "answered":
        return f"- You asked {_json([question.text for question in request.questions])}. {refusal(decision)}"
    answers = [{"question": each.text, "answer": decision.answers.get(each.id)} for each in request.questions]
    return f"- The user answered: {_json(answers)}."


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
