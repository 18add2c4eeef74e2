"""Bills the turns that runs gave up on, once OpenCode can be reached again.

A run that loses its server ends as failed, but its turn may have gone on and spent more. The run leaves a
note in the store. Any engine then reads that turn back and records its calls, which the ledger counts once.
"""

import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from reactivex.operators import to_list

from opencode_rx.client.session import Session
from opencode_rx.engine.errors import Busy
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import RunRecord, Unbilled
from opencode_rx.events.types import Event, Result, StepStarted, UsageEvent, UserMessage
from opencode_rx.operators.standard import standard
from opencode_rx.rx.retry import backoff, retry

KEPT = 30 * 86_400  # seconds: a server that stays away for longer is not coming back

log = logging.getLogger("opencode_rx.engine")


async def note(services: Services, turn: Unbilled) -> None:
    """Leaves the note that a turn has yet to be billed."""
    await services.records.unbilled.put(turn, turn.prompt_id, ttl=KEPT)


async def stop(session: Session) -> None:
    """Stops the session's turn, if it has one."""
    if await session.busy():
        await session.abort()


async def stored_events(services: Services, run: RunRecord, session: Session) -> list[Event]:
    """Reads all that OpenCode has of a session, with the prices that the host gives for this run."""
    options = await services.host.options(await services.turn(run))
    return await session.history.pipe(standard(options.get("price")), to_list())


class LateSpend:
    """Works off the notes. Call `sweep` from time to time."""

    def __init__(self, services: Services, spawn: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self._services = services
        self._records = services.records
        self._spawn = spawn
        self._under_way: set[Unbilled] = set()

    async def sweep(self) -> None:
        """Starts a task for each note that is new to this process."""
        for turn in set(await self._records.unbilled.under()) - self._under_way:
            self._under_way.add(turn)
            self._spawn(self._bill_when_possible(turn))

    async def _bill_when_possible(self, turn: Unbilled) -> None:
        def report(error: Exception) -> bool:
            log.debug("The spend of the run %s cannot be read yet: %r", turn.run_key, error)
            return True

        await retry(partial(self._bill, turn), when=report, pauses=backoff(0.5, 15))
        self._under_way.remove(turn)

    async def _bill(self, turn: Unbilled) -> None:
        if not await self._records.unbilled.get(turn.prompt_id):
            return  # another engine was quicker, or the note has expired
        run = await self._records.runs.get(turn.run_key)
        server = run and await self._services.server_of(run.actor, turn.session)
        if run and server and await server.session(turn.session.session_id).exists():
            calls = await self._read_calls(turn, run, server.session(turn.session.session_id))
            for call in calls:
                await self._services.ledger.record(run, call)
            if calls:  # so that the store's own reports of spend have them too
                await self._services.append(run, run.late_log, calls)
        await self._records.unbilled.delete(turn.prompt_id)

    async def _read_calls(self, turn: Unbilled, run: RunRecord, session: Session) -> list[UsageEvent]:
        thread = await self._records.threads.get(run.actor.id, run.thread_id)
        if thread and thread.session != turn.session:
            thread = None  # it has moved to another session, and leaves this one alone
        if (thread is None or thread.adrift) and await session.busy():
            if not (thread and thread.active):  # a thread's next run stops the lost turn by itself
                await session.abort()
            raise Busy("The lost turn has yet to end.")
        return _calls_for(turn.prompt_id, await stored_events(self._services, run, session))


def _calls_for(prompt_id: str, events: list[Event]) -> list[UsageEvent]:
    """Returns the calls from a prompt up to the next that a person sent. Wake-ups and corrections count."""
    calls: list[UsageEvent] = []
    found = answered = False
    for event in events:
        if isinstance(event, UserMessage) and not event.subagent_task_id:
            if answered and not event.synthetic:
                break
            found |= event.message_id == prompt_id
        elif found and isinstance(event, StepStarted | Result):
            answered = True
        elif found and isinstance(event, UsageEvent):
            calls.append(event)
    return calls
