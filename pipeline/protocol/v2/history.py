"""The messages that 2.x has stored, as turns."""

from collections import Counter
from typing import Any

from msgspec import field

from opencode_rx.events.usage import UNKNOWN
from opencode_rx.protocol.control import OpenPart, Over
from opencode_rx.protocol.dialect import Tokens, text
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.past import PastTurn
from opencode_rx.protocol.v2 import steps, wire
from opencode_rx.protocol.v2.shapes import Content, Model, Problem


class Times(Wire):
    created: int | None = None
    completed: int | None = None


class ToolState(Wire):
    status: str
    input: dict[str, Any] | str | None = None  # text while it streams
    content: tuple[Content, ...] = ()
    metadata: dict[str, Any] | None = None
    error: Problem | None = None


class Item(Wire):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    state: ToolState | None = None
    time: Times = field(default_factory=Times)


class Stored(Wire):
    id: str
    type: str
    time: Times = field(default_factory=Times)
    text: str = ""
    metadata: dict[str, Any] | None = None
    agent: str | None = None
    model: Model | None = None
    content: tuple[Item, ...] = ()
    finish: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    error: Problem | None = None
    status: str | None = None  # of a compaction
    summary: str = ""
    outcome: str | None = None  # of an idle

    @property
    def is_prompt(self) -> bool:
        return self.type == "user" or (
            self.type == "synthetic" and text(self.metadata, "source") == "subagent"
        )


def turns(session: str, messages: list[Stored]) -> list[PastTurn]:
    """An `idle` message ends a turn. One that was declined, or cut by a restart, has none."""
    found: list[PastTurn] = []
    stopped: str | None = None
    for message in messages:
        if not (message.is_prompt or message.type in ("assistant", "compaction", "idle")):
            continue
        if stopped and message.is_prompt:
            found[-1].add(None, Over(stopped))
            found[-1].ended = True
        if not found or found[-1].ended:
            found.append(PastTurn(session))
        turn, time = found[-1], message.time.created
        turn.ids.add(message.id)
        turn.spent += [message.tokens.usage(message.cost)] if message.tokens else []
        stopped = None
        if message.is_prompt:
            turn.add(time, wire.Enqueued(wire.Item(wire.Payload(message.text))))
            turn.add(time, wire.Delivered(message.id))
        elif message.type == "idle":
            turn.add(time, _ending(message))
            turn.ended = True
        elif message.type == "compaction":
            _compaction(turn, message)
        else:
            _step(turn, message)
            cut = message.time.completed is None or (message.error and message.error.type == "aborted")
            stopped = message.id if cut else None
    return found


def _ending(idle: Stored) -> Body:
    if idle.outcome == "succeeded":
        return wire.Succeeded(event_id=idle.id)
    return (
        wire.Failed(idle.error, event_id=idle.id)
        if idle.outcome == "failed"
        else wire.Interrupted(event_id=idle.id)
    )


def _compaction(turn: PastTurn, message: Stored) -> None:
    turn.add(message.time.created, steps.CompactionStarted(event_id=message.id))
    if message.status == "running":
        turn.spent.append(UNKNOWN)  # the session's total has it before its message does
    else:
        ended = steps.CompactionEnded(
            message.summary, message.model, message.tokens, message.cost, message.id
        )
        turn.add(None, ended)


def _step(turn: PastTurn, message: Stored) -> None:
    id, ordinals = message.id, Counter[str]()
    turn.add(message.time.created, steps.StepStarted(id, message.model, message.agent))
    ends: list[tuple[int, Body]] = []
    for item in message.content:
        if item.state:
            ends += _call(turn, id, item, item.state)
        elif item.type in ("text", "reasoning"):
            ordinal, thinking = ordinals[item.type], item.type == "reasoning"
            ordinals[item.type] += 1
            if item.text:
                turn.add(
                    None, (steps.ReasoningEnded if thinking else steps.TextEnded)(id, item.text, ordinal)
                )
            else:
                turn.add(None, OpenPart(id, steps.part_id(id, item.type, ordinal), thinking))
    turn.add_ends(ends)
    if message.time.completed is None:
        turn.open_ids.add(id)
    else:
        ended = steps.StepEnded(id, message.tokens, message.cost, message.finish, message.error)
        turn.add(message.time.completed, ended)


def _call(turn: PastTurn, message_id: str, item: Item, state: ToolState) -> list[tuple[int, Body]]:
    """Adds the call's start, and returns its end."""
    ids, metadata = (message_id, item.id), state.metadata
    turn.add(item.time.created, steps.InputStarted(*ids, item.name))
    if isinstance(state.input, dict) and state.status != "streaming":
        turn.add(None, steps.Called(*ids, state.input))
        turn.add(None, steps.Progress(*ids, metadata=metadata))
    if state.error:
        return [(item.time.completed or 0, steps.ToolFailed(*ids, metadata=metadata, error=state.error))]
    if state.status == "completed":
        return [(item.time.completed or 0, steps.Success(*ids, metadata=metadata, content=state.content))]
    return []
