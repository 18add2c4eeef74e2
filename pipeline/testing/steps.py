"""What a script is made of. A step is the model's answer to one call."""

import asyncio
import re
from collections.abc import Sequence

from attrs import define, frozen

from opencode_rx.testing.tools import ToolCall


@frozen
class Tokens:
    """What the provider reports for a call."""

    input: int = 1000  # cache included
    output: int = 50  # reasoning included
    cache_read: int = 0
    reasoning: int = 0


@frozen
class Refusal:
    """The provider answers with an HTTP error: always, or the first `times` calls of each session."""

    status: int = 400
    message: str = "Scripted failure"
    times: int | None = None
    code: str | None = None


@frozen
class Drop:
    """Among a step's chunks: the connection breaks here, the first `times` calls of each session."""

    times: int = 1


class Stall:
    """Among a step's chunks: the model waits here until `release()`, or until OpenCode hangs up."""

    def __init__(self) -> None:
        self._reached, self._released = asyncio.Event(), asyncio.Event()

    async def reached(self) -> None:
        """Returns once a call has sent all that comes before the stall."""
        await self._reached.wait()

    def release(self) -> None:
        self._released.set()

    async def hold(self) -> None:
        self._reached.set()
        await self._released.wait()


Chunk = str | Stall | Drop
_TOKENS = Tokens()


@define(init=False, eq=False)
class Step:
    """Reasoning, then text, then tool calls. A string streams by the word, and a list as it is."""

    text: Sequence[Chunk]
    reasoning: Sequence[Chunk]
    tools: tuple[ToolCall, ...]
    usage: Tokens | None  # None: the provider reports none
    delay: float  # seconds after each chunk
    fail: Refusal | None

    def __init__(
        self,
        text: str | Sequence[Chunk] = "",
        *tools: ToolCall,
        reasoning: str | Sequence[Chunk] = "",
        usage: Tokens | None = _TOKENS,
        delay: float = 0,
        fail: Refusal | None = None,
    ) -> None:
        self.text = _chunks(text)
        self.reasoning = _chunks(reasoning)
        self.tools = tools
        self.usage = usage
        self.delay = delay
        self.fail = fail


def _chunks(text: str | Sequence[Chunk]) -> Sequence[Chunk]:
    return re.findall(r"\S+\s*|\s+", text) if isinstance(text, str) else text
