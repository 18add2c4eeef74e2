"""The engine's interface. Every method takes the actor, and checks what is theirs."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, Self, TypeVar, cast, get_args
from uuid import uuid4

from aiohttp import web
from attrs import evolve

from opencode_rx.engine import checks
from opencode_rx.engine.admission import Admission, Submit, tidy
from opencode_rx.engine.approvals.decide import awaiting, decide, open_asks
from opencode_rx.engine.cluster.owner import Step
from opencode_rx.engine.cluster.worker import Worker
from opencode_rx.engine.context import Setup
from opencode_rx.engine.errors import Invalid, NotFound, TooLate
from opencode_rx.engine.host import Host
from opencode_rx.engine.ledger import Ledger
from opencode_rx.engine.state import thread as queue
from opencode_rx.engine.state.records import Decision, Records, RunRecord, ThreadRecord, log_of, now
from opencode_rx.engine.state.tables import digest
from opencode_rx.engine.tools import mcp
from opencode_rx.engine.tools.registry import AppTools
from opencode_rx.engine.turn.loop import drive, next_run
from opencode_rx.engine.types import (
    Actor,
    Agent,
    Allowance,
    Attachment,
    LedgerRow,
    Mode,
    OpenAsk,
    Run,
    Thread,
)
from opencode_rx.errors import CursorError, OptionError
from opencode_rx.events.types import Result
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Entry

T = TypeVar("T")
_WIND_DOWN = 10  # seconds


class Engine:
    """Runs turns inside `async with`. All the engines on one store act as one.

    `max_runs` caps an actor's concurrent runs. `ask_timeout` and `lease` are seconds: how long a person
    has to decide, and how long a silent process keeps its runs.
    """

    def __init__(
        self,
        store: Store,
        host: Host,
        *,
        tools: AppTools | None = None,
        max_runs: int | None = None,
        ask_timeout: float = 86_400,
        lease: float = 10,
    ) -> None:
        if not (max_runs is None or (type(max_runs) is int and max_runs > 0)):
            raise OptionError(f"max_runs must be a whole number above 0, not {max_runs!r}.")
        if not (0 < ask_timeout < 1e10 and 0 < lease < 1e10):
            raise OptionError("ask_timeout and lease must be a number of seconds above 0.")
        if tools and store.shared and not tools.has_secret:
            raise OptionError(
                "Application tools on a shared store need a secret that every process has: "
                "pass `secret` to AppTools, or set OPENCODE_RX_TOOLS_SECRET."
            )
        self.store = store
        self._records = records = Records(store)
        self._setup = setup = Setup(records, host, Ledger(records, host), tools, ask_timeout)
        self._worker: Worker = Worker(
            records, lease, lambda claim: drive(setup, self._worker.spawn, claim), partial(tidy, records)
        )
        self._admission = Admission(setup, self._worker, max_runs)

    async def __aenter__(self) -> Self:
        await self._worker.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        """On a shared store the turns go on, for another engine to take over. Else they are cancelled."""
        try:
            if not self.store.shared:
                await self._wind_down()
        finally:
            await self._worker.stop()

    async def send(
        self,
        actor: Actor,
        message: str,
        *,
        thread_id: str | None = None,
        create: bool = False,
        run_id: str | None = None,
        mode: Mode = "queue",
        files: Iterable[Attachment] = (),
        agent: Agent | None = None,
        context: Any = None,
    ) -> Run:
        """Stores the message and returns its run, `running` or `queued`, without waiting for the turn.

        With no `thread_id` a thread is made; with `create`, so is one that the actor does not have yet.
        `mode` says what to do if the thread is busy. A repeated `run_id` returns the first run.
        `context` is JSON for the host alone.
        """
        if mode not in get_args(Mode):
            raise Invalid(f"mode is 'queue', 'interrupt' or 'refuse', not {mode!r:.60}.")
        message, attached = checks.text("message", message), checks.attachments(files)
        run_id = _run_id(run_id)
        if thread_id is None:  # derived, so that a repeat of the run id finds the same thread
            thread_id, create = f"thr_{digest(run_id)}", True
        id, time = checks.chosen_id("thread_id", thread_id), now()
        names, context = tuple(file.name for file in attached), checks.json("context", context)
        run = RunRecord(run_id, id, actor, message, time, names, checks.agent(agent), context)

        def submit(thread: ThreadRecord | None) -> ThreadRecord:
            if create and not thread:
                thread = ThreadRecord(id, actor.id, queue.title_of(message), time, time)
            return queue.submit(_found(thread), run.id, mode)

        return await self._admit(run, attached, submit)

    async def regenerate(self, actor: Actor, thread_id: str, *, run_id: str | None = None) -> Run:
        """Answers the thread's last message again, in a run that takes the place of the last."""
        thread = await self._thread(actor, thread_id)
        last = await self._run(actor, [id for id in thread.history if not queue.is_wake(id)][-1])
        run = evolve(last, id=_run_id(run_id), actor=actor, created_at=now(), result=None, reply="")
        files = await self._setup.files(last)
        return await self._admit(
            run, files, lambda held: queue.redo(_found(held), thread.history, last.id, run.id)
        )

    async def run(self, actor: Actor, run_id: str) -> Run:
        run = await self._run(actor, run_id)
        return run.view(await self._thread(actor, run.thread_id))

    async def follow(self, actor: Actor, run_id: str, *, after: int = 0) -> AsyncGenerator[list[Entry], None]:
        """The run's log past `after`, in batches, up to its one `result`. Await it, then iterate."""
        stream = log_of((await self._run(actor, run_id)).id)
        if type(after) is not int or (after and not 0 < after <= (await self.store.head(stream)).last):
            raise Invalid(f"The run's log has no event {after!r:.60}.")
        return self.store.pages(stream, after, follow=True)

    async def result(self, actor: Actor, run_id: str) -> Result:
        """Waits for the run to end."""
        last = (await self.store.head(log_of((await self._run(actor, run_id)).id))).last
        with suppress(CursorError):  # the thread is being deleted
            async for entry in self.store.follow(log_of(run_id), max(last - 1, 0)):
                if isinstance(entry.event, Result):
                    return entry.event
        raise NotFound("There is no such run.")

    async def cancel(self, actor: Actor, run_id: str) -> None:
        """Has a running turn stopped, or removes a queued one. Either ends `aborted`."""
        try:
            await self.unqueue(actor, run_id)
        except TooLate:
            run = await self._run(actor, run_id)
            await self._change(actor, run.thread_id, lambda thread: queue.stop(thread, run_id, "cancelled"))

    async def live_runs(self, actor: Actor | None = None) -> list[Run]:
        """The runs under way in all processes: the actor's, or everyone's."""
        threads = await self._records.running(actor.id if actor else None)
        by_run = {thread.history[-1]: thread for thread in threads}
        return [run.view(by_run[run.id]) for run in await self._records.load(by_run) if not run.result]

    async def asks(self, actor: Actor, run_id: str | None = None) -> list[OpenAsk]:
        """The open asks of the actor's runs, and those that wait for one of their roles."""
        if run_id is not None:
            return await open_asks(self._records, actor, [await self._run(actor, run_id)])
        own = await self._records.load(thread.history[-1] for thread in await self._records.running(actor.id))
        return await open_asks(self._records, actor, own) + await awaiting(self._records, actor)

    async def approve(self, actor: Actor, run_id: str, request_id: str, *, remember: bool = False) -> None:
        """`remember` also approves the same action on the same resources for the rest of the thread."""
        if not isinstance(remember, bool):
            raise Invalid("remember must be true or false.")
        await decide(
            self._records, actor, run_id, request_id, Decision("approved", actor.id, remember=remember)
        )

    async def reject(self, actor: Actor, run_id: str, request_id: str, *, reason: str | None = None) -> None:
        reason = None if reason is None else checks.text("reason", reason, blank=True)
        await decide(self._records, actor, run_id, request_id, Decision("rejected", actor.id, reason or None))

    async def answer(self, actor: Actor, run_id: str, request_id: str, answers: Mapping[str, Any]) -> None:
        """`answers` are by question id. A question that is left out takes its default."""
        await decide(
            self._records,
            actor,
            run_id,
            request_id,
            Decision("answered", actor.id, answers=cast(Any, answers)),
        )

    async def skip(self, actor: Actor, run_id: str, request_id: str) -> None:
        await decide(self._records, actor, run_id, request_id, Decision("skipped", actor.id))

    async def threads(self, actor: Actor) -> list[Thread]:
        """The most recently used first."""
        threads = [
            thread.view() for thread in await self._records.threads.under(actor.id) if not thread.deleted
        ]
        return sorted(threads, key=attrgetter("updated_at"), reverse=True)

    async def thread(self, actor: Actor, thread_id: str) -> Thread:
        return (await self._thread(actor, thread_id)).view()

    async def history(self, actor: Actor, thread_id: str) -> list[Run]:
        """The conversation: the thread's runs in order, with the one under way."""
        thread = await self._thread(actor, thread_id)
        return [run.view(thread) for run in await self._records.load(thread.history)]

    async def rename(self, actor: Actor, thread_id: str, title: str) -> Thread:
        title = checks.text("title", title, 200)
        return (await self._change(actor, thread_id, lambda thread: evolve(thread, title=title))).view()

    async def delete(self, actor: Actor, thread_id: str) -> None:
        """Cancels what is under way, and removes the thread, its logs and its sessions. The ledger stays."""
        await self._hand_over(actor, thread_id, queue.condemn)
        await self._records.threads.until(lambda thread: not (thread and thread.deleted), actor.id, thread_id)

    async def queue(self, actor: Actor, thread_id: str) -> list[Run]:
        """The messages that wait, the next first."""
        thread = await self._thread(actor, thread_id)
        return [run.view(thread) for run in await self._records.load(thread.queue)]

    async def unqueue(self, actor: Actor, run_id: str) -> None:
        """Removes a message that has not started."""
        run = await self._run(actor, run_id)
        queue.remove(await self._thread(actor, run.thread_id), run_id)  # too late needs no write
        await self._whole(self._admission.unqueue(run, lambda thread: queue.remove(_found(thread), run_id)))

    async def resume(self, actor: Actor, thread_id: str) -> Thread:
        """Lets a paused queue go on."""
        await self._thread(actor, thread_id)
        await self._setup.ledger.check(actor)
        return (
            await self._hand_over(actor, thread_id, lambda t: next_run(self._setup, evolve(t, paused=None)))
        ).view()

    async def quota(self, actor: Actor) -> list[Allowance]:
        return await self._setup.ledger.allowances(actor)

    async def ledger(self, actor: Actor, thread_id: str | None = None) -> list[LedgerRow]:
        """The actor's model calls, oldest first."""
        key = () if thread_id is None else (checks.known_id("thread_id", thread_id),)
        return await self._setup.ledger.rows(actor.id, *key)

    async def serve_tools(self, request: web.Request) -> web.Response:
        """The aiohttp handler for the `url` of `AppTools`. It checks its own tokens."""
        if not self._setup.tools:
            raise web.HTTPNotFound
        return await mcp.serve(self._setup, self._setup.tools, request)

    async def _thread(self, actor: Actor, thread_id: str) -> ThreadRecord:
        return _found(await self._records.threads.get(actor.id, checks.known_id("thread_id", thread_id)))

    async def _run(self, actor: Actor, run_id: str) -> RunRecord:
        run = await self._records.runs.get(checks.known_id("run_id", run_id))
        if not run or run.deleted or run.actor.id != actor.id:
            raise NotFound("There is no such run.")
        return run

    async def _change(self, actor: Actor, thread_id: str, step: Step) -> ThreadRecord:
        key = actor.id, checks.known_id("thread_id", thread_id)
        return await self._records.threads.update(lambda thread: step(_found(thread)), *key)

    async def _hand_over(self, actor: Actor, thread_id: str, step: Step) -> ThreadRecord:
        """Like `_change`, for one that may give an idle thread work."""
        claim = self._worker.claim(actor.id, checks.known_id("thread_id", thread_id))
        return await self._whole(self._admission.change(claim, lambda thread: step(_found(thread))))

    async def _admit(self, run: RunRecord, files: list[Attachment], step: Submit) -> Run:
        run, thread = await self._whole(self._admission.admit(run, files, step))
        return run.view(thread)

    async def _whole(self, work: Coroutine[Any, Any, T]) -> T:
        """A caller that goes away, as a closed tab does, leaves nothing half done."""
        return await asyncio.shield(self._worker.spawn(work))

    async def _wind_down(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WIND_DOWN):
                while self._worker.claims:
                    for run in await self.live_runs():
                        with suppress(NotFound):
                            await self.cancel(Actor(run.actor_id), run.id)
                    await asyncio.sleep(0.02)


def _found(thread: ThreadRecord | None) -> ThreadRecord:
    if thread is None or thread.deleted:
        raise NotFound("There is no such thread.")
    return thread


def _run_id(chosen: str | None) -> str:
    return f"run_{uuid4().hex}" if chosen is None else checks.chosen_id("run_id", chosen)
