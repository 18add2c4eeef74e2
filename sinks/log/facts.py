"""Tells the facts that a log already holds from those that it lacks. It does no I/O.

Each fact has a name that every reader agrees on, and a log keeps a mark under the name of each fact that
it holds. For a part of a message, the mark is the length of the text so far, because readers cut the same
text into different deltas. `Log` keeps the marks in the store; the engine's journal keeps them in memory.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import TypeVar

from attrs import evolve

from opencode_rx.events import types as ev
from opencode_rx.rx.bounded import Recent

D = TypeVar("D", bound=ev.Delta)

STORED = "1"

# These have no id of their own. Their identity is their content, which can be long, and can recur.
_BY_CONTENT = {ev.WarningEvent, ev.Ui, ev.Custom, ev.UnknownEvent, ev.RunStarted}
_MAY_LACK_A_CALL = ev.TodoListUpdated, ev.SkillInvoked  # and then the same holds for them
_OF_A_TURN = {ev.TurnStarted, ev.Result, ev.ErrorEvent, ev.TurnEnded}

# A reader's remarks about its own connection, which are news each time.
_REMARKS = ("gap", "server_gone", "repair_failed")


class Names:
    """Names the events of one reader, in the order in which it gives them."""

    def __init__(self) -> None:
        self._counts: Recent[str, int] = Recent(4096)

    def of(self, event: ev.Event, turn: str | None = None) -> str | None:
        """Returns the name of the event's fact, or None if no other reader could recognise it.

        An event that is known only by its content, such as a warning, is numbered within its `turn`.
        """
        kind = type(event)
        if kind in _BY_CONTENT or (isinstance(event, _MAY_LACK_A_CALL) and not event.tool_use_id):
            return self._by_content(event, turn)
        if kind in _OF_A_TURN and event.turn_id is None:  # type: ignore[union-attr]
            return None if event.time is None else f"{event.identity}/{event.time}"
        return event.identity

    def _by_content(self, event: ev.Event, turn: str | None) -> str | None:
        if isinstance(event, ev.WarningEvent) and event.session_id is None:
            if event.kind in _REMARKS:
                return None
            turn = event.origin
        elif event.time is None and turn is None:
            return None
        name = f"{event.type}/{event.session_id}/{digest(f'{turn or None}/{_content(event)}')}"
        count = self._counts.put(name, self._counts.get(name, 0) + 1)
        return f"{name}/{count}"


class Marks:
    """A log's marks as far as they are known, with the changes that storing some events would make."""

    def __init__(self, known: Mapping[str, str]) -> None:
        self._known = known
        self.changes: dict[str, tuple[str, str]] = {}  # what was assumed of each mark, and its new value

    def get(self, name: str) -> str:
        """Returns a mark, or "" for none. What was assumed is noted, for the store to check."""
        change = self.changes.get(name)
        if change:
            return change[1]
        value = self._known.get(name, "")
        self.changes[name] = value, value
        return value

    def set(self, name: str, value: str) -> None:
        """Gives a mark a new value."""
        change = self.changes.get(name)
        self.changes[name] = change[0] if change else self._known.get(name, ""), value

    def claim(self, name: str) -> bool:
        """Marks a fact as stored. Returns False if it already was."""
        if name not in self.changes and name not in self._known:
            self.changes[name] = "", STORED
            return True
        is_new = self.get(name) != STORED
        self.set(name, STORED)
        return is_new

    def claim_text(self, name: str, deltas: list[D]) -> list[D]:
        """Marks consecutive deltas of one part as stored, and returns the text that was not."""
        length = int(self.get(name) or 0)
        self.set(name, str(max(length, deltas[-1].offset + len(deltas[-1].text))))
        if deltas[0].offset >= length:
            return deltas
        rest = [delta for delta in deltas if delta.offset + len(delta.text) > length]
        if rest and rest[0].offset < length:
            rest[0] = evolve(rest[0], text=rest[0].text[length - rest[0].offset :], offset=length)
        return rest


def _content(event: ev.Event) -> object:
    """A warning or a todo list has the time at which its reader noticed it, which another need not share."""
    if isinstance(event, ev.WarningEvent):
        return event.message
    return event.items if isinstance(event, ev.TodoListUpdated) else event.identity


def digest(text: str) -> str:
    """Shortens a text of any length for use in a name."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=10).hexdigest()
