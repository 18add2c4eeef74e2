"""What is known of how an open turn is going to end.

2.x says so in one event. On 1.x an idle can be early, repeated or left over from the turn before, so
it ends a turn only once the turn also looks finished, or has been silent for `PATIENCE` ticks.
"""

from attrs import define

from opencode_rx.events.content import Failure, Status

PATIENCE = 3
ABORTED = Failure("aborted", "The turn was aborted.")
NO_ANSWER = Failure("no_answer", "The server took the prompt and went idle without an answer.")
STRANDED = Failure("server_gone", "The server no longer runs this turn. It was probably restarted.")
TRUNCATED = Failure("truncated", "The stream ended before the turn did.")

Ending = tuple[Status, Failure | None]


@define
class Turn:
    began: int | None
    known: int  # how many ids the session had seen by then
    last: str | None = None  # the id of its latest step
    answered: bool = False  # that step asked for no other
    refused: bool = False  # an ask in that step was refused
    error: Failure | None = None
    idle: bool = False
    ticks: int = 0
    said: Ending | None = None

    def step(self, id: str) -> None:
        self.last, self.error, self.ticks = id, None, 0
        self.answered = self.refused = self.idle = False

    @property
    def has_nothing_to_do(self) -> bool:
        return self.answered or self.refused or self.error not in (None, STRANDED)

    @property
    def looks_finished(self) -> bool:
        leftover = self.error is ABORTED and not self.last  # an abort always leaves a message of its own
        return bool(
            self.said or (self.idle and (self.answered or self.refused or self.error) and not leftover)
        )

    def ending(self, stranded: bool) -> Ending:
        if self.said:
            return self.said
        if self.error:
            return ("aborted", None) if self.error is ABORTED else ("failed", self.error)
        if stranded:
            return "failed", STRANDED
        if self.refused:
            return "declined", None
        if not self.last:
            return "failed", NO_ANSWER
        return "completed" if self.answered else "aborted", None  # stopped between two steps
