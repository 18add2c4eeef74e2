"""How far one subscriber has got in each session, and so what to read for it after a gap."""

import asyncio
from collections.abc import Callable

from opencode_rx.client.api.base import Client
from opencode_rx.client.live.snapshot import Reading
from opencode_rx.errors import Error
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.past import Member, tree_frames
from opencode_rx.protocol.tracker.activity import Activity

_AT_REST_LIMIT = 2048  # below what `unify` remembers, so that it knows all that is replayed to it again


class ElsewhereError(Error):
    """The session is in a directory that has a stream of its own. The message is that directory."""


class Cursors:
    def __init__(
        self, client: Client, root: str | None, since: int | None, follow: Callable[[str], None]
    ) -> None:
        """With no `root`, the whole server. With no `since`, from the turns now running."""
        self._client = client
        self._root = root
        self._follow = follow
        self._floor = since  # for a session that we know nothing of
        self._heard = 0
        self._sessions: dict[str, Activity] = {}
        self._sweep_at = _AT_REST_LIMIT

    def of(self, session: str) -> Activity:
        if (activity := self._sessions.get(session)) is None:
            if len(self._sessions) > self._sweep_at:
                self._sweep()
            root = self._sessions.get(self._root or "")
            since = (root and root.since) or self._floor or 0
            activity = self._sessions[session] = Activity(since, self._root or session)
        return activity

    def note(self, frame: Frame) -> None:
        body = frame.body
        if body.session_id:
            activity = self.of(body.session_id)
            body.mark(activity, frame.time)
            self._heard = max(self._heard, activity.latest)
            if kin := body.kin():
                self.of(kin[1]).root = self.of(kin[0]).root

    def open(self) -> list[str]:
        return [session for session, activity in self._sessions.items() if activity.open]

    async def read(self, only_open: bool) -> list[Frame]:
        """A snapshot of all that may have changed unseen."""
        reading = Reading(self._client, await self._client.busy(), self._sessions.get, self._follow)
        joining = self._floor is None
        floor = await self._first_floor() if self._floor is None else self._floor
        roots = (
            {self._root} if self._root else await self._active_roots(reading.busy, floor, joining, only_open)
        )
        trees = await asyncio.gather(*(reading.tree(root, None if joining else floor) for root in roots))
        home = trees[0][0].info.directory if self._root and joining and not self._client.one_stream else None
        if home and not await self._client.covers(home):
            raise ElsewhereError(home)
        self._floor = floor
        for session in set(self.open()).difference(each.info.id for members in trees for each in members):
            self.of(session).found(busy=False, unsettled=True, polled=only_open)  # it has been deleted
        for members in trees:
            for member in members:
                self._advance(member, members[0].info.id, only_open)
        return [frame for members in trees for frame in tree_frames(members, polled=only_open)]

    async def _first_floor(self) -> int:
        """For a tree, the root's own cursor covers each child that is born later."""
        latest = [] if self._root else await self._client.changed(None)
        return max((info.updated + 1 for info in latest), default=0)

    async def _active_roots(self, busy: set[str], floor: int, joining: bool, only_open: bool) -> set[str]:
        active = {*self.open(), *(() if only_open else busy)}
        if not (joining or only_open):
            changed = await self._client.changed(max(floor, self._heard))
            active.update(info.id for info in changed if not self._is_settled(info.id, info.updated))
        return set(await asyncio.gather(*map(self._root_of, active)))

    def _is_settled(self, session: str, updated: int) -> bool:
        return session in self._sessions and updated < self._sessions[session].since

    async def _root_of(self, session: str) -> str:
        if session in self._sessions and self._sessions[session].root != session:
            return self._sessions[session].root
        parent = await self._client.parent(session)
        return await self._root_of(parent) if parent else session

    def _advance(self, member: Member, root: str, polled: bool) -> None:
        activity, turns = self.of(member.info.id), member.turns
        unsettled = not turns[-1].ended if turns else activity.open
        if turns:
            activity.since = turns[-1].start
        elif member.past:
            activity.since = member.past.last + 1
        activity.root, activity.latest = root, max(activity.latest, activity.since - 1)
        activity.found(member.busy, unsettled, polled)

    def _sweep(self) -> None:
        resting = [session for session, activity in self._sessions.items() if not activity.open]
        for session in resting[: -_AT_REST_LIMIT // 2]:
            if session != self._root:
                self._floor = max(self._floor or 0, self._sessions.pop(session).latest + 1)
        self._sweep_at = len(self._sessions) + _AT_REST_LIMIT // 2
