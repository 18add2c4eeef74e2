"""How one session's doings are told on the stream. Each OpenCode version has a voice."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, ClassVar, Literal

from attrs import Factory, define, frozen

from opencode_rx.events.content import Status
from opencode_rx.testing.provider import bill
from opencode_rx.testing.steps import Refusal, Tokens

Json = dict[str, Any]
Kind = Literal["text", "reasoning"]
DIRECTORY = "/project"
PROJECT = "0" * 40
TITLE = "Scripted title"


@define
class Wire:
    """What the sessions of one server share: the way out, the clock and the source of ids."""

    publish: Callable[[Json], None]
    now: Callable[[], int]
    seed: int
    _sources: dict[str, Random] = Factory(dict)

    def id(self, prefix: str) -> str:
        """Ids are random, since the real ones do not sort by time either: their clock wraps."""
        if prefix not in self._sources:  # one each, so that sessions and calls are alike in both versions
            self._sources[prefix] = Random(f"{self.seed}{prefix}")
        return f"{prefix}_{self._sources[prefix].getrandbits(104):026x}"


@frozen
class Verdict:
    """The user's reply to an ask. A refusal without a message stops the turn."""

    yes: bool
    message: str | None = None
    answers: Sequence[list[str]] = ()

    @property
    def stops(self) -> bool:
        return not self.yes and not self.message


@define
class Call:
    id: str
    name: str
    input: Json
    child: "Voice | None" = None
    ask_id: str | None = None
    verdict: asyncio.Future[Verdict] | None = None  # None for a call that does not ask

    @property
    def todos(self) -> list[Json] | None:
        return self.input["todos"] if self.name == "todowrite" else None

    @property
    def questions(self) -> list[Json] | None:
        return self.input["questions"] if self.name == "question" else None


def spend(tokens: Tokens | None) -> Json:
    """OpenCode's buckets are disjoint, and zero if the provider reported nothing."""
    t = tokens or Tokens(0, 0)
    counts = {"input": t.input - t.cache_read, "output": t.output - t.reasoning, "reasoning": t.reasoning}
    cache = {"read": t.cache_read, "write": 0}
    return {"tokens": {**counts, "cache": cache}, "cost": bill("priced", t).cost_usd}


def plus(a: Tokens, b: Tokens | None) -> Tokens:
    if b is None:
        return a
    return Tokens(
        a.input + b.input, a.output + b.output, a.cache_read + b.cache_read, a.reasoning + b.reasoning
    )


class Voice(ABC):
    """Each method publishes, at once, the frames that the real server sends at that point."""

    major: ClassVar[int]
    version: ClassVar[str]

    def __init__(self, wire: Wire, parent: "Voice | None", title: str | None, agent: str) -> None:
        self.wire, self.parent, self.title, self.agent = wire, parent, title, agent
        self.id = wire.id("ses")
        self.total = Tokens(0, 0)
        self.running: dict[str, Call] = {}

    @abstractmethod
    def created(self) -> None: ...

    @abstractmethod
    def prompted(self, id: str, text: str) -> None: ...

    @abstractmethod
    def began(self) -> None: ...

    @abstractmethod
    def delivered(self, id: str) -> None: ...

    @abstractmethod
    def titled(self, tokens: Tokens) -> Tokens | None:
        """Returns the spend that the server reports."""

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    def retried(self, attempt: int, refusal: Refusal) -> None: ...

    @abstractmethod
    def said(self, kind: Kind, chunk: str) -> None: ...

    @abstractmethod
    def dropped(self, attempt: int) -> None:
        """The provider's connection broke in mid-text, and the step is tried again."""

    @abstractmethod
    def streamed(self, calls: Sequence[Call], tokens: Tokens | None) -> None:
        """The model has finished. The calls start, with their asks and child sessions."""

    @abstractmethod
    def settled(self, call: Call, verdict: Verdict) -> None: ...

    @abstractmethod
    def returned(self, call: Call, output: str) -> str:
        """Returns the output as the server words it."""

    @abstractmethod
    def raised(self, call: Call, cause: Verdict | str) -> None: ...

    @abstractmethod
    def stepped(self, declined: bool) -> None: ...

    @abstractmethod
    def compacted(self, summary: Sequence[str], tokens: Tokens) -> None: ...

    @abstractmethod
    def refused(self, refusal: Refusal) -> None:
        """The step fails, and the turn with it."""

    @abstractmethod
    def ended(self, status: Status) -> None:
        """The turn is `completed` or `declined`."""

    @abstractmethod
    def aborted(self, abort_children: Callable[[], None]) -> Tokens | None:
        """Returns the cut step's spend, if the server reports it."""
