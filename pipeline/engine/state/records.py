"""All that the engine stores. Later releases must read it: add fields with defaults, and rename none."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, Literal
from uuid import uuid4

from attrs import Factory, evolve, field, frozen

from opencode_rx.engine.state.tables import Table, name
from opencode_rx.engine.types import Actor, Agent, Attachment, LedgerRow, Pause, Run, Thread
from opencode_rx.events.content import Answer
from opencode_rx.events.types import ApprovalRequested, Ask, Result
from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.storage.base import Store
from opencode_rx.storage.sessions import Binding

Stop = Literal["cancelled", "interrupted", "quota_exceeded", "unpriced", "timeout"]

_OUR_RUN_ID = re.compile(r"run_[0-9a-f]{32}")
_RUNS_AT_ONCE = 32


def now() -> int:
    """Returns the time in milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def new_run_id() -> str:
    """Returns a run id that nobody can guess."""
    return f"run_{uuid4().hex}"


@frozen
class Postponed:
    """A wake-up that a message has gone ahead of. Its fields are those that it had as the `Active` run."""

    run_id: str
    prompt_id: str
    wake: int
    corrections: tuple[str, ...]
    shells: tuple[str, ...]

    @property
    def skip(self) -> int:
        """How many turns there are from that of the prompt to its own."""
        return self.wake + len(self.corrections)


@frozen
class Active:
    """How far a thread's run has come: enough for another process to go on with it."""

    run_id: str
    stop: Stop | None = None  # why it has been told to stop
    prompt_id: str | None = None  # stored before the prompt is sent
    began: int | None = None  # when its first prompt was sent: `timeout` counts from here
    wake: int = 0  # how many times background work has woken the session since that prompt
    corrections: tuple[str, ...] = ()  # the messages that sent a typed answer back, each a turn on OpenCode

    # A background shell may never exit, so a message goes ahead of a wake-up that waits for nothing else.
    shells: tuple[str, ...] = ()  # the calls of those shells, until the wake-up's turn begins
    postponed: Postponed | None = None  # what this run, or the one that it goes back to, went ahead of

    # If OpenCode restarts while the turn waits for a person, the run goes on with a second prompt.
    lost: tuple[str, ...] = ()  # the asks that were open, while we wait for their decisions
    resumes: tuple[str, ...] = ()  # the same asks, once their decisions have become the prompt
    since: int = 0  # the position in the log where the events of that prompt begin

    # What was used before a wake-up or a second prompt, which counts towards the same limits.
    steps: int = 0
    spent: Usage = NO_USAGE

    @property
    def skip(self) -> int:
        """How many turns there are from that of the prompt to the latest."""
        return self.wake + len(self.corrections)


@frozen
class ThreadRecord:
    """All of a thread's state, so that one compare-and-set can admit a run and move the queue."""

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
    owner: str | None = None  # the id of a claim, while the thread is busy
    session: Binding | None = None
    told: bool = False  # whether the session has had the conversation so far
    adrift: bool = False  # whether we lost sight of its last turn, which may still be under way
    former: tuple[Binding, ...] = ()  # earlier sessions, to be deleted with the thread
    remembered: dict[str, str | None] = Factory(dict)  # who approved, by a digest of what is covered
    deleted: bool = False
    last_prompt: tuple[str, str] | None = None  # the last run that sent a prompt, and its first prompt's id

    @property
    def busy(self) -> bool:
        """Whether the thread needs an owner."""
        return bool(self.active or self.closing or self.deleted)

    def view(self, *, waiting: bool = False) -> Thread:
        """Returns what the application sees. `waiting` says whether the active run has an open ask."""
        thread = Thread(self.id, self.title, self.created_at, self.updated_at, None, self.queue, self.paused)
        if not self.active:
            return thread
        return evolve(thread, active_run_id=self.active.run_id, status="waiting" if waiting else "working")


@frozen
class RunRecord:
    """A message, all that was sent with it, and in the end its result."""

    id: str
    thread_id: str
    actor: Actor
    message: str | None
    created_at: int
    files: tuple[str, ...] = ()
    agent: Agent = Factory(Agent)
    context: Any = field(default=None, repr=False)
    result: Result | None = None  # set once
    reply: str = ""
    deleted: bool = False  # with its thread. The id stays taken.
    senders: tuple[str, ...] = ()  # the claims that may have put it in its thread
    scoped: bool = False  # whether its key has the actor in it, as that of a chosen id must
    command: str | None = None
    effort: str | None = None
    output_schema: dict[str, Any] | None = None
    compacts: bool = False  # whether it summarises the session, in place of answering a message

    @property
    def text(self) -> str | None:
        """The message as a person would type it, with its command in front."""
        return f"/{self.command} {self.message}".rstrip() if self.command else self.message

    @property
    def public_config(self) -> dict[str, Any]:
        """All that its `run_started` shows, since a client has no business with the host's options."""
        return {"run_id": self.id, "thread_id": self.thread_id}

    @property
    def key(self) -> str:
        """What its record, files, asks and log are stored under."""
        return _scoped_key(self.actor.id, self.id) if self.scoped else self.id

    @property
    def log(self) -> str:
        """The name of the stream that holds its events."""
        return name("log", self.key)

    @property
    def late_log(self) -> str:
        """The name of the stream that holds the spend that was learned after its log had ended."""
        return name("late", self.key)

    def view(self, thread: ThreadRecord) -> Run:
        """Returns what the application sees."""
        run = Run(self.id, self.thread_id, self.actor.id, self.text, self.created_at, files=self.files)
        result = self.result
        if result is None:
            return evolve(run, status="running") if self.id in thread.history else run
        ended = evolve(run, status=result.status, reply=self.reply, value=result.value)
        return evolve(ended, usage=result.usage, error=result.error)


