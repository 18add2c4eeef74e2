"""The engine's interface. Every method takes the actor first, and acts only on what is theirs."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from operator import attrgetter
from typing import Any, Self, TypeVar, cast, get_args

from aiohttp import web
from attrs import evolve

from opencode_rx.client.functions import listener
from opencode_rx.client.functions.mcp import McpReply, ReadBody
from opencode_rx.engine import branching, checks, tool_calls
from opencode_rx.engine.admission import Admission, Prelude, Submit, tidy
from opencode_rx.engine.app_tools import AppTools
from opencode_rx.engine.approvals.decide import decide, open_asks, referred_asks
from opencode_rx.engine.cluster.owner import Transition
from opencode_rx.engine.cluster.worker import Worker
from opencode_rx.engine.errors import Invalid, NotFound, TooLate
from opencode_rx.engine.host import Host
from opencode_rx.engine.ledger import Ledger
from opencode_rx.engine.lookup import Lookup
from opencode_rx.engine.services import Services
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import Decision, Records, RunRecord, ThreadRecord, new_run_id, now
from opencode_rx.engine.state.tables import digest
from opencode_rx.engine.state.transitions import existing
from opencode_rx.engine.turn.late_spend import LateSpend
from opencode_rx.engine.turn.loop import drive
from opencode_rx.engine.turn.succession import start_queued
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
from opencode_rx.errors import CursorError, OptionError, ServerError
from opencode_rx.events.types import Result
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Entry

T = TypeVar("T")
_ANSWER_WITHIN = 5  # seconds
_WIND_DOWN = 10  # seconds for the turns to stop, when an engine on a private store closes


class Engine:
    """Runs an application's threads on OpenCode, inside `async with`. All engines on one store act as one.

    `max_runs` caps the runs that an actor has under way. `ask_timeout` is the seconds that a person has to
    decide, and `lease` those for which a silent process keeps its runs.

    Example:
        async with Engine(store, Host(server)) as engine:
            run = await engine.send(Actor("ada"), "What is in this folder?")
            result = await engine.result(Actor("ada"), run.id)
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
        self._find = Lookup(records)
        self._services = services = Services(records, host, Ledger(records, host), tools, ask_timeout)
        self._worker: Worker = Worker(
            records, lease, lambda claim: drive(services, self._worker.spawn, claim), partial(tidy, records)
        )
        self._admission = Admission(services, self._worker, max_runs)
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        services, worker = self._services, self._worker
        async with AsyncExitStack() as stack:
            if services.tools:
                services.tools_url = await stack.enter_async_context(tool_calls.serving(services))
            await worker.start(LateSpend(services, worker.spawn).sweep)
            stack.push_async_callback(worker.stop)
            self._resources = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        """On a shared store the turns go on, for another engine to take over. Otherwise they are stopped."""
        async with self._resources:
            if not self.store.shared:
                await self._wind_down()

    # Runs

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
        command: str | None = None,
        effort: str | None = None,
        output_type: type | Mapping[str, Any] | None = None,
    ) -> Run:
        """Stores the message and returns its run, `running` or `queued`, without waiting for the turn.

        Args:
            thread_id: The thread to add it to. With none, a thread is made.
            create: Whether to make the thread `thread_id` if the actor does not have it yet.
            run_id: An id of your own. A repeat of it returns the first run, and sends nothing.
            mode: What to do if the thread is busy: `queue`, `interrupt` or `refuse`.
            context: Any JSON, for the host and its tools. Neither the model nor a client sees it.
            command: A slash command to run, with the message as its arguments.
            effort: The variant of the model, in place of the host's.
            output_type: A type or a JSON Schema for the answer, which `Run.value` then has as JSON.
        """
        if mode not in get_args(Mode):
            raise Invalid(f"mode is 'queue', 'interrupt' or 'refuse', not {mode!r:.60}.")
        message = checks.text("message", message, blank=command is not None)
        attached = checks.attachments(files)
        run_id, scoped = await self._find.name_run(actor, run_id)
        if thread_id is None:  # it is derived, so that a repeat of the run id finds the same thread
            thread_id, create = f"thr_{digest(run_id)}", True
        run = RunRecord(
            run_id,
            checks.chosen_id("thread_id", thread_id),
            actor,
            message,
            now(),
            files=tuple(file.name for file in attached),
            agent=checks.agent(agent),
            context=checks.json("context", context),
            scoped=scoped,
            command=checks.optional_name("command", command),
            effort=checks.optional_name("effort", effort),
            output_schema=checks.output_schema(output_type),
        )

        def submit(thread: ThreadRecord | None) -> ThreadRecord:
            if create and not thread:
                title = transitions.title_of(run.text or message)
                thread = ThreadRecord(run.thread_id, actor.id, title, run.created_at, run.created_at)
            return transitions.submit(existing(thread), run.id, mode)

        return await self._admit(run, attached, submit)

    async def regenerate(
        self, actor: Actor, thread_id: str, *, run_id: str | None = None, revert: bool = False
    ) -> Run:
        """Answers the thread's last message again, in a run that takes the place of the last one.

        With `revert`, the files that the old answer changed are put back first. If that would lose someone's
        later edit, or the project is not in git, it raises `CannotRevert` and changes nothing.
        """
        if not isinstance(revert, bool):
            raise Invalid("revert must be true or false.")
        thread = await self._find.thread(actor, thread_id)
        last = await self._find.last_message(thread)
        run_id, scoped = await self._find.name_run(actor, run_id)
        if transitions.holds(thread, run_id):
            return await self.run(actor, run_id)
        run = evolve(last, id=run_id, scoped=scoped, actor=actor, created_at=now(), result=None, reply="")
        files = await self._records.attachments(last)

        def redo(held: ThreadRecord | None) -> ThreadRecord:
            return transitions.redo(existing(held), thread.history, last.id, run.id)

        prelude = partial(branching.revert_files, self._services, last) if revert else None
        return await self._admit(run, files, redo, prelude)

    async def compact(self, actor: Actor, thread_id: str) -> Run:
        """Queues a run that summarises the conversation, so that later turns start from the summary."""
        last = await self._find.last_message(await self._find.thread(actor, thread_id))
        run = RunRecord(new_run_id(), thread_id, actor, None, now(), context=last.context, compacts=True)
        return await self._admit(run, [], lambda held: transitions.submit(existing(held), run.id, "queue"))

    async def run(self, actor: Actor, run_id: str) -> Run:
        """Returns the run as it stands."""
        run = await self._find.run(actor, run_id)
        return run.view(await self._find.thread(actor, run.thread_id))

    async def follow(
        self, actor: Actor, run_id: str, *, after: int = 0, wait: bool = True
    ) -> AsyncGenerator[list[Entry], None]:
        """Returns the run's log past `after`, in batches, up to its one `result`. Await it, then iterate.

        With `wait=False`, it ends at the latest event instead of waiting for more.
        """
        run = await self._find.run(actor, run_id)
        if await self._find.is_pruned(run):
            raise NotFound("The run's events have been pruned.")
        stream = run.log
        if type(after) is not int or (after and not 0 < after <= (await self.store.head(stream)).last):
            raise Invalid(f"The run's log has no event {after!r:.60}.")
        return self.store.pages(stream, after, follow=wait)

    async def result(self, actor: Actor, run_id: str) -> Result:
        """Waits for the run to end, and returns its result."""
        run = await self._find.run(actor, run_id)
        if run.result and await self._find.is_pruned(run):
            return run.result
        stream = run.log
        last = (await self.store.head(stream)).last
        with suppress(CursorError):  # the thread is being deleted
            async for entry in self.store.follow(stream, max(last - 1, 0)):
                if isinstance(entry.event, Result):
                    return entry.event
        raise NotFound("There is no such run.")

    async def cancel(self, actor: Actor, run_id: str) -> None:
        """Stops a running turn, or removes a queued message. Either run ends `aborted`."""
        try:
            await self.unqueue(actor, run_id)
        except TooLate:
            run = await self._find.run(actor, run_id)
            await self._change(
                actor, run.thread_id, partial(transitions.stop, run_id=run_id, why="cancelled")
            )

    async def is_answering(self, actor: Actor, run_id: str) -> bool:
        """Returns False if the run is under way, and its OpenCode gives no answer within a few seconds."""
        if (await self.run(actor, run_id)).status != "running":
            return True
        try:
            async with asyncio.timeout(_ANSWER_WITHIN):
                place = await self._services.host.place(actor)
                await place.server.busy()
        except (ServerError, TimeoutError):
            return False
        return True

    async def live_runs(self, actor: Actor | None = None) -> list[Run]:
        """Lists the runs that are under way in all processes: the actor's, or everyone's."""
        return [run.view(thread) for thread, run in await self._records.running(actor.id if actor else None)]

    # Approvals and questions

    async def asks(self, actor: Actor, run_id: str | None = None) -> list[OpenAsk]:
        """Lists the open asks of one run, or those of all the actor's runs and those for their roles."""
        if run_id is not None:
            return await open_asks(self._records, actor, [await self._find.run(actor, run_id)])
        own = [run for _, run in await self._records.running(actor.id)]
        return await open_asks(self._records, actor, own) + await referred_asks(self._records, actor)

    async def approve(self, actor: Actor, run_id: str, request_id: str, *, remember: bool = False) -> None:
        """Lets a call run. `remember` also approves the same for the rest of the thread."""
        if not isinstance(remember, bool):
            raise Invalid("remember must be true or false.")
        decision = Decision("approved", actor.id, remember=remember)
        await decide(self._records, actor, run_id, request_id, decision)

    async def reject(self, actor: Actor, run_id: str, request_id: str, *, reason: str | None = None) -> None:
        """Refuses a call. The model reads the reason, and goes on."""
        if reason is not None:
            reason = checks.text("reason", reason, blank=True)
        await decide(self._records, actor, run_id, request_id, Decision("rejected", actor.id, reason or None))

    async def answer(self, actor: Actor, run_id: str, request_id: str, answers: Mapping[str, Any]) -> None:
        """Answers the model's questions, by question id. One that is left out takes its default."""
        decision = Decision("answered", actor.id, answers=cast(Any, answers))
        await decide(self._records, actor, run_id, request_id, decision)

    async def skip(self, actor: Actor, run_id: str, request_id: str) -> None:
        """Declines to answer the model's questions."""
        await decide(self._records, actor, run_id, request_id, Decision("skipped", actor.id))

    # Threads

    async def threads(self, actor: Actor) -> list[Thread]:
        """Lists the actor's threads, the most recently used first."""
        threads = [thread for thread in await self._records.threads.under(actor.id) if not thread.deleted]
        return sorted(await self._find.views(actor, threads), key=attrgetter("updated_at"), reverse=True)

    async def thread(self, actor: Actor, thread_id: str) -> Thread:
        """Returns the thread as it stands."""
        return await self._find.view(actor, await self._find.thread(actor, thread_id))

    async def history(
        self, actor: Actor, thread_id: str, *, before: str | None = None, limit: int | None = None
    ) -> list[Run]:
        """Lists the thread's runs in order, with the one under way.

        To read a long thread in pages, ask for the last `limit` runs that come `before` a run's id.
        """
        return await self._find.history(await self._find.thread(actor, thread_id), before, limit)

    async def rename(self, actor: Actor, thread_id: str, title: str) -> Thread:
        """Gives the thread a title of up to 200 characters."""
        title = checks.text("title", title, 200)
        return await self._find.view(
            actor, await self._change(actor, thread_id, partial(evolve, title=title))
        )

    async def fork(self, actor: Actor, thread_id: str) -> Thread:
        """Copies an idle thread's conversation into a new thread. The two share their files."""
        source = transitions.idle(await self._find.thread(actor, thread_id))
        return (await self._to_the_end(branching.fork(self._services, actor, source))).view()

    async def delete(self, actor: Actor, thread_id: str) -> None:
        """Cancels what is under way, and removes the thread, its logs and its sessions. The ledger stays."""
        await self._give_work(actor, thread_id, transitions.mark_deleted)
        await self._records.threads.until(lambda thread: not (thread and thread.deleted), actor.id, thread_id)

    # The queue

    async def queue(self, actor: Actor, thread_id: str) -> list[Run]:
        """Lists the messages that wait, the next one first."""
        thread = await self._find.thread(actor, thread_id)
        return [run.view(thread) for run in await self._records.load(actor.id, thread.queue)]

    async def unqueue(self, actor: Actor, run_id: str) -> None:
        """Removes a message that has not started. Raises `TooLate` if it has."""
        run = await self._find.run(actor, run_id)
        transitions.remove(await self._find.thread(actor, run.thread_id), run_id)  # a refusal needs no write
        await self._to_the_end(self._admission.unqueue(run))

    async def resume(self, actor: Actor, thread_id: str) -> Thread:
        """Lets a paused queue go on."""
        await self._find.thread(actor, thread_id)
        await self._services.ledger.check(actor)
        thread = await self._give_work(
            actor, thread_id, lambda held: start_queued(self._services, evolve(held, paused=None))
        )
        return await self._find.view(actor, thread)

    # Spend

    async def quota(self, actor: Actor) -> list[Allowance]:
        """Lists the actor's quotas, each with what has been spent of it."""
        return await self._services.ledger.allowances(actor)

    async def ledger(self, actor: Actor, thread_id: str | None = None) -> list[LedgerRow]:
        """Lists the actor's model calls, or those of one thread, oldest first."""
        key = () if thread_id is None else (checks.known_id("thread_id", thread_id),)
        return await self._services.ledger.rows(actor.id, *key)

    # Application tools

    async def answer_tools(self, method: str, authorization: str, read: ReadBody) -> McpReply:
        """Answers a request to the `url` of `AppTools`, from any web framework. It checks its own tokens.

        `read(limit)` must return the request's body, or raise if that has more than `limit` bytes.
        """
        return await tool_calls.answer(self._services, method, authorization, read)

    async def serve_tools(self, request: web.Request) -> web.Response:
        """Does the same as `answer_tools`, as an aiohttp handler."""
        return await listener.handle(self.answer_tools, request)

    # Changing a thread

    async def _change(self, actor: Actor, thread_id: str, transition: Transition) -> ThreadRecord:
        key = actor.id, checks.known_id("thread_id", thread_id)
        return await self._records.threads.update(lambda held: transition(existing(held)), *key)

    async def _give_work(self, actor: Actor, thread_id: str, transition: Transition) -> ThreadRecord:
        """Like `_change`, for a change after which an idle thread may need an owner."""
        key = actor.id, checks.known_id("thread_id", thread_id)
        return await self._to_the_end(self._admission.change(*key, lambda held: transition(existing(held))))

    async def _admit(
        self, run: RunRecord, files: list[Attachment], submit: Submit, prelude: Prelude | None = None
    ) -> Run:
        run, thread = await self._to_the_end(self._admission.admit(run, files, submit, prelude))
        return run.view(thread)

    async def _to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Finishes `work` even if the caller is cancelled, as it is when a browser's tab closes."""
        return await asyncio.shield(self._worker.spawn(work))

    async def _wind_down(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WIND_DOWN):
                while self._worker.claims:
                    for run in await self.live_runs():
                        with suppress(NotFound):
                            await self.cancel(Actor(run.actor_id), run.id)
                    await asyncio.sleep(0.02)
