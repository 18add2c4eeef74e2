"""The end of a turn. Everything that decides whether a turn is over, and how it ended, is in this file.

2.x announces the end in one event, unless it dies first. 1.x announces nothing: it only goes idle, and an
idle can be early, repeated, or left over from the turn before. So a turn keeps two states: how far the model
has come, and what the server last said. Only the methods named here change them.

    Progress         set by                          the turn's ending, if it stops here
    ---------------  ------------------------------  -----------------------------------
    PROMPTED         (the start)                     failed: no_answer
    WORKING          step_began                      aborted
    BETWEEN_STEPS    step_ended: 1.x, tools called   aborted
    UNFINISHED       step_ended: 2.x, more to do     failed: server_gone
    ANSWERED         step_ended: nothing more to do  completed
    STOPPED          step_ended: 1.x, no finish      aborted
    REFUSED          ask_refused                     declined

    Server           set by
    ---------------  -----------------------------------------------------------------
    BUSY             (the start), step_began, went_busy, frames_lost
    IDLE             went_idle
    DONE             announced: 2.x has said how the turn ended. Nothing leaves DONE.

The ending is the first of these that applies:

1. What the server announced.
2. The error of the last step, or one reported since that step began. An abort is such an error on 1.x, and so
   is an answer that the output limit cut. A new step clears the error, because the server has recovered.
3. `server_gone`, if a step is still open.
4. The table above.

The turn is over when any of these holds:

a. The server is DONE.
b. The server is IDLE, and there is an error or the model has nothing left to do.
c. The server has not been BUSY for `IDLE_TICKS` ticks of a source's clock.

Under (a) and (b), `Lifecycle.settle` still waits for open steps and foreground subagents, whose last frames
can follow the idle. Rule (b) also waits for the end of a step whose start we may have missed.
"""

from enum import Enum, auto

from opencode_rx.events.content import Failure, Status

IDLE_TICKS = 3

ABORTED = Failure("aborted", "The turn was aborted.")
NO_ANSWER = Failure("no_answer", "The server took the prompt and went idle without an answer.")
OUTPUT_LIMIT = Failure("output-limit", "The model reached its output limit, so the answer is cut short.")
# Logs hold this message, and only it tells a turn that the server lost from a server that a reader lost.
# Both are documented as `server_gone`. So its wording is part of the stored format, and must not change.
STRANDED = Failure("server_gone", "The server no longer runs this turn. It was probably restarted.")
TRUNCATED = Failure("truncated", "The stream ended before the turn did.")

Ending = tuple[Status, Failure | None]


def is_guess(failure: Failure | None) -> bool:
    """Whether a failure only says that a reader lost sight of a turn, which may have gone on without it."""
    if failure is None or failure == STRANDED:
        return False
    return failure.kind in ("server_gone", "unauthorized", "truncated", "closed", "too_many_turns")


class Progress(Enum):
    """How far the model has come in a turn."""

    PROMPTED = auto()
    WORKING = auto()
    BETWEEN_STEPS = auto()
    UNFINISHED = auto()
    ANSWERED = auto()
    STOPPED = auto()
    REFUSED = auto()


class _Server(Enum):
    BUSY = auto()
    IDLE = auto()
    DONE = auto()


_ENDINGS: dict[Progress, Ending] = {
    Progress.PROMPTED: ("failed", NO_ANSWER),
    Progress.WORKING: ("aborted", None),
    Progress.BETWEEN_STEPS: ("aborted", None),
    Progress.UNFINISHED: ("failed", STRANDED),
    Progress.ANSWERED: ("completed", None),
    Progress.STOPPED: ("aborted", None),
    Progress.REFUSED: ("declined", None),
}
_NOTHING_LEFT_TO_DO = (Progress.ANSWERED, Progress.STOPPED, Progress.REFUSED)