def _scoped_key(actor_id: str, run_id: str) -> str:
    return f"{actor_id}/{run_id}"


def run_keys(actor_id: str, run_id: str) -> tuple[str, str]:
    """Returns the two keys that an actor's run can have, the likelier first."""
    scoped = _scoped_key(actor_id, run_id)
    return (run_id, scoped) if _OUR_RUN_ID.match(run_id) else (scoped, run_id)


@frozen
class Decision:
    """How an ask was settled, and by whom."""

    kind: Literal["approved", "rejected", "answered", "skipped", "cancelled", "expired"]
    by: str | None = None
    reason: str | None = None
    answers: dict[str, Answer] = Factory(dict)
    remember: bool = False
    outside: bool = False  # made in OpenCode's own interface, by someone we cannot name


@frozen
class AskRecord:
    """An approval or a set of questions. Any process may add the decision, and the first one wins."""

    event: Ask
    app: bool = False  # whether it is about an application tool
    decision: Decision | None = None
    spent_on: str | None = None  # the call that used the approval, which is good for one

    @property
    def approver(self) -> str | None:
        """The role that must decide, or None if the thread's owner does."""
        return self.event.approver if isinstance(self.event, ApprovalRequested) else None

    @property
    def seconds_left(self) -> float:
        """How long it is until the ask expires."""
        return ((self.event.expires_at or 0) - now()) / 1000


@frozen
class Claim:
    """Stored before a worker becomes a thread's owner and removed after, so claims index the busy threads."""

    id: str
    worker: str
    actor_id: str
    thread_id: str
    run_id: str | None = None  # a run that is being sent or unqueued, in case its sender dies half-way


@frozen
class Unbilled:
    """A turn that we lost sight of. What it spent is read from OpenCode when that is back."""

    run_key: str
    session: Binding
    prompt_id: str


class Records:
    """The tables. Each comment lists the parts of the table's keys."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.threads = Table(store, "thread", ThreadRecord)  # actor, thread
        self.runs = Table(store, "run", RunRecord)  # run key
        self.files = Table(store, "files", list[Attachment])  # run key
        self.asks = Table(store, "ask", AskRecord)  # run key, request
        self.waiting = Table(store, "waiting", tuple[str, str])  # role, run key, request: holds the last two
        self.referred = Table(store, "referred", str)  # run id, request: holds the run key, for an approver
        self.ledger = Table(store, "ledger", LedgerRow)  # actor, thread, call
        self.unbilled = Table(store, "unbilled", Unbilled)  # prompt
        self.claims = Table(store, "claim", Claim)  # actor, claim
        self.workers = Table(store, "worker", str)  # worker: expires with the lease
        self.slots = Table(store, "slots", dict[str, str])  # actor: holds a run id for each thread
        self.directories = Table(store, "directory", str)  # server, digest: holds the actor with tools there
        self.ports = Table(store, "port", int)  # "tools": holds the loopback port on which they are served

    async def run(self, actor_id: str, run_id: str) -> RunRecord | None:
        """Returns the actor's run with that id, even if it is deleted."""
        run, _ = await self.versioned_run(actor_id, run_id)
        return run

    async def versioned_run(self, actor_id: str, run_id: str) -> tuple[RunRecord | None, int]:
        """Returns the actor's run and its version."""
        for key in run_keys(actor_id, run_id):
            run, version = await self.runs.versioned(key)
            if run and (run.actor.id, run.id) == (actor_id, run_id):
                return run, version
        return None, 0

    async def load(self, actor_id: str, run_ids: Iterable[str]) -> list[RunRecord]:
        """Returns those of the actor's runs that exist and are not deleted, in the order given."""
        runs = await asyncio.gather(*[self.run(actor_id, run_id) for run_id in run_ids])
        return [run for run in runs if run and not run.deleted]

    async def backwards(self, actor_id: str, run_ids: Sequence[str]) -> AsyncIterator[RunRecord]:
        """Yields runs from the last to the first, for a reader that needs only the end of a long thread."""
        for end in range(len(run_ids), 0, -_RUNS_AT_ONCE):
            for run in reversed(await self.load(actor_id, run_ids[max(end - _RUNS_AT_ONCE, 0) : end])):
                yield run

    async def running(self, actor_id: str | None = None) -> list[tuple[ThreadRecord, RunRecord]]:
        """Returns the threads that have a run under way, each with that run: one actor's, or everyone's."""
        claims = await (self.claims.under() if actor_id is None else self.claims.under(actor_id))
        keys = sorted({(claim.actor_id, claim.thread_id) for claim in claims})
        threads = await asyncio.gather(*[self.threads.get(*key) for key in keys])
        active = [thread for thread in threads if thread and thread.active]
        runs = await asyncio.gather(*[self.run(thread.actor_id, thread.history[-1]) for thread in active])
        return [(thread, run) for thread, run in zip(active, runs, strict=True) if run and not run.result]

    async def attachments(self, run: RunRecord) -> list[Attachment]:
        """Returns the files that were sent with the run."""
        if not run.files:
            return []
        return await self.files.get(run.key) or []
