"""What a live source must know of a session, so that it reads again only what a gap may have hidden."""

from attrs import define

from opencode_rx.protocol.tracker.turn import IDLE_TICKS


@define
class Activity:
    """Whether a session is in mid-turn, by the frames that a subscriber has been sent."""

    since: int  # by the server's clock: a turn that was over before this is not read again
    root: str
    answered: bool = True
    idle: bool = True
    latest: int = 0  # when its last prompt came
    doubts: int = 0  # polls in a row that have found it idle

    @property
    def open(self) -> bool:
        """Whether a turn is under way. On 1.x its last message or its idle can be late, so we need both."""
        return not (self.answered and self.idle)

    def prompted(self, time: int | None) -> None:
        """A prompt came at this time."""
        if time and time > self.latest:  # 1.x sends old prompts again
            self.since = self.since if self.open else time
            self.latest = time
            self.expect()

    def expect(self) -> None:
        """A turn is about to begin, or is under way."""
        self.answered, self.idle, self.doubts = False, False, 0

    def model_spoke(self, *, is_final: bool) -> None:
        """A message of the model changed. `is_final` says that it is complete, and asks for no other."""
        self.answered = is_final

    def status_changed(self, *, is_idle: bool) -> None:
        """The server said whether it works on the session."""
        self.idle = is_idle

    def belies(self, busy: bool) -> bool:
        """Whether the server's status is at odds with the stream, in a turn that is open."""
        return self.open and (self.idle or not busy)

    def found(self, busy: bool, unsettled: bool, polled: bool) -> None:
        """Takes what a snapshot found. A turn that shows no end stays open until the tracker has ended it."""
        if busy:
            self.expect()
        else:
            self.doubts += polled
            self.answered = self.idle = not unsettled or self.doubts >= IDLE_TICKS
