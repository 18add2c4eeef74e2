"""The little that a live source must know of a session, to read again only what a gap may have hidden."""

from attrs import define

from opencode_rx.protocol.tracker.turn import PATIENCE


@define
class Activity:
    since: int  # by the server's clock: a turn that was over before this is not read again
    root: str
    answered: bool = True
    idle: bool = True
    latest: int = 0  # when its last prompt came
    doubts: int = 0  # polls in a row that have found it idle

    @property
    def open(self) -> bool:
        """On 1.x either the last message or the idle can be late, or never come."""
        return not (self.answered and self.idle)

    def prompted(self, time: int | None) -> None:
        if time and time > self.latest:  # 1.x sends old prompts again
            self.since = self.since if self.open else time
            self.latest = time
            self.expect()

    def expect(self) -> None:
        self.answered, self.idle, self.doubts = False, False, 0

    def belies(self, busy: bool) -> bool:
        """Whether the server's status is at odds with the stream, in a turn that is open."""
        return self.open and (self.idle or not busy)

    def found(self, busy: bool, unsettled: bool, polled: bool) -> None:
        """A snapshot's verdict. A turn that shows no end is polled until `unify` has given up on it."""
        if busy:
            self.expect()
        else:
            self.doubts += polled
            self.answered = self.idle = not unsettled or self.doubts >= PATIENCE
