"""Fits one reader's events into a log that other readers write too. It does no I/O.

Leaving out the facts that the log holds is most of the work. But a reader that saw a turn live knows
things that one who read it from the server's storage does not, so four more rules apply:

- An ask is settled at the latest by the end of its tool call, even if the reader that stores that end
  never saw the ask. Until then, the mark of the call's end lists the settlements that are owed.
- An ask that comes after the end of its call is left out, and so is its settlement.
- Text, retries and todos that come after the end of their call, subagent or turn are left out.
- A guessed ending, or a model call with no figures, is stored only while the truth is not, and does not
  keep the truth out.

2.x's copy of a 1.x session gives an error another kind, and a compaction and its model call another id. So
once a turn has ended in the log, it takes no error, no compaction with a summary that it has, and no
compaction's call without figures.
"""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from opencode_rx.events import types as ev
from opencode_rx.rx.bounded import Recent
from opencode_rx.sinks.log.facts import STORED, Marks, Names, digest
from opencode_rx.sinks.log.guesses import guessed_endings

_DELTAS = {ev.TextDelta.type, ev.Thinking.type}
_ASKS = {ev.ApprovalRequested, ev.UserInputRequest}
_ENDS = {ev.ToolResult, ev.SubagentCompleted, ev.Result}
_OF_A_CALL = ev.ApprovalRequested, ev.UserInputRequest, ev.TodoListUpdated
_NOT_AFTER_THE_END = {ev.Retry, ev.TodoListUpdated, ev.ErrorEvent}
_PLAIN = {ev.StepStarted, ev.ToolInputStarted, ev.ToolUse, ev.ToolResult, ev.UserMessage, ev.AssistantMessage}
_LONGEST = 1000  # deltas in one fact

Fact = tuple[str | None, list[Any], str | None, bool]
"""A name, its event or consecutive deltas, the name of the fact after which it is too late, and whether
it is a guess. It is a plain tuple because one is made for every event."""


class FactFinder:
    """Turns one reader's events into facts, and keeps track of the turns and subagents that it has open."""

    def __init__(self) -> None:
        self.open: dict[str | None, str] = {}  # by session: the name of the fact that will end its work
        self._names = Names()
        self._texts: Recent[str | None, Fact] = Recent(1024)  # by session: its latest run of deltas
        self._titles: Recent[str | None, ev.Title] = Recent(1024)  # by session: its latest

    def facts(self, events: Sequence[ev.Event]) -> list[Fact]:
        """Names the next events."""
        facts: list[Fact] = []
        guesses = {place for ending in guessed_endings(events) for place in ending}
        run: list[ev.Delta] = []
        end = 0  # of the text in `run`
        event: Any
        for place, event in enumerate(events):
            if event.type in _DELTAS:
                if run and event.offset == end and event.part_id == run[0].part_id and len(run) < _LONGEST:
                    run.append(event)
                else:
                    run = [event]
                    facts.append(self._text(run))
                end = event.offset + len(event.text)
                continue
            run = []
            if type(event) in _PLAIN and not guesses:
                facts.append((event.identity, [event], None, False))
            elif type(event) is not ev.ToolOutput:
                facts.append(self._fact(event, guess=place in guesses))
        return facts

    def _text(self, run: list[ev.Delta]) -> Fact:
        """Names a run of deltas by its first.

        An operator may have changed a part's text and left the offsets as they were. They then say nothing
        about what the log holds, so the rest of that part gets no name and is always stored.
        """
        delta = run[0]
        session = delta.scope.session_id
        name: str | None = delta.identity
        before = self._texts.get(session)
        if before:
            name_before, deltas, _, _ = before
            if deltas[-1].part_id == delta.part_id and (not name_before or _contradicts(delta, deltas[-1])):
                name = None
        return self._texts.put(session, (name, run, self.open.get(session), False))

    def _fact(self, event: ev.Event, *, guess: bool) -> Fact:
        scope = event.scope
        end = self.open.get(scope.session_id)
        if isinstance(event, ev.UsageEvent):
            return event.identity, [event], end, not (event.usage.tokens or event.usage.cost_usd)
        name = self._names.of(event, end)
        if isinstance(event, ev.Result):
            self.open.pop(scope.session_id, None)
            self._texts.pop(scope.session_id, None)
        elif isinstance(event, ev.Title):
            name = self._title_name(event)
        elif isinstance(event, ev.TurnStarted):
            result = ev.Result(scope, None, "completed", turn_id=event.turn_id)
            self.open[scope.session_id] = result.identity if event.turn_id else ""
        elif isinstance(event, ev.SubagentStarted):
            completed = ev.SubagentCompleted(scope, None, event.task_id, event.child_session_id, "completed")
            self.open[event.child_session_id] = completed.identity
        elif isinstance(event, ev.SubagentCompleted):
            self.open.pop(event.child_session_id, None)
            self._texts.pop(event.child_session_id, None)
        elif isinstance(event, _OF_A_CALL) and event.tool_use_id:
            end = ev.ToolResult(scope, None, event.tool_use_id, "", "", False).identity
        return name, [event], end, guess

    def _title_name(self, title: ev.Title) -> str:
        """OpenCode gives a title only when it changes. One that is said again later is a program's own."""
        before = self._titles.get(title.session_id)
        self._titles.put(title.session_id, title)
        if before and before.title == title.title and (title.time or 0) > (before.time or 0):
            return f"{title.identity}/{title.time}"
        return title.identity


