"""What REST holds of a tree of sessions, as frames for the same mapping as the stream's."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from heapq import merge

from attrs import define, evolve, field

from opencode_rx.client.api.base import Client, Info, PastTurn, Pending
from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.control import Known, State, Total
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.meter import less

NOW = 2**62  # as `since`: later than all that is stored
_ATTEMPTS = 4


@define
class Member:
    """One session of the tree."""

    info: Info
    turns: list[PastTurn] = field(factory=list)  # to be replayed
    past: PastTurn | None = None  # the one before those
    asks: list[Pending] = field(factory=list)
    busy: bool = False

    def opening(self) -> Frame:
        past = frozenset(self.past.ids if self.past else ())
        return self._note(Known(self.info.parent_id, self.info.title, past, whole=not self.past))

    def story(self) -> list[Frame]:
        """A total comes after all the steps that it counts, and before its turn's end."""
        stories: list[list[Frame]] = []
        total = self.info.total
        for turn in reversed(self.turns or [PastTurn(self.info.id)]):
            frames, at = turn.frames[:], len(turn.frames) - turn.ended
            if total:
                time = frames[at - 1].time if at else None
                frames.insert(at, self._note(Total(total, last=not stories), time))
                total = None if UNKNOWN in turn.spent else less(total, Usage.total(turn.spent))
            stories.append(frames)
        return [frame for frames in reversed(stories) for frame in frames]

    def closing(self, polled: bool) -> list[Frame]:
        """1.x goes on listing the asks of a turn that was aborted."""
        open_ids = {None, *(self.turns[-1].open_ids if self.turns else ())}
        asks = [self._note(ask.body) for ask in self.asks if ask.message_id in open_ids]
        return [*asks, self._note(State(self.busy, frozenset(ask.id for ask in self.asks), polled))]

    def _note(self, body: Body, time: int | None = None) -> Frame:
        body.session_id = self.info.id
        return Frame(body=body, time=time)


def frames(members: list[Member], polled: bool) -> list[Frame]:
    """`members` has parents first, which also settles a tie in time: a call precedes its child."""
    return [
        *(member.opening() for member in members),
        *merge(*(member.story() for member in members), key=lambda frame: frame.time or 0),
        *(frame for member in members for frame in member.closing(polled)),
    ]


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
