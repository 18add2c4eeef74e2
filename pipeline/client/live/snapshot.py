"""Reads what a server has stored of a session and its subagents, while they may still be at work."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from attrs import define, evolve

from opencode_rx.client.api.base import Client
from opencode_rx.protocol.past import Member, PastTurn
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.tracker.activity import Activity

NOW = 2**62  # a `since` that is later than everything stored
_ATTEMPTS = 4  # to read a session that does not change meanwhile


@define
class Reading:
    """One pass over the stored sessions.

    A live subscriber opens the stream first, so whatever happens during the pass reaches it afterwards.
    """

    client: Client
    busy: set[str]  # the sessions that were at work before the pass
    known: Callable[[str], Activity | None] = lambda _: None  # how far the reader has got in a session
    follow: Callable[[str], None] = lambda _: None  # is told of each session before it is read
    began: int = NOW  # the reader may be given turns again from this time on

    async def tree(self, root: str, since: int | None) -> list[Member]:
        """Reads the turns that reach `since`, or with None those now running. Parents come first."""
        start = await self._start_of_work(root) if since is None else since
        members = await self._branch(root, start)
        busy = await self.client.busy()
        if root in busy and root not in self.busy:
            # A turn has begun meanwhile, and we may have read only the end of the one before it.
            return await evolve(self, busy=busy).tree(root, since)
        for member in members:
            member.busy = member.info.id in self.busy or member.info.id in busy
        return members

    async def _start_of_work(self, root: str) -> int:
        """Finds when the oldest running turn began, which is the root's or a background subagent's."""
        if not self.busy:
            return NOW
        family = [root, *(child.id for child in await self.client.children(root))]
        starts = [await self._start_of_turn(session) for session in family if session in self.busy]
        return min(starts, default=NOW)

    async def _start_of_turn(self, session: str) -> int:
        async with aclosing(self.client.history(session)) as pages:
            async for turns, whole in pages:
                if whole or len(turns) > 1:
                    break
        if not turns or (turns[-1].ended and session in await self.client.busy()):
            return NOW  # the session is busy with a prompt that is not stored yet
        return turns[-1].start

    async def _branch(self, session: str, since: int) -> list[Member]:
        """Reads a session, and then each of its children that has been active."""
        self.follow(session)
        activity = self.known(session)
        if activity:
            since = activity.since
        asks = await self.client.pending(session) if since < NOW else []
        info, turns, since, children = await self._read_steady(session, since)
        replayed = [turn for turn in turns if turn.reaches(since)]
        past = turns[-len(replayed) - 1] if len(turns) > len(replayed) else None
        member = Member(info or Info(session, None, None, None, 0), replayed, past, asks)
        branches = await asyncio.gather(*(self._branch(child, since) for child in children))
        return [member, *(each for branch in branches for each in branch)]

    async def _read_steady(
        self, session: str, since: int
    ) -> tuple[Info | None, list[PastTurn], int, list[str]]:
        """Reads a session until its parts agree. Returns its info, turns, final `since` and children.

        The parts take separate requests. They agree when the session's total counts just the steps in
        the turns, and no child has appeared whose tool call the turns might lack.
        """
        info = await self.client.info(session)
        children: list[str] = []
        for _ in range(_ATTEMPTS):
            total_before, children_before = info and info.total, children
            turns, since = await self._turns(session, since)
            if total_before:
                info = await self.client.info(session)
            children = await self._active_children(session, since) if info and since < NOW else []
            no_new_child = all(child in children_before or self.known(child) for child in children)
            if no_new_child and total_before == (info and info.total):
                return info, turns, since, children
        return evolve(info, total=None) if info else None, turns, since, children

    async def _active_children(self, session: str, since: int) -> list[str]:
        def is_active(child: Info) -> bool:
            activity = self.known(child.id)
            return child.updated >= since or child.id in self.busy or bool(activity and activity.open)

        return [child.id for child in await self.client.children(session) if is_active(child)]

    async def _turns(self, session: str, since: int) -> tuple[list[PastTurn], int]:
        """Reads back to the turn before `since`, and returns the turns and the time to play them from.

        That is the start of the turn that `since` falls in, so that all its subagents are read with it.
        A title and its spend can come after the first turn has ended, and only a session's whole history
        tells that spend from the rest. So a reader that resumes gets a short session from its start.
        """
        async with aclosing(self.client.history(session)) as pages:
            async for turns, whole in pages:
                if whole or (turns and not turns[0].reaches(since)):
                    break
        if whole and turns and turns[0].start >= self.began and not self.known(session):
            return turns, min(since, turns[0].start)
        return turns, min([since, *(turn.start for turn in turns if turn.reaches(since))])
