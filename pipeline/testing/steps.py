"""What a script is made of. A step is the model's answer to one call."""

import asyncio
import json
import re
from collections.abc import Sequence

from attrs import define, frozen

from opencode_rx.client.functions.shapes import to_json
from opencode_rx.testing.tools import ToolCall


@frozen
class Tokens:
    """The tokens that the provider reports for a call."""

    input: int = 1000  # cache included
    output: int = 50  # reasoning included
    cache_read: int = 0
    reasoning: int = 0


@frozen
class Refusal:
    """Has the provider answer with an HTTP error: always, or for the first `times` calls of a session."""

    status: int = 400
    message: str = "Scripted failure"
    times: int | None = None
    code: str | None = None


@frozen
class Drop:
    """A chunk at which the connection breaks, for the first `times` calls of a session."""

    times: int = 1


class Stall:
    """A chunk at which the model waits until `release()`, or until OpenCode hangs up."""

    def __init__(self) -> None:
        self._reached, self._released = asyncio.Event(), asyncio.Event()

    async def reached(self) -> None:
        """Waits until a call has sent all that comes before the stall."""
        await self._reached.wait()

    def release(self) -> None:
        """Lets the model go on."""
        self._released.set()

    async def hold(self) -> None:
        """Waits for `release()`. The model calls this when it gets to the stall."""
        self._reached.set()
        await self._released.wait()


Chunk = str | Stall | Drop
_TOKENS = Tokens()
_NO_OUTPUT = object()  # None is a value that an answer can have


@define(init=False, eq=False)
class Step:
    """The model's answer to one call: reasoning, then text, then tool calls.

    A string streams by the word, and a list chunk by chunk. `output` gives a typed answer, for a run that
    has an `output_type`. On a real OpenCode, `finish` replaces the provider's reason for ending, as with
    `"length"`, and `call_ids` replaces the random ids of the tool calls.

    Example:
        model.script(Step("Let me look.", tools.shell("ls")), Step(output={"files": 3}))
    """

    text: Sequence[Chunk]
    reasoning: Sequence[Chunk]
    tools: tuple[ToolCall, ...]
    usage: Tokens | None  # None: the provider reports none
    delay: float  # seconds after each chunk
    fail: Refusal | None
    finish: str
    call_ids: Sequence[str]

    def __init__(
        self,
        text: str | Sequence[Chunk] = "",
        *tools: ToolCall,
        reasoning: str | Sequence[Chunk] = "",
        usage: Tokens | None = _TOKENS,
        delay: float = 0,
        fail: Refusal | None = None,
        output: object = _NO_OUTPUT,
        finish: str | None = None,
        call_ids: Sequence[str] = (),
    ) -> None:
        self.text = _chunks(text)
        if output is not _NO_OUTPUT:
            answer = json.dumps(to_json(output), ensure_ascii=False)
            self.text = [*self.text, f"\n```json\n{answer}\n```"] if self.text else [answer]
        self.reasoning = _chunks(reasoning)
        self.tools = tools
        self.usage = usage
        self.delay = delay
        self.fail = fail
        self.finish = finish or ("tool_calls" if tools else "stop")
        self.call_ids = call_ids


def _chunks(text: str | Sequence[Chunk]) -> Sequence[Chunk]:
    return re.findall(r"\S+\s*|\s+", text) if isinstance(text, str) else text
