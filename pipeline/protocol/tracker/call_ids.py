"""Ids for tool calls that are unique in a tree of sessions, and the same for every reader.

Most providers give each call a random id, which we keep. Some count instead: `call_0` in every message, or
`read:0` in every conversation. Such an id gets its message's id appended.

A reader that joins late has not seen the earlier ids, so the choice cannot rest on whether an id is a repeat.
It rests on the id's form. The one exception is the root's first turn, before which there is nothing to miss.
"""

import re

from opencode_rx.rx.bounded import put_bounded

_REMEMBERED = 4096
_COUNTER = re.compile(r"(?:\D*|.*[_.-])(?P<in_message>\d{1,4})|.*:\d{1,6}|[a-z_-]*")


class CallIds:
    """The ids that one tree has given out."""

    __slots__ = ("_first_use",)

    def __init__(self) -> None:
        self._first_use: dict[str, str] = {}  # the message in which each provider's id first came

    def assign(self, provider_id: str, message_id: str, position: int, *, in_first_turn: bool) -> str:
        """Returns our id for the call that has `position` others before it in its message."""
        if provider_id not in self._first_use:
            put_bounded(self._first_use, provider_id, message_id, _REMEMBERED)
        is_repeat = self._first_use[provider_id] != message_id
        if is_repeat or (not in_first_turn and _will_repeat(provider_id, position)):
            return f"{provider_id}_{message_id}"
        return provider_id


def _will_repeat(provider_id: str, position: int) -> bool:
    """Whether the id is a plain word, or ends in a count that restarts with each message or conversation."""
    found = _COUNTER.fullmatch(provider_id)
    if found and found["in_message"]:
        return int(found["in_message"]) <= position + 1
    return found is not None
