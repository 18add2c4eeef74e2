"""Lets a message go ahead of a wake-up that waits for a background shell, which may never exit.

The shell runs on. While the message's run is under way, nobody follows the turn that left the shell behind,
so the session's history must tell what became of it. Its report can come at three moments:

- Before the message is sent. The message goes back to the queue, and the wake-up has its run after all.
- During the message's turn, which then takes the report in.
- After that turn, when a new wake-up waits for it.
"""

import asyncio
from contextlib import suppress

from attrs import evolve
from reactivex import operators

from opencode_rx.client.session import Session
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import Active, Postponed
from opencode_rx.errors import ServerError
from opencode_rx.events.types import Result, TurnStarted, UserMessage
from opencode_rx.operators.standard import standard

_POLL = 0.2  # seconds


class OvertakenError(Exception):
    """A postponed wake-up has begun after all, before the message that went ahead of it was sent."""


async def watch(session: Session, owner: Owner) -> None:
    """Returns if the postponed wake-up begins before the active run's prompt is sent, and otherwise never.

    A run sends nothing to a busy session, and that turn may be waiting on an ask. Being busy is not proof
    enough: the turn before may still be winding down, and the message would then wait for the shell.
    """
    wake_up = owner.active.postponed
    assert wake_up
    while not owner.active.prompt_id:
        if await session.busy() and await has_begun(session, wake_up) and not owner.active.prompt_id:
            return
        await asyncio.sleep(_POLL)
    await asyncio.Future()


async def has_begun(session: Session, wake_up: Postponed) -> bool:
    """Tells whether the session has had the turn that the wake-up was waiting for."""
    turns = await _turns_from(session, wake_up.prompt_id)
    return len(turns) > wake_up.skip


async def with_shells(result: Result, session: Session, active: Active) -> Result:
    """Adds to a turn's `background` the shells of earlier turns that had yet to report when it ended."""
    assert active.postponed and active.prompt_id
    shells, index = active.postponed.shells, active.skip
    with suppress(ServerError):  # then we assume that they all run on
        turns = await _turns_from(session, active.prompt_id)
        ending = turns[index] if index < len(turns) else None
        if ending:
            shells = tuple(shell for shell in shells if shell in ending.background)
    return evolve(result, background=tuple(dict.fromkeys(shells + result.background)))


async def pass_over_compaction(session: Session, owner: Owner) -> None:
    """Keeps the postponed wake-up from taking a compaction for its turn, unless a shell reported in it."""
    wake_up = owner.active.postponed
    assert wake_up
    later = (await _turns_from(session, wake_up.prompt_id))[wake_up.skip :]
    if later and later[0] and set(wake_up.shells) <= set(later[0].background):
        await owner.change(transitions.pass_over_turn)


async def _turns_from(session: Session, prompt_id: str) -> list[Result | None]:
    """Returns the results of the prompt's turn and all later ones, with None for a turn that is under way."""
    outline = operators.filter(lambda event: isinstance(event, TurnStarted | UserMessage | Result))
    turns: list[Result | None] = []
    first = None
    for event in await session.history.pipe(standard(), outline, operators.to_list()):
        if event.session_id != session.id:
            continue
        if isinstance(event, TurnStarted):
            turns.append(None)
        elif isinstance(event, Result):
            turns[-1] = event
        elif isinstance(event, UserMessage) and event.message_id == prompt_id:
            first = len(turns) - 1
    return [] if first is None else turns[first:]
