"""Redacts text that comes in deltas, where a secret can be spread over several.

The end of a delta is held back while it could be the beginning of a secret, and offsets count the redacted
text. What is held comes out with the next delta, or when the part is known to be over.
"""

import os
from collections.abc import Callable
from typing import Any

from attrs import define

from opencode_rx.events.types import Delta, Event
from opencode_rx.operators.secrets import CONTEXT, HARMLESS, Finder
from opencode_rx.rx.bounded import Recent

SessionKey = tuple[str, str | None]  # an origin and a session's id


@define
class _OpenPart:
    """A part that a session is writing."""

    last: Delta  # its latest delta, as it came
    offset: int  # the length of the redacted text that has been passed on
    before: str = ""  # the last characters of the text that has been dealt with
    held: str = ""  # the text after that, which may be the beginning of a secret
    shown: str = ""  # what has been passed on of `held` all the same, because the part seemed to be over
    expects_more: bool = False  # the stream has had a gap, so the rest of the part may come late


class DeltaRedactor:
    """Passes deltas on to `emit`, without their secrets."""

    def __init__(self, emit: Callable[[Event], None], secrets: Finder) -> None:
        self._emit = emit
        self._secrets = secrets
        self._parts: Recent[SessionKey, dict[str, _OpenPart]] = Recent(32_768)  # of open turns, by their ids
        self._holding: dict[SessionKey, dict[str, _OpenPart]] = {}  # those of them with text held

    def add(self, delta: Delta) -> None:
        """Takes the next delta."""
        session = delta.scope.origin, delta.scope.session_id
        parts = self._parts.get(session) or self._parts.put(session, {})
        part = parts.get(delta.part_id)
        if part is None or delta.offset == 0:
            part = parts[delta.part_id] = _OpenPart(delta, delta.offset)
        if session in self._holding:
            self._holding[session].pop(delta.part_id, None)
            self.move_on(session)

        text = part.before + part.held + delta.text
        redacted, rest = self._secrets.redact_so_far(text, len(part.before))
        part.last, part.before, part.held = delta, text[max(rest - CONTEXT, 0) : rest], text[rest:]
        if part.held:
            self._holding.setdefault(session, {})[delta.part_id] = part
        self._pass_on(part, redacted)

    def expect_more(self, origin: str) -> None:
        """Notes that a server's stream had a gap, after which the rest of an open part comes out of turn."""
        for (held_from, _), parts in self._holding.items():
            for part in parts.values():
                part.expects_more = part.expects_more or held_from == origin

    def move_on(self, session: SessionKey) -> None:
        """The session has begun something else. To keep the order, passes on all that would do no harm."""
        for id, part in self._holding.pop(session, {}).items():
            safe, stub = self._secrets.split_off_stub(part.before + part.held, len(part.before))
            if part.expects_more or len(stub) > HARMLESS:
                self._holding.setdefault(session, {})[id] = part
                stub = ""
            self._show(part, safe + stub)

    def end(self, session: SessionKey, *, is_cut: bool) -> None:
        """The session's parts are over. Parts that were cut short may have stopped inside a secret."""
        for part in self._holding.pop(session, {}).values():
            redact = self._secrets.redact_cut if is_cut else self._secrets.redact
            self._show(part, redact(part.before + part.held, len(part.before)))

    def end_turn(self, session: SessionKey) -> None:
        """Ends any parts that no message has shown to be whole, and forgets the session."""
        self.end(session, is_cut=True)
        self._parts.pop(session, None)

    def flush(self) -> None:
        """Passes on what is held of any session."""
        for session in list(self._holding):
            self.end_turn(session)

    def _show(self, part: _OpenPart, redacted: str) -> None:
        """Passes on the held text. It stays held, so that a secret is still found if its rest comes late."""
        if not part.shown.startswith(redacted):
            self._pass_on(part, redacted)
            part.shown = redacted

    def _pass_on(self, part: _OpenPart, text: str) -> None:
        if part.shown:
            repeated = len(os.path.commonprefix([part.shown, text]))  # noqa: RUF071 (texts, not paths)
            text = text[repeated:]
            part.shown = "" if text else part.shown[repeated:]
        delta: Any = part.last
        if text != delta.text or part.offset != delta.offset:
            delta = type(delta)(delta.scope, delta.time, text, delta.part_id, part.offset)
        if text:
            part.offset += len(text)
            self._emit(delta)