def _contradicts(delta: ev.Delta, before: ev.Delta) -> bool:
    """Tells whether `delta` begins inside `before`, with other text than that has there."""
    if delta.offset < before.offset:
        return False
    overlap = before.text[delta.offset - before.offset :]
    return not (delta.text.startswith(overlap) or overlap.startswith(delta.text))


def reconcile(facts: Sequence[Fact], marks: Marks) -> list[ev.Event]:
    """Returns the events to append to a log that has `marks`, and changes the marks to match."""
    fresh: list[ev.Event] = []
    for name, events, end, guess in facts:
        event = events[0]
        kind = type(event)
        if name is None:
            fresh += events
        elif event.type in _DELTAS:
            if not _has_ended(end, marks):
                fresh += marks.claim_text(name, events)
        elif guess:
            fresh += _guess(name, event, end, marks)
        elif kind in _ENDS:
            fresh += _end(name, event, marks)
        elif kind in _ASKS and end:
            fresh += _ask(name, event, end, marks)
        elif kind is ev.Compaction and end:
            fresh += _compaction(name, event, end, marks)
        elif kind is ev.Title:
            fresh += _title(name, event, marks)
        elif kind in _NOT_AFTER_THE_END and _has_ended(end, marks):
            pass
        elif marks.claim(name):
            fresh.append(event)
    return fresh


def _has_ended(end: str | None, marks: Marks) -> bool:
    return marks.get(end) == STORED if end else False


def _guess(name: str, guess: ev.Event, end: str | None, marks: Marks) -> list[ev.Event]:
    """Stores a guess once, unless the log has the truth."""
    if isinstance(guess, ev.UsageEvent) and guess.purpose == "compaction" and _has_ended(end, marks):
        return []
    return [guess] if marks.get(name) != STORED and marks.claim(f"{name}/guess") else []


def _compaction(name: str, compaction: ev.Compaction, end: str, marks: Marks) -> list[ev.Event]:
    """Stores a compaction, unless its turn has ended in the log and has this summary under another id."""
    has_summary = not marks.claim(f"{end}/summary/{digest(''.join(compaction.summary.split()))}")
    is_copy = has_summary and _has_ended(end, marks)
    return [compaction] if marks.claim(name) and not is_copy else []


def _ask(name: str, ask: ev.Ask, end: str, marks: Marks) -> list[ev.Event]:
    """Stores an ask, and notes in the mark of its call's end that a settlement is owed."""
    if not marks.claim(name):
        return []
    owed = marks.get(end)
    if owed == STORED:
        marks.claim(_settlement(ask.type, ask.request_id, ask, ran=False).identity)
        return []
    marks.set(end, f"{owed}\n{ask.type} {ask.request_id}")
    return [ask]


def _end(name: str, end: ev.Event, marks: Marks) -> list[ev.Event]:
    """Stores the end of a call, subagent or turn, after any settlements that it still owes."""
    owed = marks.get(name)
    if owed == STORED:
        return []
    marks.set(name, STORED)
    if not owed:
        return [end]
    ran = isinstance(end, ev.ToolResult) and not end.is_error
    asks = (line.split(" ", 1) for line in owed.strip().split("\n"))
    settlements = [_settlement(kind, request_id, end, ran=ran) for kind, request_id in asks]
    return [*(settled for settled in settlements if marks.claim(settled.identity)), end]


def _settlement(kind: str, request_id: str, at: ev.Event, *, ran: bool) -> ev.Settled:
    """Infers a decision that nobody saw: a call that ran was allowed."""
    if kind == ev.ApprovalRequested.type:
        return ev.ApprovalSettled(at.scope, at.time, request_id, "approved" if ran else "cancelled")
    return ev.UserInputSettled(at.scope, at.time, request_id, "answered" if ran else "cancelled")


def _title(name: str, title: ev.Title, marks: Marks) -> list[ev.Event]:
    """Stores a new title, and an earlier one if the session has since been given it back.

    A server stores no time for a title, so one that was read from storage has the time of an earlier turn.
    It is moved up to the time of the title that it replaces, or readers that go by time would ignore it.
    Its `as_of` tells whether it has come back, or the reader is only behind. A tie goes to the newcomer,
    since a rename on 1.x leaves the session's time as it was.
    """
    latest = f"title/{title.session_id}"
    since, _, current = marks.get(latest).partition(" ")
    time, replaced_at = title.time or 0, int(since or 0)
    known_at = max(time, title.as_of or 0)
    is_back = known_at > 0 and known_at >= replaced_at and current != digest(title.title)
    if not (marks.claim(name) or is_back):
        return []
    marks.set(latest, f"{max(time, replaced_at)} {digest(title.title)}")
    return [evolve(title, time=replaced_at) if 0 < time < replaced_at else title]
