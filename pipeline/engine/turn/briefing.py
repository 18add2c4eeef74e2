"""What a model is told when its session is new to the thread, or was cut by a restart."""

from collections.abc import AsyncIterable, Iterable

import msgspec

from opencode_rx.engine.approvals.track import refusal
from opencode_rx.engine.state.records import AskRecord
from opencode_rx.events.types import ApprovalRequested

HISTORY_LIMIT = 200_000  # characters: about a quarter of a common context window


async def conversation(turns: AsyncIterable[tuple[str | None, str]]) -> str:
    """`turns` pairs each message with its reply, the last first. In JSON, none can pose as another."""
    lines: list[str] = []
    room = HISTORY_LIMIT
    async for message, reply in turns:
        for role, text in ("assistant", reply), ("user", message):
            if text and room > 0:
                lines.append(
                    _json({"role": role, "text": text if len(text) <= room else text[:room] + " [cut]"})
                )
                room -= len(text)
        if room <= 0:
            break
    omitted = " Its start may be left out." if room <= 0 else ""
    head = f"This conversation began in an earlier session.{omitted} So far:"
    return "\n".join([head, *reversed(lines)]) if lines else ""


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
