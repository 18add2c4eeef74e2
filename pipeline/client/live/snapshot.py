"""What REST holds of a tree of sessions, as frames for the same mapping as the stream's."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from attrs import define, evolve

from opencode_rx.client.api.base import Client
from opencode_rx.protocol.past import Info, Member, PastTurn
from opencode_rx.protocol.tracker.activity import Activity

NOW = 2**62  # as `since`: later than all that is stored
_ATTEMPTS = 4


@define
class Reading:
    """One pass over a tree. The stream is already open, so what happens meanwhile is not missed."""

    client: Client
    busy: set[str]  # before the pass
    known: Callable[[str], Activity | None]  # how far the reader has got in a session
    follow: Callable[[str], None]  # told of each session before it is read

    async def tree(self, root: str, since: int | None) -> list[Member]:
        """With no `since`, from the turns now running."""
        members = await self._branch(root, await self._start_of_work(root) if since is None else since)
        busy = await self.client.busy()
        if root in busy and root not in self.busy:  # we may have read the end of the turn before this one
            return await evolve(self, busy=busy).tree(root, since)
        for member in members:
            member.busy = member.info.id in self.busy or member.info.id in busy
        return members

    async def _start_of_work(self, root: str) -> int:
        """When the oldest turn that is now running began: the root's, or a background child's."""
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
        if not turns or (turns[-1].ended and session in await self.client.busy()):  # its prompt is to come
            return NOW
        return turns[-1].start

    async def _branch(self, session: str, since: int) -> list[Member]:
        self.follow(session)
        since = cursor.since if (cursor := self.known(session)) else since
        asks = await self.client.pending(session) if since < NOW else []
        info, turns, children = await self._steady(session, since)
        replayed = [turn for turn in turns if turn.reaches(since)]
        past = turns[-len(replayed) - 1] if len(turns) > len(replayed) else None
        member = Member(info or Info(session, None, None, None, 0), replayed, past, asks)
        branches = await asyncio.gather(*(self._branch(child, since) for child in children))
        return [member, *(each for branch in branches for each in branch)]

    async def _steady(self, session: str, since: int) -> tuple[Info | None, list[PastTurn], list[str]]:
        """Reads again until the turns hold the call of every new child, and just the steps in the total."""
        info = await self.client.info(session)
        children: list[str] = []
        for _ in range(_ATTEMPTS):
            turns = await self._turns(session, since)
            total, expected = info and info.total, children
            info = await self.client.info(session) if total else info
            children = await self._active_children(session, since) if info and since < NOW else []
            if total == (info and info.total) and all(id in expected or self.known(id) for id in children):
                return info, turns, children
        return info and evolve(info, total=None), turns, children

    async def _active_children(self, session: str, since: int) -> list[str]:
        def is_active(child: Info) -> bool:
            cursor = self.known(child.id)
            return child.updated >= since or child.id in self.busy or bool(cursor and cursor.open)

        return [child.id for child in await self.client.children(session) if is_active(child)]

    async def _turns(self, session: str, since: int) -> list[PastTurn]:
        async with aclosing(self.client.history(session)) as pages:
            async for turns, whole in pages:
                if whole or (turns and not turns[0].reaches(since)):
                    break
        return turns
