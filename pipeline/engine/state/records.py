"""All that the engine stores. Later releases must read it: add fields with defaults, and rename none."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, Literal, cast

from attrs import Factory, evolve, field, frozen

from opencode_rx.engine.state.tables import Table, name
from opencode_rx.engine.types import Actor, Agent, Attachment, LedgerRow, Pause, Run, Thread
from opencode_rx.events.codec import from_dict
from opencode_rx.events.content import Answer
from opencode_rx.events.types import Ask, Result
from opencode_rx.storage.base import Store
from opencode_rx.storage.sessions import Binding

Stop = Literal["cancelled", "interrupted", "quota_exceeded", "unpriced", "timeout"]
_PAGE = 32


def now() -> int:
    return time.time_ns() // 1_000_000


def log_of(run_id: str) -> str:
    return name("log", run_id)


@frozen
class Active:
    """How far the thread's run has come: enough for another process to go on."""

    run_id: str
    stop: Stop | None = None
    prompt_id: str | None = None  # stored before the prompt is sent
    wake: int = 0  # which of the prompt's wake-ups this is; 0 is its own turn
    resumes: tuple[str, ...] = ()  # asks that OpenCode lost in a restart, from whose decisions we go on
    since: int = 0  # the log up to here is from before that restart
    began: int | None = None  # when its first prompt was sent: `timeout` counts from here


@frozen
class ThreadRecord:
    """One record, so that one compare-and-set admits a run, moves the queue and fences the owner."""

    id: str
    actor_id: str
    title: str
    created_at: int
    updated_at: int
    history: tuple[str, ...] = ()  # run ids, the active one last
    dropped: tuple[str, ...] = ()  # runs that were regenerated or unqueued
    queue: tuple[str, ...] = ()
    paused: Pause | None = None
    active: Active | None = None
    closing: str | None = None  # a run that is over, but whose log may not have ended
    owner: str | None = None  # the id of a claim, while it is busy
    session: Binding | None = None
    told: bool = False  # whether the session has had the conversation so far
    adrift: bool = False  # whether we lost sight of its last turn, which may still be under way
    former: tuple[Binding, ...] = ()
    remembered: dict[str, str | None] = Factory(dict)  # who approved, by digest of what is covered
    deleted: bool = False

    @property
    def busy(self) -> bool:
        """Whether it needs an owner."""
        return bool(self.active or self.closing or self.deleted)

    def view(self) -> Thread:
        active = self.active.run_id if self.active else None
        return Thread(self.id, self.title, self.created_at, self.updated_at, active, self.queue, self.paused)


@frozen
class RunRecord:
    id: str
    thread_id: str
    actor: Actor
    message: str | None
    created_at: int
    files: tuple[str, ...] = ()
    agent: Agent = Factory(Agent)
    context: Any = field(default=None, repr=False)
    result: dict[str, Any] | None = None  # the event; set once
    reply: str = ""
    deleted: bool = False  # with its thread. The id stays taken.
    senders: tuple[str, ...] = ()  # the claims that may have put it in its thread

    @property
    def outcome(self) -> Result | None:
        return None if self.result is None else cast(Result, from_dict(self.result))

    def view(self, thread: ThreadRecord) -> Run:
        run = Run(self.id, self.thread_id, self.actor.id, self.message, self.created_at, files=self.files)
        if result := self.outcome:
            return evolve(run, status=result.status, reply=self.reply, usage=result.usage, error=result.error)
        return evolve(run, status="running") if self.id in thread.history else run


@frozen
class Decision:
    kind: Literal["approved", "rejected", "answered", "skipped", "cancelled", "expired"]
    by: str | None = None
    reason: str | None = None
    answers: dict[str, Answer] = Factory(dict)
    remember: bool = False
    outside: bool = False  # made in OpenCode's own interface, by someone we cannot name


@frozen
class AskRecord:
    event: dict[str, Any]
    app: bool = False  # whether it is about an application tool
    decision: Decision | None = None  # set once
    spent_on: str | None = None  # an approval is good for one call

    @property
    def request(self) -> Ask:
        return cast(Ask, from_dict(self.event))


@frozen
class Claim:
    """Stored before a worker becomes a thread's owner and removed after: an index of busy threads."""

    id: str
    worker: str
    actor_id: str
    thread_id: str
    run_id: str | None = None  # one that is being sent or unqueued, for an heir to tidy up after


class Records:
    """The tables, each with what its keys are made of."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.threads = Table(store, "thread", ThreadRecord)  # actor, thread
        self.runs = Table(store, "run", RunRecord)  # run
        self.files = Table(store, "files", list[Attachment])  # run
        self.asks = Table(store, "ask", AskRecord)  # run, request
        self.waiting = Table(store, "waiting", tuple[str, str])  # role, run, request: the last two
        self.ledger = Table(store, "ledger", LedgerRow)  # actor, thread, call
        self.claims = Table(store, "claim", Claim)  # actor, claim
        self.workers = Table(store, "worker", str)  # worker; expires with the lease
        self.slots = Table(store, "slots", dict[str, str])  # actor: the run that took each thread's slot
        self.directories = Table(store, "directory", str)  # server key, digest: the actor whose tools it has

    async def running(self, actor_id: str | None = None) -> list[ThreadRecord]:
        """The threads that have a run under way."""
        claims = await (self.claims.under() if actor_id is None else self.claims.under(actor_id))
        keys = {(claim.actor_id, claim.thread_id) for claim in claims}
        threads = await asyncio.gather(*[self.threads.get(*key) for key in sorted(keys)])
        return [thread for thread in threads if thread and thread.active]

    async def load(self, run_ids: Iterable[str]) -> list[RunRecord]:
        return [run for run in await asyncio.gather(*map(self.runs.get, run_ids)) if run and not run.deleted]

    async def backwards(self, run_ids: Sequence[str]) -> AsyncIterator[RunRecord]:
        """The last first, for a reader that needs only the end of a long thread."""
        for end in range(len(run_ids), 0, -_PAGE):
            for run in reversed(await self.load(run_ids[max(end - _PAGE, 0) : end])):
                yield run
