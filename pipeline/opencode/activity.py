"""The little that a live source must know of a session, to read again only what a gap may have hidden."""

from attrs import define


@define
class Activity:
    since: int  # by the server's clock: a turn that was over before this is not read again
    answered: bool = True
    idle: bool = True
    latest: int = 0

    @property
    def open(self) -> bool:
        """On 1.x either the last message or the idle can be late, or never come."""
        return not (self.answered and self.idle)

    def prompted(self, time: int | None) -> None:
        if time and time > self.latest:  # 1.x sends old prompts again
            self.since = self.since if self.open else time
            self.latest = time
            self.answered = self.idle = False