class Turn:
    """An open turn. Its attributes are for reading; the transitions below are the only way to change them."""

    def __init__(self, id: str, began: int | None, *, joined_late: bool = False) -> None:
        self.id = id
        self.began = began
        self._joined_late = joined_late  # a step may have begun before the stream did
        self.ended: int | None = None  # when the last step ended, or the server announced the end
        self.last_step: str | None = None
        self.progress = Progress.PROMPTED
        self.error: Failure | None = None
        self.retries: list[tuple[int, float | None]] = []  # of the last step: the attempt, and when it is due
        self._server = _Server.BUSY
        self._announced: Ending | None = None
        self._ticks = 0

    # Transitions

    def step_began(self, id: str) -> None:
        """The model was called again, so whatever suggested an end no longer does."""
        self.progress, self.last_step = Progress.WORKING, id
        self.error, self.ended, self.retries = None, None, []
        self._ticks = 0
        self._leave_idle()

    def step_ended(self, id: str, progress: Progress, error: Failure | None, time: int | None) -> None:
        """A step ended. Only the last one has a say in how the turn ends."""
        if id != self.last_step:
            return
        self.ended = time
        if self.progress is not Progress.REFUSED:
            self.progress = progress
        if error or progress is not Progress.STOPPED:  # a stopped step does not deny an earlier error
            self.error = error

    def step_retried(self, attempt: int, due: float | None) -> bool:
        """The last step will be tried again. Returns False if this attempt was reported before."""
        if (attempt, due) in self.retries:
            return False
        self.retries.append((attempt, due))
        return True

    def ask_refused(self) -> None:
        """A person said no. That ends the turn, unless another step begins."""
        self.progress = Progress.REFUSED

    def error_reported(self, failure: Failure) -> None:
        """1.x reported an error, from which it may yet recover. The first one is the cause."""
        self.error = self.error or failure

    def went_idle(self) -> None:
        """1.x said that the session is idle."""
        if self._server is _Server.BUSY:
            self._server = _Server.IDLE

    def went_busy(self) -> None:
        """1.x said that the session is busy. After an error and an idle, that is about the next turn."""
        self._ticks = 0
        if not self.error:
            self._leave_idle()

    def frames_lost(self) -> None:
        """The stream had a gap. If the last idle was a leftover, the busy that says so may be in the gap."""
        if not self.has_nothing_to_do:
            self._leave_idle()

    def announced(self, ending: Ending, time: int | None) -> None:
        """2.x said how the turn ended."""
        self._server, self._announced, self.ended = _Server.DONE, ending, time

    def ticked(self, *, found_idle: bool) -> None:
        """At least a second passed. `found_idle` says that the server was just asked, and runs no turn."""
        if found_idle or not self.is_busy:
            self._ticks += 1

    def _leave_idle(self) -> None:
        if self._server is _Server.IDLE:
            self._server = _Server.BUSY

    # Verdicts

    @property
    def is_busy(self) -> bool:
        """Whether the server's last word was that it works on the turn."""
        return self._server is _Server.BUSY

    @property
    def is_announced(self) -> bool:
        """Whether the server has said how the turn ended."""
        return self._server is _Server.DONE

    @property
    def has_nothing_to_do(self) -> bool:
        """Whether the last step gave the server no reason to call the model again."""
        return self.error is not None or self.progress in _NOTHING_LEFT_TO_DO

    @property
    def is_over(self) -> bool:
        """Rules (a) and (b)."""
        if self._server is not _Server.IDLE:
            return self.is_announced
        if not self.last_step:
            if self.error is ABORTED:  # an abort always leaves a message, so this is left from the last turn
                return False
            if self._joined_late:  # the end of a failed step comes after the error and the idle
                return False
        return self.has_nothing_to_do

    @property
    def has_timed_out(self) -> bool:
        """Rule (c)."""
        return self._ticks >= IDLE_TICKS

    def admits_step(self, prompt_id: str | None) -> bool:
        """Whether a step that begins now, in answer to this prompt, can belong to the turn."""
        if self.is_announced:
            return False
        if prompt_id == self.id and not self.last_step:  # we missed the step's start, and this is its end
            return True
        return self._server is _Server.BUSY or self.error is None

    def ending(self, *, step_is_open: bool) -> Ending:
        """Rules 1 to 4: how the turn ended, given that it has."""
        if self._announced:
            return self._announced
        if self.error is ABORTED:
            return "aborted", None
        if self.error:
            return "failed", self.error
        if step_is_open:
            return "failed", STRANDED
        return _ENDINGS[self.progress]
