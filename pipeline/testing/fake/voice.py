"""The frames that tell what one session does. Each OpenCode version has its own `Voice`."""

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
class FakeWire:
    """What the sessions of one server share: the way out, the clock and the source of ids."""

    publish: Callable[[Json], None]
    now: Callable[[], int]
    seed: int
    elapsed: int = 0  # the milliseconds that the work so far would really have taken, for a clock to add
    _sources: dict[str, Random] = Factory(dict)

    def id(self, prefix: str) -> str:
        """Makes an id. It is random, since real ones do not sort by time either: their clock wraps."""
        return f"{prefix}_{self._random(prefix).getrandbits(104):026x}"

    def take(self, seconds: tuple[float, float]) -> None:
        """Counts some time between the two bounds as having passed, without waiting for it."""
        self.elapsed += round(1000 * self._random("time").uniform(*seconds))

    def _random(self, purpose: str) -> Random:
        """Each purpose has its own source, so that sessions and calls get the same ids in both versions."""
        if purpose not in self._sources:
            self._sources[purpose] = Random(f"{self.seed}{purpose}")
        return self._sources[purpose]


@frozen
class Verdict:
    """The user's reply to an ask. A refusal without a message stops the turn."""

    yes: bool
    message: str | None = None
    answers: Sequence[list[str]] = ()

    @property
    def stops(self) -> bool:
        """Whether the reply ends the turn."""
        return not self.yes and not self.message


@define
class PlayedCall:
    """A tool call that is being played."""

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
    """Words a call's spend as OpenCode does: in disjoint buckets, which are zero if nothing was reported."""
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

    def __init__(self, wire: FakeWire, parent: "Voice | None", title: str | None, agent: str) -> None:
        self.wire, self.parent, self.title, self.agent = wire, parent, title, agent
        self.id = wire.id("ses")
        self.total = Tokens(0, 0)
        self.running: dict[str, PlayedCall] = {}

    @abstractmethod
    def created(self) -> None:
        """The session has been made."""

    @abstractmethod
    def prompted(self, id: str, text: str) -> None:
        """A prompt has reached the server."""

    @abstractmethod
    def began(self) -> None:
        """A turn begins."""

    @abstractmethod
    def delivered(self, id: str) -> None:
        """The turn takes up a prompt."""

    @abstractmethod
    def titled(self, tokens: Tokens) -> Tokens | None:
        """The session gets its title. Returns the spend that the server reports for that."""

    @abstractmethod
    def step(self) -> None:
        """A model call begins."""

    @abstractmethod
    def retried(self, attempt: int, refusal: Refusal) -> None:
        """The provider refused the call, and it is tried again."""

    @abstractmethod
    def said(self, kind: Kind, chunk: str) -> None:
        """The model writes a piece of text or reasoning."""

    @abstractmethod
    def dropped(self, attempt: int) -> None:
        """The provider's connection broke in mid-text, and the step is tried again."""

    @abstractmethod
    def streamed(self, calls: Sequence[PlayedCall], tokens: Tokens | None) -> None:
        """The model has finished. The calls start, with their asks and child sessions."""

    @abstractmethod
    def settled(self, call: PlayedCall, verdict: Verdict) -> None:
        """The user has answered the call's ask."""

    @abstractmethod
    def returned(self, call: PlayedCall, output: str) -> str:
        """A call succeeds. Returns its output as the server words it."""

    @abstractmethod
    def raised(self, call: PlayedCall, cause: Verdict | str) -> None:
        """A call fails, by the user's refusal or with an error of its own."""

    @abstractmethod
    def stepped(self, declined: bool) -> None:
        """The step ends, with all its calls."""

    @abstractmethod
    def compacted(self, summary: Sequence[str], tokens: Tokens) -> None:
        """The conversation so far is replaced by a summary."""

    @abstractmethod
    def refused(self, refusal: Refusal) -> None:
        """The step fails, and the turn with it."""

    @abstractmethod
    def ended(self, status: Status) -> None:
        """The turn is `completed` or `declined`."""

    @abstractmethod
    def aborted(self, abort_children: Callable[[], None]) -> Tokens | None:
        """The user aborts the turn. Returns the cut step's spend, if the server reports it."""
