"""Reads a stored log as the plain stream of turns that it stands for.

A log only grows, so two things look different in it than in a live stream. A turn that was brought in
from the past comes after newer ones, or in the middle of one. And an ending that a reader guessed, when it
lost its server, stays in the log after another reader has added the true one.
"""

from collections import defaultdict

from opencode_rx.events import types as e
from opencode_rx.sinks.log.guesses import guessed_endings


def settled(events: list[e.Event]) -> list[e.Event]:
    """Returns `events` without the guesses that were corrected, and with each session's turns in order."""
    return _in_order_of_turns(_without_corrected(events))


def _without_corrected(events: list[e.Event]) -> list[e.Event]:
    last = {event.identity: at for at, event in enumerate(events) if isinstance(event, e.Result)}
    corrected: set[int] = set()
    for ending in guessed_endings(events):
        result = events[ending[0]]
        if isinstance(result, e.Result) and result.turn_id and last[result.identity] > ending[0]:
            corrected.update(ending)
    return [event for at, event in enumerate(events) if at not in corrected]


def _in_order_of_turns(events: list[e.Event]) -> list[e.Event]:
    open_turns: dict[str | None, list[int]] = defaultdict(list)  # by root: their starts, the innermost last
    current: dict[str | None, int] = {}
    starts: list[int] = []  # for each event, the start of its turn
    in_order = True
    for event in events:
        root = event.root_session_id
        if isinstance(event, e.TurnStarted):
            start = event.time or current.get(root, 0)
            is_older = start < current.get(root, 0)
            in_order = in_order and not is_older
            if not is_older and open_turns[root] and start >= open_turns[root][-1]:
                open_turns[root].pop()  # it never ended, which is for the rules to report
            open_turns[root].append(start)
            current[root] = start
        starts.append(current.get(root, 0))
        if isinstance(event, e.Result) and open_turns[root]:
            open_turns[root].pop()
            current[root] = open_turns[root][-1] if open_turns[root] else current[root]
    if in_order:
        return events
    return [events[at] for at in sorted(range(len(events)), key=starts.__getitem__)]
