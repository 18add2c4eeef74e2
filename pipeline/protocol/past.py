"""Stored sessions, as the frames that the live stream would have carried.

A server's REST interface, its database and an export all hold the same messages. Each version's
`history` module groups them into `PastTurn`s, and `tree_frames` plays those of a session and its
subagents in the order of time. From there on, the past goes through the same mapping as the present.
"""

from heapq import merge
from itertools import pairwise

from attrs import define, field, frozen

from opencode_rx.events.usage import UNKNOWN, Usage
from opencode_rx.protocol.control import Known, State, Total
from opencode_rx.protocol.frames import Body, Frame
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.spend import less
from opencode_rx.protocol.tracker.session import Session


@define
class PastTurn:
    """A stored turn, as the frames that the stream would have carried."""

    session_id: str
    frames: list[Frame] = field(factory=list)
    ids: set[str] = field(factory=set)  # of its messages
    open_ids: set[str] = field(factory=set)  # of those that are still being written
    spent: list[Usage] = field(factory=list)  # by each model call, where the session has a total
    ended: bool = False
    imported: bool = False  # another version ran it, so the session's total is not the sum of its calls

    def add(self, time: int | None, body: Body) -> None:
        """Appends a frame. Its time is never earlier than that of the frame before it."""
        body.session_id = self.session_id
        self.frames.append(Frame(body=body, time=max(time or 0, self.last)))

    def add_ends(self, ends: list[tuple[int, Body]]) -> None:
        """Appends the results of a step's tool calls in the order of time, since the calls overlap."""
        for time, body in sorted(ends, key=lambda end: end[0]):
            self.add(time, body)

    def reaches(self, time: int) -> bool:
        """Whether the turn was still under way at `time`.

        A turn can end in the millisecond in which the next begins, and that instant is the next one's.
        """
        return self.last > time or (self.last == time and not (self.ended and self.start < time))

    @property
    def start(self) -> int:
        """The time of the first frame."""
        return self.frames[0].time or 0

    @property
    def last(self) -> int:
        """The time of the last frame, or 0 while there is none."""
        return (self.frames[-1].time or 0) if self.frames else 0


@frozen
class Pending:
    """An ask that still waits for its answer, with the frame body that announced it."""

    id: str
    message_id: str | None
    body: Body
    is_shared: bool = False  # it names no session, and the mapping finds the call that it holds up


class _TotalAtDeath(Total):
    """The total of a turn that died in mid-step.

    When such a turn ends, the mapping stops trusting the total, since the step may have ended unseen.
    A stored step that is open never ended, so the title's spend is known, and is paid before that.
    """

    def apply(self, session: Session) -> None:
        super().apply(session)
        session.pay_for_title()


@define
class Member:
    """One session of a tree, with the turns to play."""

    info: Info
    turns: list[PastTurn] = field(factory=list)
    past: PastTurn | None = None  # the turn before those, if some are left out
    asks: list[Pending] = field(factory=list)
    busy: bool = False
    announces: bool = False  # the title is news to the reader, even if turns are left out

    def opening(self) -> Frame:
        """Introduces the session, and names the messages that come just before the played turns."""
        info, past = self.info, frozenset(self.past.ids if self.past else ())
        known = Known(info.parent_id, info.title, past, not self.past, info.directory, self.announces)
        known.past_ended = self.past.last if self.past else 0
        known.as_of = info.described or info.updated or None
        return self._frame(known, self.turns[0].start if self.turns else info.updated or None)

    def story(self) -> list[Frame]:
        """The frames of all the turns, each with the session's total as it stood when that turn ended.

        Only the latest total is stored, so we work backwards from it, taking off each turn's spend.
        """
        stories: list[list[Frame]] = []
        total = None if any(turn.imported for turn in self.turns) else self.info.total
        for turn in reversed(self.turns or [PastTurn(self.info.id)]):
            frames = turn.frames[:]
            if total:
                at = len(frames) - turn.ended  # after the steps that it counts, and before the turn's end
                time = frames[at - 1].time if at else None
                died = turn.open_ids and (turn.ended or not self.busy) and UNKNOWN not in turn.spent
                reading = _TotalAtDeath if died else Total
                frames.insert(at, self._frame(reading(total, last=not stories), time))
                total = None if UNKNOWN in turn.spent else less(total, Usage.total(turn.spent))
            stories.append(frames)
        return [frame for frames in reversed(stories) for frame in frames]

    def closing(self, polled: bool) -> list[Frame]:
        """The open asks, and then whether the session is busy.

        1.x goes on listing the asks of an aborted turn, so only those of open messages are raised.
        """
        open_ids = {None, *(self.turns[-1].open_ids if self.turns else ())}
        asks = [
            Frame(body=ask.body) if ask.is_shared else self._frame(ask.body)
            for ask in self.asks
            if ask.message_id in open_ids
        ]
        return [*asks, self._frame(State(self.busy, frozenset(ask.id for ask in self.asks), polled))]

    def _frame(self, body: Body, time: int | None = None) -> Frame:
        body.session_id = self.info.id
        return Frame(body=body, time=time)


def tree_story(members: list[Member]) -> list[Frame]:
    """The stored frames of a session and its subagents, in the order of time.

    `members` has parents first, which also settles a tie in time: a call precedes its child.
    """
    # A turn that died with its server stored nothing after its subagents began, but it outlasted them.
    lasted_until = {
        id(turn.frames[-1]): following.start
        for member in members
        for turn, following in pairwise(member.turns)
        if turn.open_ids
    }
    stories = (member.story() for member in members)
    return [
        *(member.opening() for member in members),
        *merge(*stories, key=lambda frame: lasted_until.get(id(frame)) or frame.time or 0),
    ]


def tree_frames(members: list[Member], polled: bool) -> list[Frame]:
    """The story of a session and its subagents, and then how each of them stands now."""
    return [*tree_story(members), *(frame for member in members for frame in member.closing(polled))]
