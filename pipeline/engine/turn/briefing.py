"""What the engine itself tells the model: the conversation so far, a refusal, or news of a restart."""

from collections.abc import AsyncIterable, Iterable

import msgspec

from opencode_rx.engine.state.records import AskRecord, Decision
from opencode_rx.events.types import ApprovalRequested

HISTORY_LIMIT = 200_000  # characters: about a quarter of a common context window

_REFUSALS = {
    "rejected": "This call was refused. Do not try it again, or reach the same end in another way.",
    "skipped": "The user chose not to answer. Go on without an answer, and do not ask again.",
    "expired": "Nobody decided in time. Do not try again; say what is left undone.",
    "cancelled": "The request was withdrawn.",
}


async def conversation(turns: AsyncIterable[tuple[str | None, str]]) -> str:
    """Retells a thread to a new session. `turns` pairs each message with its reply, the last turn first.

    Each is a line of JSON, so that no message can pose as another.
    """
    lines: list[str] = []
    room = HISTORY_LIMIT
    async for message, reply in turns:
        for role, text in ("assistant", reply), ("user", message):
            if text and room > 0:
                shown = text if len(text) <= room else text[:room] + " [cut]"
                lines.append(_json({"role": role, "text": shown}))
                room -= len(text)
        if room <= 0:
            break
    if not lines:
        return ""
    omitted = " Its start may be left out." if room <= 0 else ""
    return "\n".join([f"This conversation began in an earlier session.{omitted} So far:", *reversed(lines)])


def refusal(decision: Decision) -> str:
    """Tells the model why its ask was not granted."""
    reason = f" The reason: {decision.reason}" if decision.reason else ""
    return _REFUSALS[decision.kind] + reason


def resumption(asks: Iterable[AskRecord]) -> str:
    """Returns the prompt that gives a restarted OpenCode the decisions on the asks that it lost."""
    head = "OpenCode restarted while you waited for the user, and the calls that waited did not run."
    return "\n".join([head, *map(_outcome, asks), "Go on with the task from here."])


def _outcome(ask: AskRecord) -> str:
    request, decision = ask.event, ask.decision
    assert decision
    if isinstance(request, ApprovalRequested):
        call = {"action": request.action, "resources": request.resources, "arguments": request.arguments}
        if decision.kind == "approved":
            return f"- You asked to run {_json(call)}. It is approved: make exactly that call again."
        return f"- You asked to run {_json(call)}. {refusal(decision)}"
    if decision.kind != "answered":
        return f"- You asked {_json([question.text for question in request.questions])}. {refusal(decision)}"
    answers = [{"question": each.text, "answer": decision.answers.get(each.id)} for each in request.questions]
    return f"- The user answered: {_json(answers)}."


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
