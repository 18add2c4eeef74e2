"""One text or reasoning part, whose deltas must add up to exactly its final text."""

import re
from typing import Any

from opencode_rx.events.content import TextBlock, ThinkingBlock
from opencode_rx.events.deltas import DraftDelta
from opencode_rx.events.types import Delta, TextDelta, Thinking
from opencode_rx.protocol.tracker.outlet import Outlet

_HALF = re.compile("[\ud800-\udfff]")
_EARLY_LIMIT = 10_000


class Part:
    """Deltas flow only while we have every one since the start. Otherwise the whole text is awaited."""

    __slots__ = (
        "_early", "_emit", "_flowing", "_half", "_length", "_outlet", "_pieces",
        "broken", "ended", "id", "kind", "placed",
    )  # fmt: skip

    def __init__(self, outlet: Outlet, id: str) -> None:
        self._outlet = outlet
        self.id = id
        self.kind: type[Delta] = TextDelta
        self._pieces: list[str] = []
        self._length = 0
        self._early: list[str] | None = []  # deltas that overtook the part's start
        self._half = ""
        self._flowing = self.placed = self.broken = self.ended = False

    def place(self, thinking: bool, silent: bool) -> None:
        self.kind, self.placed = Thinking if thinking else TextDelta, True
        self._emit = _discard if silent else self._outlet.out.find(self.kind)

    def start(self) -> None:
        if self._early is not None:
            early, self._early, self._flowing = self._early, None, True
            for text in early:
                self.add(text)

    def add(self, text: str) -> None:
        if not (self._flowing and text.isascii()):
            text = self._admit(text)
        if text:
            delta: Any = DraftDelta()
            delta.scope = self._outlet.scope
            delta.time = self._outlet.time
            delta.text = text
            delta.part_id = self.id
            delta.offset = self._length
            delta.__class__ = self.kind
            self._pieces.append(text)
            self._length += len(text)
            self._emit(delta)

    def _admit(self, text: str) -> str:
        """How much of a delta can go out now."""
        if self._half or (self._flowing and _HALF.search(text)):  # a provider has split an emoji
            text = self._half + text
            self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
            self._flowing = not self._half
            return text.removesuffix(self._half).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if self._early is not None:
            self._early.append(text)
            if len(self._early) > _EARLY_LIMIT:
                self.cut()
        return text if self._flowing else ""

    def cut(self) -> None:
        self._early, self._half, self._flowing, self.broken = None, "", False, True

    def so_far(self, text: str) -> None:
        """All the text up to now, as 1.1 sends it with each piece."""
        if not self.ended:
            if self._early is not None:
                self._early = None
                self._flowing = True
            self._append(text[self._length :].removesuffix("\ufffd"))  # perhaps half an emoji

    def end(self, whole: str) -> None:
        if self.ended:
            return
        sent = self.text
        if whole.startswith(sent):
            self._append(whole[len(sent) :])
        elif not (sent.startswith(whole) or sent.strip() == whole.strip()):  # 1.x trims the final text
            self._pieces = [whole]
            self._outlet.warn("text_rewritten", f"The server rewrote part {self.id} after streaming it.")
        self.cut()
        self.ended = True

    def _append(self, text: str) -> None:
        flowing, self._flowing, self._half = self._flowing, True, ""
        self.add(text)
        self._flowing = flowing

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def block(self) -> TextBlock | ThinkingBlock:
        return (TextBlock if self.kind is TextDelta else ThinkingBlock)(self.text, self.id)


def _discard(_: Delta) -> None:
    pass
