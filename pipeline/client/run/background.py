"""Work that outlives its turn: subagents and shell commands that the model has put in the background.

Such work survives an abort. When it ends, even by being stopped, it wakes its session for another turn.
"""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from opencode_rx.client.api.base import Client
from opencode_rx.client.permissions.matching import MARK, Grant
from opencode_rx.client.run.limits import SpendLimits
from opencode_rx.client.run.project import Project
from opencode_rx.errors import Error
from opencode_rx.events.content import Failure
from opencode_rx.events.types import Event, Result, SubagentCompleted, ToolUse, UserMessage, WarningEvent

STOP_WITHIN = 15  # seconds for stopped work to wind down
_POLL = 0.05  # seconds
_QUIET_POLLS = 4  # a session wakes a moment after its work has ended

# Under these rules a session that wakes can use no tool, and our plugin holds its model call back.
_PAUSE = [MARK, Grant("*", "*", "deny"), Grant("opencode-rx-paused", "*", "allow")]


async def tree_of(client: Client, session: str) -> list[str]:
    """Returns the ids of `session` and its descendants, children before their parents."""
    tree = [session]
    for parent in tree:
        tree += [child.id for child in await client.children(parent)]
    return tree[::-1]


def abandoned_shells(events: Sequence[Event]) -> list[str]:
    """Returns the sessions of the subagents that put a shell command in the background, and then finished.

    Such a command would wake only its subagent, whose further work nobody would see.
    """
    starters = {
        event.session_id for event in events if type(event) is ToolUse and event.input.get("background")
    }
    if not starters:
        return []
    finished = (event.child_session_id for event in events if type(event) is SubagentCompleted)
    return [session for session in finished if session in starters]


async def stop_background(client: Client, session: str, *, expected: bool) -> None:
    """Ends the background work of `session` and its descendants, and the turns that this wakes.

    Unless such work is `expected`, only a running shell command counts as a sign of it.
    """
    with suppress(Error, TimeoutError):
        async with asyncio.timeout(STOP_WITHIN):
            if not (expected or await client.shells()):
                return
            tree = await tree_of(client, session)
            shells = [id for id, owner in (await client.shells()).items() if owner in tree]
            if not (expected or shells):
                return
            held = list((await client.prompts.held(session)).grants)
            try:
                await client.rules.replace(session, held, held + _PAUSE)
                for shell in shells:
                    await client.end_shell(shell)
                await abort_until_quiet(client, tree)
            finally:
                await client.rules.replace(session, held + _PAUSE, held)


async def abort_until_quiet(client: Client, tree: list[str]) -> None:
    """Aborts each of these sessions whenever it is busy, until all have stayed at rest for a moment."""
    quiet = 0
    while quiet < _QUIET_POLLS:
        busy = await client.busy()
        quiet += 1
        for session in tree:
            if session in busy:
                quiet = 0
                await client.abort(session)
        await asyncio.sleep(_POLL)


class Overseer:
    """Holds a finished run's background work, and the turns that it wakes, to the run's limits on spend.

    It steps down when that work is over, or when somebody takes the session over with a run or a prompt.
    """

    def __init__(self, project: Project, session: str, limits: SpendLimits, stream: ExitStack) -> None:
        self._project = project
        self._session = session
        self._limits = limits
        self._lock = project.projects.lock(session)
        self._over: asyncio.Future[Failure | None] = asyncio.Future()  # with the limit that was reached
        self._task = asyncio.create_task(self._oversee(stream))
        project.projects.runs.add(self)
        project.projects.overseers[session] = self
        if limits.share:
            limits.share.join(self._end)

    def see(self, event: Event) -> None:
        """Takes an event of the session's tree that came after the run's result."""
        at_root = event.session_id == self._session
        prompted = isinstance(event, UserMessage) and at_root and not event.synthetic
        finished = isinstance(event, Result) and not event.background
        lost = isinstance(event, WarningEvent) and event.kind == "server_gone"
        failure = self._limits.see(event)
        if prompted or finished or lost or failure:
            self._end(failure)

    def step_down(self) -> None:
        """Leaves the work to a run that has taken the session."""
        self._end(None)

    async def close(self) -> None:
        """Steps down, or finishes stopping the work if a limit has been reached."""
        self.step_down()
        await asyncio.wait([self._task])

    def _end(self, limit: Failure | None) -> None:
        if not self._over.done():
            self._over.set_result(limit)

    async def _oversee(self, stream: ExitStack) -> None:
        projects = self._project.projects
        try:
            with stream:
                if await self._over:
                    async with self._lock:
                        await stop_background(self._project.client, self._session, expected=True)
        finally:
            projects.runs.discard(self)
            if projects.overseers.get(self._session) is self:
                del projects.overseers[self._session]
            if self._limits.share:
                self._limits.share.leave()
