"""Plays the sessions of a database as frames, one tree at a time, and again when they change.

The database does not say whether a turn is still running, so we go by the time of its last write:

- Within `_SETTLING` of it, a follower draws no conclusion. 1.x may yet add a step to a turn that looks over.
- After that, a turn that has nothing left to do is over. Any other stays open.
- After `_ABANDONED`, an open turn has failed: its OpenCode was killed.
"""

from collections.abc import Callable, Iterator

from attrs import define, field

from opencode_rx.errors import OptionError
from opencode_rx.protocol.control import Halt, Malformed, State
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.past import Member, PastTurn, tree_frames, tree_story
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.tracker.sessions import Tracker
from opencode_rx.protocol.tracker.turn import STRANDED
from opencode_rx.sources.database.connection import LATE_WRITE, Database, now
from opencode_rx.sources.trees import WHOLE, Share, trees

Progress = Callable[[int, int], object]
"""Is told how many session trees have been read, and how many there are to read."""

_SETTLING = 500  # milliseconds
_ABANDONED = 24 * 3_600_000


class CaughtUp(Body):
    """Ends a pass over the database. A reader that starts again from `since` misses nothing."""

    name = "caught_up"
    control = True
    since: int

    def apply_to_all(self, tracker: Tracker) -> None:
        """Does nothing: it concerns only a reader that keeps a bookmark."""


@define
class _TreePosition:
    """How far one tree has been played."""

    since: int  # a turn that ended before this is not played again
    written: int = 0  # the tree's last write, when it was read
    settling: bool = False
    open: bool = False  # a step is being written, which changes the times of its parts only
    starts: dict[str, int] = field(factory=dict)  # by session: earlier messages need not be read again


class Playback:
    """One reader's progress through a database. The mapping drops whatever it is given twice."""

    def __init__(
        self,
        database: Database,
        since: int,
        root: str | None,
        origin: str,
        follows: bool,
        share: Share = WHOLE,
    ) -> None:
        self._database = database
        self._since = since
        self._root = root
        self._origin = origin
        self._follows = follows
        self._share = share
        self._positions: dict[str, _TreePosition] = {}
        self._titles: dict[str, str | None] = {}  # a rename on 1.x changes no time
        self._revision: int | None = None

    def changes(self, progress: Progress | None = None) -> Iterator[list[Frame]]:
        """Yields the frames of each tree that has changed since the last call, the latest change last."""
        first, began = self._revision is None, now()
        roots = self._changed_roots()
        for done, root in enumerate(roots):
            if progress:
                progress(done, len(roots))
            if self._share.has(root):
                yield self._play(root)
        if progress:
            progress(len(roots), len(roots))
        if roots or first:
            unfinished = [each.since for each in self._positions.values() if each.open or each.settling]
            since = max(min([began - LATE_WRITE, *unfinished]), self._since)
            yield [Frame(body=CaughtUp(since), origin=self._origin)]

    def _changed_roots(self) -> list[str]:
        """Returns the trees to play. While OpenCode writes nothing, this costs next to nothing."""
        previous, self._revision = self._revision, self._database.revision()
        if previous == self._revision:
            return [root for root, position in self._positions.items() if position.settling]
        with self._database.reading():
            sessions = self._database.tree(self._root) if self._root else self._database.sessions()
        if self._root and not sessions and previous is None:
            raise OptionError(f"There is no session {self._root} in {self._database.path}.")
        written = {root: _written(tree) for root, tree in trees(sessions).items()}
        self._positions = {root: position for root, position in self._positions.items() if root in written}
        titles = {session.id: session.title for session in sessions}
        renamed = {id for id, title in self._titles.items() if titles.get(id) != title}
        self._titles = titles
        changed = [root for root in written if root in renamed or self._has_changed(root, written[root])]
        return sorted(changed, key=written.__getitem__)

    def _has_changed(self, root: str, written: int) -> bool:
        position = self._positions.get(root)
        if position is None:
            return written >= self._since
        return written != position.written or position.settling or position.open

    def _play(self, root: str) -> list[Frame]:
        """Returns the frames of a tree's turns from its position on, and moves the position along."""
        position = self._positions.get(root) or _TreePosition(self._since)
        with self._database.reading():
            tree = self._database.tree(root)
            members = [self._member(info, position.starts.get(info.id, 0)) for info in tree]
        if not members:  # it has just been deleted
            return []
        position.written = _written(tree)
        latest = max([position.written, *(member.turns[-1].last for member in members if member.turns)])
        quiet = now() - latest
        position.open = any(member.busy for member in members)
        position.settling = self._follows and abs(quiet) < _SETTLING

        start = _start_of_work(members, position.since)
        for member in members:
            _leave_out_before(start, member, position.starts)
        position.since = start if position.open or position.settling else latest + 1
        self._positions[root] = position

        frames = tree_story(members) if position.settling else tree_frames(members, polled=False)
        if quiet >= _ABANDONED:
            frames += [_halt(member.info) for member in reversed(members)]
        frames += [Frame(body=Malformed("malformed", reason)) for reason in self._database.skipped]
        self._database.skipped.clear()
        for frame in frames:
            frame.origin = self._origin
        return frames

    def _member(self, session: Info, start: int) -> Member:
        """Reads a session's turns from `start` on."""
        turns = self._database.turns(session, start)
        for turn in turns[:-1]:
            if not turn.ended:  # it was one version's last turn, and the other version went on
                turn.add(None, State(busy=False, asks=frozenset(), polled=False))
                turn.add(None, Halt("failed", STRANDED))
                turn.ended = True
        busy = any(turn.open_ids and now() - turn.last < _ABANDONED for turn in turns[-1:])
        return Member(session, turns, busy=busy, announces=True)


def ending_frames(database: Database, session: Info, start: int) -> list[Frame]:
    """Returns the frames of a session's messages from `start` on, as far as to tell how its turn stands."""
    member = Member(session, database.turns(session, start), past=PastTurn(session.id))
    frames = tree_frames([member], polled=False)
    if now() - session.updated >= _ABANDONED:
        frames.append(_halt(session))
    return frames


def _start_of_work(members: list[Member], since: int) -> int:
    """Returns when the earliest turn to play began.

    We play each turn that reaches `since`, and each that overlaps one of those, because a subagent's
    turn makes sense only beside the turn that started it.
    """
    start = min([since, *(member.turns[-1].start for member in members if member.busy)])
    turns = [turn for member in members for turn in member.turns]
    for turn in sorted(turns, key=lambda turn: (turn.last, turn.start), reverse=True):
        if turn.reaches(start):
            start = min(start, turn.start)
    return start


def _leave_out_before(start: int, member: Member, starts: dict[str, int]) -> None:
    """Drops the member's turns that ended before `start`, and notes where its next read can begin."""
    id, turns = member.info.id, member.turns
    first = next((index for index, turn in enumerate(turns) if turn.reaches(start)), len(turns))
    member.turns = turns[first:]
    if first:
        member.past = turns[first - 1]
    elif id in starts:
        member.past = PastTurn(id)  # there are earlier turns, which were not read this time
    kept = min(first, len(turns) - 1)  # the last turn may go on, so it is always read again
    if kept > 0:
        starts[id] = turns[kept].start


def _halt(session: Info) -> Frame:
    return Frame(body=Halt("failed", STRANDED, session_id=session.id))


def _written(tree: list[Info]) -> int:
    return max(session.updated for session in tree)
