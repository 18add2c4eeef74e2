"""How far one subscriber has got in each session, and therefore what to read for it after a gap.

All times are the server's, in milliseconds, so the two machines' clocks need not agree.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable

from attrs import Factory, frozen

from opencode_rx.client.api.base import Client
from opencode_rx.client.live.snapshot import NOW, Reading
from opencode_rx.errors import AuthError, Error, ServerError
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.past import Member, PastTurn, tree_frames
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.tracker.activity import Activity

# Fewer than `unify` remembers, so that it recognises everything that is played to it again.
_AT_REST_LIMIT = 2048
_TREES_AT_ONCE = 32

Complete = Callable[[list[Frame]], Awaitable[list[Frame]]]


class ElsewhereError(Error):
    """The session is in a directory that has a stream of its own. The message is that directory."""


@frozen
class Position:
    """A place to resume from. Every turn from `began` up to `since` has been given, except the `open` ones.

    `open` maps a root session to the time from which its turns must be read again.
    """

    since: int
    began: int = NOW
    open: dict[str, int] = Factory(dict)


class Cursors:
    """One subscriber's place in a tree of sessions or, with no `root`, in all of a server's.

    With no `start`, the subscriber begins at the turns that are now running. `follow` is told of each
    session before it is read, so that the session's live frames are not missed.
    """

    def __init__(
        self, client: Client, root: str | None, start: Position | None, follow: Callable[[str], None]
    ) -> None:
        self.progress = (0, 0)  # trees read and trees to read, in the latest pass
        self._client = client
        self._root = root
        self._follow = follow
        self._began = start.began if start else NOW
        self._floor = start.since if start else None  # where to read an unknown session from
        self._heard = 0  # the latest activity that we have had from any session
        self._behind = self._floor  # where the read that is due starts, until it has listed and tried all
        self._unread = dict(start.open) if start else {}  # roots that are owed from an earlier time
        self._sessions: dict[str, Activity] = {}
        self._sweep_at = _AT_REST_LIMIT

    def of(self, session: str) -> Activity:
        """Returns the session's cursor, and starts one if there is none."""
        activity = self._sessions.get(session)
        if activity is None:
            if len(self._sessions) > self._sweep_at:
                self._forget_resting()
            root = self._sessions.get(self._root or "")
            since = (root and root.since) or self._floor or 0
            activity = self._sessions[session] = Activity(since, self._root or session)
        return activity

    def note(self, frame: Frame) -> None:
        """Advances the cursors past a live frame."""
        body = frame.body
        if not body.session_id:
            return
        activity = self.of(body.session_id)
        body.mark(activity, frame.time)
        self._heard = max(self._heard, activity.latest)
        kin = body.kin()
        if kin:
            parent, child = kin
            self.of(child).root = self.of(parent).root

    def open(self) -> list[str]:
        """Lists the sessions that are in the middle of a turn."""
        return [session for session, activity in self._sessions.items() if activity.open]

    def position(self) -> Position | None:
        """Says where another subscriber could take over. None until the first read has found the start."""
        if self._floor is None:
            return None
        open = dict(self._unread)
        for activity in self._sessions.values():
            if activity.open:
                open[activity.root] = min(activity.since, open.get(activity.root, NOW))
        since = self.of(self._root).since if self._root else self._listing_start()
        return Position(since, self._began, open)

    async def read(self, only_open: bool, complete: Complete) -> AsyncGenerator[list[Frame], None]:
        """Yields a snapshot of each tree that may have changed unseen, or only of those in mid-turn.

        Each goes through `complete` first, so that the cursors advance at the moment it is yielded.
        A tree that the server cannot give holds up no other: its error is raised at the end.
        """
        reading = Reading(self._client, set(), self._sessions.get, self._follow, self._began)
        joining = self._floor is None
        listing = not (joining or only_open or self._root)
        changed: list[Info] = []
        if listing:
            self._behind = self._listing_start()
            changed = await self._client.changed(self._behind)
        reading.busy = await self._client.busy()
        floor = await self._first_floor() if self._floor is None else self._floor
        roots = [self._root] if self._root else await self._roots(changed, reading.busy, only_open)

        refusals: list[ServerError] = []
        missing = set(self.open())
        since = None if joining else min(floor, self._listing_start())
        for done in range(0, len(roots), _TREES_AT_ONCE):
            self.progress = done, len(roots)
            some = roots[done : done + _TREES_AT_ONCE]
            trees = await asyncio.gather(*(self._read_tree(reading, root, since) for root in some))
            for tree in trees:
                if isinstance(tree, ServerError):
                    refusals.append(tree)
                    continue
                if joining:
                    await self._require_home(tree[0].info)
                frames = await complete(tree_frames(tree, polled=only_open))
                self._advance(tree, polled=only_open)
                missing -= {member.info.id for member in tree}
                yield frames

        self.progress = len(roots), len(roots)
        if joining and not (refusals and self._root):
            self._floor = floor
        if listing:
            self._behind = None
            self._heard = max([self._heard, *(info.updated for info in changed)])
        if refusals:
            raise refusals[0]
        for deleted in missing:
            self.of(deleted).found(busy=False, unsettled=True, polled=only_open)

    def _listing_start(self) -> int:
        """Gives the time from which sessions may have changed without our having had all of the change."""
        return max(self._floor or 0, self._heard) if self._behind is None else self._behind

    async def _first_floor(self) -> int:
        """Finds where the past ends. One tree needs no floor: its root's cursor covers new children."""
        latest = [] if self._root else await self._client.changed(None)
        return max((info.updated + 1 for info in latest), default=0)

    async def _roots(self, changed: list[Info], busy: set[str], only_open: bool) -> list[str]:
        """Lists the roots to read, those that have been quiet the longest first."""
        parents = {info.id: info.parent_id for info in changed}
        active = [info.id for info in reversed(changed) if not self._is_settled(info)] + self.open()
        if not only_open:
            active += [*self._unread, *busy]
        roots = await asyncio.gather(*(self._root_of(session, parents) for session in active))
        return list(dict.fromkeys(roots))

    def _is_settled(self, info: Info) -> bool:
        return info.id in self._sessions and info.updated < self._sessions[info.id].since

    async def _root_of(self, session: str, parents: dict[str, str | None]) -> str:
        activity = self._sessions.get(session)
        if activity and activity.root != session:
            return activity.root
        parent = parents[session] if session in parents else await self._client.parent(session)
        return await self._root_of(parent, parents) if parent else session

    async def _read_tree(self, reading: Reading, root: str, since: int | None) -> list[Member] | ServerError:
        """Reads one tree. If the server refuses, the tree is noted as owed and the error is returned."""
        start = since if since is None else min(since, self._unread.get(root, NOW))
        try:
            return await reading.tree(root, start)
        except ServerError as error:
            if error.status is None or isinstance(error, AuthError):
                raise
            activity = self._sessions.get(root)
            owed_from = activity.since if activity else start
            if owed_from is not None:
                self._unread.setdefault(root, owed_from)
            return error

    async def _require_home(self, root: Info) -> None:
        """Raises if this stream does not carry the one tree that we follow."""
        may_be_elsewhere = self._root and not self._client.one_stream
        if may_be_elsewhere and root.directory and not await self._client.covers(root.directory):
            raise ElsewhereError(root.directory)

    def _advance(self, tree: list[Member], *, polled: bool) -> None:
        """Moves the cursors of a tree's sessions to what a snapshot has shown."""
        root = tree[0].info.id
        if root not in self._sessions or self._sessions[root].since <= self._unread.get(root, NOW):
            self._unread.pop(root, None)
        for member in tree:
            activity, turns = self.of(member.info.id), member.turns
            unsettled = _shows_no_end(turns[-1]) if turns else activity.open
            if turns:
                activity.since = turns[-1].start
            elif member.past:
                activity.since = member.past.last + 1
            activity.root = root
            activity.latest = max(activity.latest, activity.since - 1)
            activity.found(member.busy, unsettled, polled)

    def _forget_resting(self) -> None:
        """Drops the oldest sessions at rest, and raises the floor so that their turns stay in the past."""
        resting = [session for session, activity in self._sessions.items() if not activity.open]
        for session in resting[: -_AT_REST_LIMIT // 2]:
            if session != self._root:
                self._floor = max(self._floor or 0, self._sessions.pop(session).latest + 1)
        self._sweep_at = len(self._sessions) + _AT_REST_LIMIT // 2


def _shows_no_end(turn: PastTurn) -> bool:
    """Tells whether a stored turn needs watching. 1.x stores no ending, but a final answer is as good."""
    if turn.ended:
        return False
    probe = Activity(0, turn.session_id, answered=False)
    for frame in turn.frames:
        frame.body.mark(probe, frame.time)
    return bool(turn.open_ids) or not probe.answered
