"""Turns the output of `opencode run --format json` into frames.

It prints a line for each finished part of a step, and nothing of the prompt, the model or a subagent's
own work. We put each step together again as the message that the server stored, and play that.
"""

from typing import Any

from attrs import define, field
from msgspec import convert

from opencode_rx.protocol.control import Over, State
from opencode_rx.protocol.frames import Body, Frame, Wire
from opencode_rx.protocol.lenient_json import loads
from opencode_rx.protocol.past import Member, PastTurn
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import IDLE_TICKS
from opencode_rx.protocol.v1 import history as v1
from opencode_rx.protocol.v1.shapes import Problem
from opencode_rx.protocol.v1.wire import SessionError, SessionIdle
from opencode_rx.protocol.v2 import history as v2

Json = dict[str, Any]


class _Line(Wire):
    type: str
    timestamp: int
    session_id: str
    part: Json | None = None
    error: Json | None = None


class _Untimed(Body):
    """A step's line is printed at its first token, so we do not know when the step or its turn began."""

    name = "untimed"

    def apply(self, session: Session) -> None:
        for step in session.work.steps.values():
            step.began = None
        if session.turn:
            session.turn.began = None


@define
class _Step:
    id: str
    start: int
    parts: list[Json] = field(factory=list)
    end: int | None = None
    finish: Json = field(factory=dict)  # its `step-finish` part


class PrintedRun:
    """Takes the lines of one run, or of several in a row, and gives a step's frames when it ends."""

    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        self._open: dict[str, _Step] = {}

    def feed(self, raw: bytes) -> list[Frame]:
        """Returns the frames that this line completes. Raises `ValueError` if it has another shape."""
        line = convert(loads(raw), _Line)
        session, frames = line.session_id, []
        if session not in self._members:
            # The past is named so that the mapping does not take the missing prompt for a loss.
            past = PastTurn(session, ids={"prompt"})
            self._members[session] = Member(Info(session, None, None, None, line.timestamp), past=past)
            frames.append(self._members[session].opening())
        if line.error:
            return frames + self._fail(line, line.error)
        if line.part:
            return frames + self._add(line, line.part)
        return frames

    def close(self) -> list[Frame]:
        """Returns what is left when the output ends."""
        frames = [frame for session in list(self._open) for frame in self._play(session)]
        return frames + [frame for member in self._members.values() for frame in member.closing(polled=False)]

    def _add(self, line: _Line, part: Json) -> list[Frame]:
        session, message_id, frames = line.session_id, convert(part.get("messageID"), str), []
        if session in self._open and self._open[session].id != message_id:
            self._open[session].end = line.timestamp  # it failed, and this is the next try
            frames = self._play(session)
        step = self._open.setdefault(session, _Step(message_id, line.timestamp))
        step.parts.append(part)
        if line.type == "step_finish":
            step.end, step.finish = line.timestamp, part
            frames += self._play(session)
            if part.get("reason") == "stop":
                frames.append(_frame(line, Over(message_id)))
        return frames

    def _fail(self, line: _Line, error: Json) -> list[Frame]:
        frames = []
        if line.session_id in self._open:
            self._open[line.session_id].end = line.timestamp
            frames = self._play(line.session_id)
        if "name" not in error:  # 2.x
            error = {"name": error.get("type", "unknown"), "data": error}
        # The mapping waits a few ticks before it takes an error with no step for a whole turn.
        ticks = [State(busy=False, asks=frozenset(), polled=True) for _ in range(IDLE_TICKS)]
        ending = SessionError(convert(error, Problem)), SessionIdle(), *ticks
        return frames + [_frame(line, body) for body in ending]

    def _play(self, session: str) -> list[Frame]:
        step = self._open.pop(session)
        try:
            turns = v1.turns(session, [_as_v1(step)]) if _is_v1(step) else v2.turns(session, [_as_v2(step)])
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"a part of message {step.id} lacks {error}") from error
        began, *rest = turns[0].frames
        return [began, Frame(body=_Untimed(session_id=session)), *rest]


def _frame(line: _Line, body: Body) -> Frame:
    body.session_id = line.session_id
    return Frame(body=body, time=line.timestamp)


def _is_v1(step: _Step) -> bool:
    """2.x imitates the lines of 1.x, but has no `callID` in a tool's part and no `total` among the tokens."""
    return "total" in step.finish.get("tokens", ()) or any("callID" in part for part in step.parts)


def _as_v1(step: _Step) -> v1.Stored:
    time = {"created": step.start, "completed": step.end}
    info = {"id": step.id, "role": "assistant", "time": time, "finish": step.finish.get("reason")}
    return convert({"info": info, "parts": step.parts}, v1.Stored)


def _as_v2(step: _Step) -> v2.Stored:
    message = {
        "id": step.id,
        "type": "assistant",
        "time": {"created": step.start, "completed": step.end},
        "content": [_v2_item(part) for part in step.parts if part["type"] in ("text", "reasoning", "tool")],
        "finish": step.finish.get("reason"),
        "tokens": step.finish.get("tokens"),
        "cost": step.finish.get("cost"),
    }
    return convert(message, v2.Stored)


def _v2_item(part: Json) -> Json:
    if part["type"] != "tool":
        return {"type": part["type"], "text": part["text"]}
    printed = part["state"]
    own = printed.get("metadata") or {}  # 2.x keeps its own form of the result in here
    state = {
        "status": printed["status"],
        "input": printed.get("input"),
        "content": own.get("content") or [{"type": "text", "text": printed.get("output", "")}],
        "metadata": own.get("metadata"),
        "error": {"message": printed["error"]} if "error" in printed else None,
    }
    time = {"created": printed["time"].get("start"), "completed": printed["time"].get("end")}
    return {"type": "tool", "id": part["id"], "name": part["tool"], "state": state, "time": time}
