"""Finds the events with which a reader closed a turn whose real end it never saw.

A run that loses its server, and a recording that stops short, both end the open turn as failed. That is
a guess: the turn may have gone on. A log keeps the guess, and still takes the truth when it comes.
"""

from collections.abc import Sequence

from opencode_rx.events import types as ev
from opencode_rx.events.content import ToolResultBlock
from opencode_rx.protocol.tracker.call import CUT_OFF
from opencode_rx.protocol.tracker.turn import is_guess


def guessed_endings(events: Sequence[ev.Event]) -> list[list[int]]:
    """For each guessed result, returns its place and then those of the events that closed what was open."""
    return [
        _closing(events, place)
        for place, event in enumerate(events)
        if type(event) is ev.Result and is_guess(event.error)
    ]


def _closing(events: Sequence[ev.Event], end: int) -> list[int]:
    """Walks back from a result for as long as its tree's events are of the kinds that a halt makes."""
    places = [end]
    messages: dict[str, int] = {}
    cut_calls: set[str] = set()
    for place in range(end - 1, -1, -1):
        event = events[place]
        if event.root_session_id != events[end].root_session_id:
            continue
        match event:
            case ev.AssistantMessage():  # whether it was cut short shows in what comes before it
                messages[event.message_id] = place
            case ev.UsageEvent() if event.purpose != "title" and not event.usage.tokens:
                places.append(place)
                if event.call_id in messages:
                    places.append(messages[event.call_id])
            case ev.ToolResult() if event.output == CUT_OFF:
                places.append(place)
                cut_calls.add(event.tool_use_id)
                places += [at for at in messages.values() if _holds(events[at], event.tool_use_id)]
            case ev.ToolUse() if event.tool_use_id in cut_calls and not event.input:  # it had yet to come
                places.append(place)
            case ev.ErrorEvent() | ev.SubagentCompleted(status="failed"):
                places.append(place)
            case ev.ApprovalSettled(decision="cancelled") | ev.UserInputSettled(decision="cancelled"):
                places.append(place)
            case ev.WarningEvent() | ev.UsageEvent(purpose="title"):
                pass
            case _:
                break
    return places


def _holds(message: ev.Event, call: str) -> bool:
    blocks = message.blocks if isinstance(message, ev.AssistantMessage) else ()
    return any(isinstance(block, ToolResultBlock) and block.tool_use_id == call for block in blocks)
