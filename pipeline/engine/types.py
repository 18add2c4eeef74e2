"""What an application gives the engine, and what it gets back. Times are milliseconds since 1970."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from attrs import field, frozen

from opencode_rx.engine.errors import Invalid
from opencode_rx.errors import OptionError
from opencode_rx.events.content import Failure, Status
from opencode_rx.events.types import Ask
from opencode_rx.events.usage import NO_USAGE, Usage

Mode = Literal["queue", "interrupt", "refuse"]
Pause = Literal["failed", "cancelled", "quota_exceeded"]


def is_name(value: object) -> bool:
    """Tells whether `value` can be the name of an actor, a role or a tool."""
    return isinstance(value, str) and value.isprintable() and 0 < len(value) <= 256


def names(given: Iterable[str]) -> tuple[str, ...]:
    """Returns one name or several as a tuple. Raises `Invalid` for anything else."""
    listed = (given,) if isinstance(given, str) else tuple(given)
    if not all(is_name(name) for name in listed):
        raise Invalid(f"Expected names of 1 to 256 printable characters, not {given!r:.80}.")
    return listed


def _some_names(given: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if given is None else names(given)


@frozen
class Actor:
    """A user of the application, who has authenticated them. The engine keeps actors apart by `id`."""

    id: str
    roles: tuple[str, ...] = field(default=(), converter=names)

    def __attrs_post_init__(self) -> None:
        if not is_name(self.id):
            raise Invalid(f"An actor's id is 1 to 256 printable characters, unlike {self.id!r:.80}.")


@frozen
class Agent:
    """Who answers one message: one of OpenCode's agents, with more instructions or fewer tools."""

    name: str | None = None
    system: str | None = field(default=None, repr=False)
    tools: tuple[str, ...] | None = field(default=None, converter=_some_names)  # None allows all


@frozen
class Attachment:
    """A file for the model. It is content, never a path, so that any process can send it."""

    name: str
    content: bytes = field(repr=False)


@frozen
class Run:
    """A message and the turn that answers it."""

    id: str
    thread_id: str
    actor_id: str
    message: str | None  # None if background work woke the session, or the run compacts it
    created_at: int
    status: Literal["queued", "running"] | Status = "queued"
    files: tuple[str, ...] = ()  # their names
    reply: str = ""  # once it has ended: the text of all of the root's messages
    usage: Usage = NO_USAGE
    error: Failure | None = None
    value: Any = None  # the typed answer as JSON, if there was an `output_type`


@frozen
class Thread:
    """A conversation of one actor. It is `waiting` while its run needs an approval or an answer."""

    id: str
    title: str
    created_at: int
    updated_at: int
    active_run_id: str | None = None
    queue: tuple[str, ...] = ()  # run ids, the next first
    paused: Pause | None = None  # why the queue waits for `resume`
    status: Literal["idle", "working", "waiting"] = "idle"


@frozen
class OpenAsk:
    """An approval or a set of questions that waits for a person."""

    run_id: str
    thread_id: str
    actor_id: str  # whose thread it is
    request: Ask


@frozen
class LedgerRow:
    """One call of a model, and the run that it is charged to."""

    call_id: str
    actor_id: str
    thread_id: str
    run_id: str
    model: str | None
    purpose: Literal["step", "title", "compaction"]
    usage: Usage
    cost_source: Literal["provider", "estimate"] | None
    time: int
    subagent_task_id: str | None = None


@frozen
class Quota:
    """The most that an actor may spend in a UTC day or calendar month."""

    period: Literal["day", "month"]
    tokens: int | None = None
    cost_usd: float | None = None

    def __attrs_post_init__(self) -> None:
        limits = [limit for limit in (self.tokens, self.cost_usd) if limit is not None]
        if self.period not in ("day", "month"):
            raise OptionError(f"A quota's period is 'day' or 'month', not {self.period!r}.")
        if not limits or not all(type(limit) in (int, float) and 0 <= limit < math.inf for limit in limits):
            raise OptionError("A quota needs tokens or cost_usd, as a number that is not negative.")


@frozen
class Allowance:
    """A quota, and what has been spent in its current period."""

    quota: Quota
    tokens: int
    cost_usd: float
    resets_at: int

    @property
    def exhausted(self) -> bool:
        """Whether the quota is spent."""
        pairs = (self.tokens, self.quota.tokens), (round(self.cost_usd, 9), self.quota.cost_usd)
        return any(limit is not None and spent >= limit for spent, limit in pairs)
