"""Recognises the turns of a stream that was written without marks, as release 0.1 wrote them.

Such a stream is read once, and most of its events then get their marks like any other. Its turns have no
ids, though, so each is marked under its first model call instead. A reader that comes with a turn from
that time has the turn's opening held back until its first model call shows whether the log has it.
"""

from collections.abc import Sequence

from attrs import evolve

from opencode_rx.events import types as ev
from opencode_rx.protocol.tracker.turn import is_guess
from opencode_rx.storage.base import Store

_OPEN, _ENDED = "open", "ended"


class Survey:
    """Goes through a stream that has no marks, and finds its turns."""

    def __init__(self) -> None:
        self.last_time = 0  # of the latest event in a turn that has no id
        self._anchors: dict[str | None, str | None] = {}  # by root in mid-turn: the mark of its turn

    def turns(self, events: Sequence[ev.Event]) -> dict[str, str]:
        """Returns the marks for the turns that begin or end in the next events."""
        marks: dict[str, str] = {}
        for event in events:
            root = event.root_session_id
            if isinstance(event, ev.TurnStarted) and event.turn_id is None:
                self._anchors[root] = None
            if root not in self._anchors:
                continue
            self.last_time = max(self.last_time, event.time or 0)
            anchor = self._anchors[root] = self._anchors[root] or _anchor(event)
            if anchor:
                ended = isinstance(event, ev.Result) and not is_guess(event.error)
                marks[anchor] = _ENDED if ended else _OPEN
            if isinstance(event, ev.Result):
                del self._anchors[root]
        return marks


def as_named_today(events: Sequence[ev.Event]) -> list[ev.Event]:
    """Returns those of the old events that a reader now gives another id, each with that id."""
    titles = [event for event in events if isinstance(event, ev.UsageEvent) and event.purpose == "title"]
    return [evolve(call, call_id=f"{call.session_id}:title") for call in titles]


class UnmarkedTurns:
    """Leaves out what a stream's old turns already hold. They all began by `last_time`."""

    def __init__(self, store: Store, stream: str, last_time: int) -> None:
        self._store = store
        self._stream = stream
        self._last_time = last_time
        self._openings: dict[str | None, list[ev.Event]] = {}  # held back, by root
        self._repeating: dict[str | None, str] = {}  # by root in an old turn: how much of it the log has

    async def without_repeats(self, events: Sequence[ev.Event]) -> list[ev.Event]:
        """Returns the events to go on with."""
        kept: list[ev.Event] = []
        for event in events:
            root = event.root_session_id
            if isinstance(event, ev.TurnStarted) and (event.time or 0) <= self._last_time:
                kept += self._openings.pop(root, ())
                self._openings[root] = []
            if root in self._openings:
                anchor = _anchor(event)
                if anchor is None:
                    self._openings[root].append(event)
                    continue
                kept += await self._release(root, anchor)
            if _is_due(event, self._repeating.get(root)):
                kept.append(event)
            if isinstance(event, ev.Result):
                self._repeating.pop(root, None)
        return kept

    def waiting(self) -> list[ev.Event]:
        """Returns the events that are still held back."""
        return [event for opening in self._openings.values() for event in opening]

    async def _release(self, root: str | None, anchor: str) -> list[ev.Event]:
        opening = self._openings.pop(root)
        state = (await self._store.marks(self._stream, [anchor])).get(anchor)
        if state:
            self._repeating[root] = state
        return [event for event in opening if _is_due(event, state)]


def _is_due(event: ev.Event, state: str | None) -> bool:
    """Tells whether an event can still be added to a turn that the log has in that state, or lacks.

    Old turns have no prompts, and it is too late to put one before its answer. They can lack some spend.
    """
    if state == _ENDED:
        return isinstance(event, ev.UsageEvent | ev.Title)
    return state is None or not isinstance(event, ev.TurnStarted | ev.UserMessage)


def _anchor(event: ev.Event) -> str | None:
    """Names a turn after `event`, if that could be its first model call, or the end of one that made none."""
    if event.session_id != event.root_session_id:
        return None
    match event:
        case ev.StepStarted():
            key: object = event.message_id
        case ev.UsageEvent(purpose="compaction"):
            key = event.call_id
        case ev.Result():
            key = event.time
        case _:
            return None
    return f"turn/{event.session_id}/{key}"
