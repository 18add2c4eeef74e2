"""Bills the turns that runs gave up on, once OpenCode can be reached again.

A run that loses its server ends as failed, but its turn may have gone on and spent more. The run leaves a
note in the store. Any engine then reads that turn back and records its calls, which the ledger counts once.
"""

import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from opencode_rx.client.server import Server
from opencode_rx.client.session import Session
from opencode_rx.engine.errors import Busy
from opencode_rx.engine.services import Services
from opencode_rx.engine.state.records import RunRecord, Unbilled
from opencode_rx.events.types import UsageEvent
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
            calls = await self._read_calls(turn, run, server)
            for call in calls:
                await self._services.ledger.record(run, call)
            if calls:  # so that the store's own reports of spend have them too
                await self._services.append(run, run.late_log, calls)
        await self._records.unbilled.delete(turn.prompt_id)

    async def _read_calls(self, turn: Unbilled, run: RunRecord, server: Server) -> list[UsageEvent]:
        session = server.session(turn.session.session_id)
        thread = await self._records.threads.get(run.actor.id, run.thread_id)
        in_use = thread and thread.session == turn.session
        if thread and in_use and thread.adrift and thread.active:
            raise Busy("The thread's run has yet to stop the lost turn.")
        if not thread or not in_use or thread.adrift:  # otherwise a turn in that session is a later run's
            await stop(session)
        options = await self._services.host.options(await self._services.turn(run))
        replay = server.attach(session.id, after=turn.prompt_id, price=options.get("price"))
        try:
            calls = [event async for event in replay if isinstance(event, UsageEvent)]
        finally:
            await replay.detach()
        await session.exists()  # this raises if the server was lost again, and the replay cut short
        return calls
