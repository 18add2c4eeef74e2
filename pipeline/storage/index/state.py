"""How a root session stands, and how each event changes that.

Events can come twice, and old turns can come after new ones, as when history is brought in. So each part of
the state remembers the time of the event that set it, and an older event leaves it alone.
"""

from typing import Any, get_args

import msgspec
from attrs import asdict

from opencode_rx.events import types as ev
from opencode_rx.events.codec import to_dict
from opencode_rx.events.rows import SessionRow, SessionSort, SessionStatus, escaped, position
from opencode_rx.protocol.tracker.turn import is_guess
from opencode_rx.storage.index import keys
from opencode_rx.storage.totals import Totals, total, usage_of

# The events that the index takes notice of.
_TURNS = ev.TurnStarted | ev.UserMessage | ev.StepStarted | ev.UsageEvent | ev.Result
FACT_TYPES = frozenset(
    kind.type for kind in get_args(_TURNS | ev.Title | ev.TodoListUpdated | ev.Ask | ev.Settled)
)

_SORTS = get_args(SessionSort)
_SETTLED_KEPT = 100
_LONGEST_PROMPT = 100


class IndexedSession(msgspec.Struct, omit_defaults=True):
    """The value under `session/ID`.

    A session is listed while a log has its events, or if `sinks.State` keeps it. After that, only what
    its spend is reported by remains.
    """

    id: str
    origin: str
    project: str | None = None
    started: int | None = None
    last: int | None = None
    totals: Totals = msgspec.field(default_factory=lambda: total([]))
    # For each stream: the cursor before the session's first event there, and the last number applied.
    logs: dict[str, tuple[int, int]] = {}
    kept: bool = False
    status: SessionStatus = "idle"
    status_at: int | None = None
    turn_id: str | None = None
    guessed: bool = False  # whether the last result only says that a reader lost sight of the turn
    prompt: str | None = None  # the start of the first one, which stands in for a title
    prompt_at: int | None = None
    title: str | None = None
    title_at: int | None = None
    todos: list[dict[str, Any]] = []
    todos_at: int | None = None
    asks: dict[str, dict[str, Any]] = {}  # the open ones, by request id
    settled: list[str] = []  # the latest request ids that were settled in this turn
    asks_closed_at: int | None = None
    counted: set[str] = set()  # calls that are in `totals` because format 1 had summed them
    old_title_call: bool = False  # whether format 1 has the call that made the title, under another id

    @property
    def listed(self) -> bool:
        return self.kept or bool(self.logs)

    def row(self) -> SessionRow:
        """Returns the session as a list shows it."""
        return self._row(tuple((stream, after) for stream, (after, _) in self.logs.items()))

    def _row(self, logs: tuple[tuple[str, int], ...]) -> SessionRow:
        status = "waiting" if self.asks else self.status
        title, usage = self.title or self.prompt, usage_of(self.totals)
        return SessionRow(
            self.id, title, self.project, self.origin, self.started, self.last, status, usage, logs
        )

    def listings(self) -> set[str]:
        """Returns the keys of the other rows that point at this session."""
        if not self.listed:
            return set()
        row = self._row(logs=())
        orders = {keys.order(sort, position(row, sort)) for sort in _SORTS}
        return orders | {keys.order("id", escaped(self.id))}

    def unlisted(self) -> "IndexedSession":
        """Returns what remains when the session's logs are gone: nothing that was said in it."""
        rest = IndexedSession(self.id, self.origin, self.project, self.started, self.last, self.totals)
        rest.counted, rest.old_title_call = self.counted, self.old_title_call
        return rest

    def admit(self, stream: str, after: int, seq: int, time: int | None) -> bool:
        """Notes that an event is in a log, and tells whether that entry is applied for the first time."""
        first, applied = self.logs.get(stream, (after, 0))
        # A stream that was forgotten and begun anew repeats old numbers, but with later times.
        is_later = time is not None and (self.last is None or time > self.last)
        if seq <= applied and not is_later:
            return False
        self.logs[stream] = first if first < after else after, seq
        return True

    def apply(self, event: ev.Event) -> None:
        """Changes the state as the event says. Spend is counted elsewhere, once for each call."""
        time = event.time
        self.origin = self.origin or event.scope.origin
        if time is not None and (self.started is None or time < self.started):
            self.started = time
        if time is not None and (self.last is None or time > self.last):
            self.last = time
        if type(event) is ev.UsageEvent or (type(event) is ev.StepStarted and self.status == "running"):
            return  # most events are these, and they tell nothing but the time
        match event:
            case ev.ApprovalRequested() | ev.UserInputRequest():
                self._ask(event)
            case ev.ApprovalSettled() | ev.UserInputSettled():
                self.asks.pop(event.request_id, None)
                self.settled = [*self.settled[-_SETTLED_KEPT:], event.request_id]
            case _ if event.session_id != self.id:
                pass  # the rest are about the root alone
            case ev.TurnStarted():
                self._start(event)
            case ev.StepStarted() if not _not_after(time, self.status_at):
                # The reader joined in the middle of a turn, or has found one that it had lost sight of.
                self.status, self.status_at = "running", time
                self.turn_id = self.turn_id if self.guessed else None
            case ev.UserMessage() if not event.synthetic:
                self._note_prompt(event)
            case ev.Result():
                self._end(event)
            case ev.Title() if not _before(time, self.title_at):
                self.title, self.title_at = event.title, time
            case ev.TodoListUpdated() if not _before(time, self.todos_at):
                self.todos, self.todos_at = [asdict(todo) for todo in event.items], time

    def _note_prompt(self, message: ev.UserMessage) -> None:
        if self.prompt is None or _before(message.time, self.prompt_at):
            first_line = message.text.lstrip()[:_LONGEST_PROMPT].partition("\n")[0].rstrip()
            self.prompt, self.prompt_at = first_line or None, message.time

    def _ask(self, ask: ev.Ask) -> None:
        too_old = _before if self.status == "running" else _not_after
        if ask.request_id not in self.settled and not too_old(ask.time, self.asks_closed_at):
            self.asks[ask.request_id] = to_dict(ask)

    def _start(self, turn: ev.TurnStarted) -> None:
        is_old = _before(turn.time, self.status_at)
        if turn.directory and not (is_old and self.project):
            self.project = turn.directory
        if not is_old and not self._is_current(turn.turn_id):
            self.status, self.status_at, self.turn_id = "running", turn.time, turn.turn_id

    def _end(self, result: ev.Result) -> None:
        if _before(result.time, self.status_at) and not self._is_current(result.turn_id):
            return
        guessed = is_guess(result.error)
        if guessed and self._is_current(result.turn_id) and self.status != "running" and not self.guessed:
            return  # another reader saw how the turn really ended
        self.status, self.turn_id, self.guessed, self.settled = result.status, result.turn_id, guessed, []
        if not result.background:  # otherwise a subagent may still be asking
            self.asks = {}
            self.asks_closed_at = self.asks_closed_at if guessed else result.time
        if not _before(result.time, self.status_at):
            self.status_at = result.time

    def _is_current(self, turn_id: str | None) -> bool:
        return turn_id is not None and turn_id == self.turn_id


def _before(time: int | None, other: int | None) -> bool:
    """Events whose times are unknown count in the order in which they come."""
    return time is not None and other is not None and time < other


def _not_after(time: int | None, other: int | None) -> bool:
    return time is not None and other is not None and time <= other


decode_session = msgspec.json.Decoder(IndexedSession).decode
