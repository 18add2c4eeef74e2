"""The little that a live source must know of a session, to read again only what a gap may have hidden."""

from attrs import define


@define
class Activity:
    since: int  # by the server's clock: a turn that was over before this is not read again
    root: str
    answered: bool = True
    idle: bool = True
    latest: int = 0  # when its last prompt came
    doubted: bool = False  # a snapshot has found it idle once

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
        self.answered = self.idle = self.doubted = False

    def found(self, busy: bool, unsettled: bool) -> None:
        """A snapshot's verdict. It takes two in a row to give up on a turn that shows no end."""
        if busy:
            self.expect()
        else:
            self.doubted = unsettled and not self.doubted
            self.answered = self.idle = not self.doubted
