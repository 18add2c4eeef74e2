"""One text or reasoning part, whose deltas must add up to exactly its final text."""

import re

from opencode_rx.events.content import TextBlock, ThinkingBlock
from opencode_rx.events.types import Delta, TextDelta, Thinking
from opencode_rx.protocol.tracker.outlet import Outlet

_HALF = re.compile(r"[\ud800-\udfff]")
_EARLY_LIMIT = 10_000

# A part as the server names it. 1.x gives it an id, and 2.x only its message, its kind and its number there.
PartKey = str | tuple[str, str, int]


class Part:
    """Emits a part's deltas for as long as we have had every one since its start.

    Once one may be missing, no more are emitted until the part ends. The server then sends the whole text,
    and the rest goes out as one delta.
    """

    __slots__ = (
        "_early", "_emit", "_flowing", "_half", "_length", "_outlet", "_pieces",
        "broken", "ended", "id", "kind", "placed",
    )  # fmt: skip

    def __init__(self, outlet: Outlet, key: PartKey) -> None:
        self._outlet = outlet
        self.id = key if isinstance(key, str) else "{}:{}:{}".format(*key)
        self.kind: type[Delta] = TextDelta
        self._pieces: list[str] = []
        self._length = 0
        self._early: list[str] | None = []  # deltas that overtook the part's start
        self._half = ""  # the first half of an emoji, which waits for the second
        self._flowing = False  # the next delta can be emitted as it is
        self.placed = False  # we know its step and its kind
        self.broken = False  # a delta may be missing
        self.ended = False

    def place(self, *, thinking: bool, silent: bool) -> None:
        """Gives the part its kind. A `silent` part, such as a compaction's, emits no deltas."""
        self.kind = Thinking if thinking else TextDelta
        self.placed = True
        self._emit = _discard if silent else self._outlet.out.find(self.kind)

    def start(self) -> None:
        """The part begins here, so no delta of it has been missed."""
        if self._early is not None:
            early, self._early, self._flowing = self._early, None, True
            for text in early:
                self.add(text)

    def add(self, text: str) -> None:
        """Takes the next delta."""
        if not (self._flowing and text.isascii()):
            text = self._admit(text)
        if text:
            delta = self.kind(self._outlet.scope, self._outlet.time, text, self.id, self._length)
            self._pieces.append(text)
            self._length += len(text)
            self._emit(delta)

    def _admit(self, text: str) -> str:
        """Returns as much of a delta as can be emitted now."""
        if self._half or (self._flowing and _HALF.search(text)):  # a provider has split an emoji
            text = self._half + text
            self._half = text[-1] if 0xD800 <= ord(text[-1]) <= 0xDBFF else ""
            self._flowing = not self._half
            return text.removesuffix(self._half).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if self._early is not None:
            self._early.append(text)
            if len(self._early) > _EARLY_LIMIT:
                self.cut()
        return text if self._flowing else ""

    def cut(self) -> None:
        """Deltas may have been lost, so the rest of the text must wait for the part's end."""
        self._early, self._half, self._flowing, self.broken = None, "", False, True

    def so_far(self, text: str) -> None:
        """Takes all the text up to now, which 1.1 sends in place of each delta."""
        if not self.ended:
            if self._early is not None:
                self._early = None
                self._flowing = True
            self._append(text[self._length :].removesuffix("\ufffd"))  # perhaps half an emoji

    def end(self, whole: str) -> None:
        """Takes the final text, and emits whatever of it has not been emitted."""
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
        """The text so far."""
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def block(self) -> TextBlock | ThinkingBlock:
        """Returns the part as a block of its message."""
        if self.kind is TextDelta:
            return TextBlock(self.text, self.id)
        return ThinkingBlock(self.text, self.id)


def _discard(_: Delta) -> None:
    pass
