"""A run's log, as its owner writes it.

After a takeover the new owner follows the turn again from its start. The journal tells what is already
logged by the same names and marks as `sinks.Log`. It keeps the marks in memory, since the fence makes it
the stream's only writer, and the owner must know what is new before it acts on an event.
"""

from collections.abc import Iterable, Sequence
from typing import Self

from opencode_rx.engine.state.records import now
from opencode_rx.events import types as ev
from opencode_rx.events.content import Scope, Status
from opencode_rx.events.usage import Usage
from opencode_rx.sinks.log.facts import Marks, Names
from opencode_rx.storage.base import Store


def _spans_runs(event: ev.Event) -> bool:
    """Tells whether an event belongs to a background subagent, which a later run sees again.

    An ask does not count. One that was still open was closed with its run, and the next run asks it anew.
    """
    if isinstance(event, ev.Ask | ev.Settled):
        return False
    return event.session_id != event.root_session_id or isinstance(event, ev.SubagentCompleted)


class Journal:
    """Appends a run's events under a fence, and keeps what the run needs to know of those so far."""

    def __init__(self, store: Store, stream: str, fence: int) -> None:
        self._store = store
        self._stream = stream
        self._fence = fence
        self._marks = Marks({})
        self._names = Names()  # of the turn as this owner gets it
        self._unfinished: dict[tuple[str, str], ev.ToolUse | ev.SubagentStarted] = {}
        self._spent: list[Usage] = []
        self._texts: list[str] = []
        self._errors: set[str] = set()  # the kinds that are logged
        self._has_turn_start = False  # in a wake-up, a subagent's steps come before it
        self.last = 0  # the number of the last event
        self.ended = False
        self.started = False  # whether `run_started` is logged
        self.begun = False  # whether the turn of the current prompt was seen
        self.scope = Scope()
        self.asks: dict[str, ev.Ask] = {}  # logged, and not yet settled

    @classmethod
    async def take(
        cls,
        store: Store,
        stream: str,
        fence: int,
        since: int,
        before: Iterable[str] = (),
        *,
        inherited: bool = True,
    ) -> Self:
        """Shuts out every earlier owner of a run, if it is `inherited`, and reads what they wrote.

        The events up to the number `since` answered an earlier prompt. `before` are the logs of earlier
        runs, which may hold the first events of a background subagent that reports in this one.
        """
        self = cls(store, stream, fence)
        names = Names()
        for earlier in before:
            async for _, event in store.read(earlier):
                self._pair(event)
                if _spans_runs(event):
                    self._claim(event, names)
        if not inherited or await store.append(self._stream, [], fence=fence):
            async for seq, event in store.read(self._stream):
                self._note(event)
                self._claim(event, names)
                self.last = seq
                if seq == since:
                    self.turn_over()
                    names = Names()
        return self

    @property
    def usage(self) -> Usage:
        """The spend of all the model calls that are logged."""
        return Usage.total(self._spent)

    @property
    def reply(self) -> str:
        """All that the root session has said."""
        return "\n\n".join(self._texts)

    @property
    def output(self) -> str:
        """The last thing that the root session said."""
        return self._texts[-1] if self._texts else ""

    @property
    def calls(self) -> list[ev.ToolUse]:
        """The tool calls that have no result yet."""
        return [start for start in self._unfinished.values() if isinstance(start, ev.ToolUse)]

    @property
    def has_subagents(self) -> bool:
        """Whether a subagent is still at work."""
        return any(isinstance(start, ev.SubagentStarted) for start in self._unfinished.values())

    def turn_over(self) -> None:
        """Notes that what comes from here on answers another prompt, so none of it is a repeat."""
        self._marks, self._names = Marks({}), Names()
        self.begun = self._has_turn_start = False

    def fresh(self, events: Iterable[ev.Event]) -> list[ev.Event]:
        """Returns `events` without what is already logged."""
        fresh: list[ev.Event] = []
        for event in events:
            # A turn that release 0.1 began was logged without its id, so its start has no mark.
            if not (self._has_turn_start and isinstance(event, ev.TurnStarted)):
                fresh += self._claim(event, self._names)
        return fresh

    def _claim(self, event: ev.Event, names: Names) -> Sequence[ev.Event]:
        """Marks an event as logged, and returns as much of it as was not."""
        if isinstance(event, ev.Delta):
            return self._marks.claim_text(event.identity, [event])
        name = None if isinstance(event, ev.ToolOutput) else names.of(event, self._stream)
        return [event] if name is None or self._marks.claim(name) else []

    async def write(self, events: Sequence[ev.Event]) -> None:
        """Appends events. A result ends the log."""
        if events:
            end = isinstance(events[-1], ev.Result)
            last = await self._store.append(self._stream, events, fence=self._fence, end=end)
            self.last = max(self.last, last)
            for event in events:
                self._note(event)

    async def tie_up(self, status: Status) -> bool:
        """Ends the tool calls and subagents that are still open, and returns whether there were any."""
        ends = [_cut_short(start, status) for start in reversed(self._unfinished.values())]
        await self.write(ends)
        return bool(ends)

    async def end(self, result: ev.Result) -> None:
        """Appends the result, after the error that explains it if that is not logged yet."""
        events: list[ev.Event] = []
        error = result.error
        if result.status == "failed" and error and error.kind not in self._errors:
            scope, time = result.scope, result.time
            events.append(ev.ErrorEvent(scope, time, error.kind, error.message, error.phase, result.turn_id))
        await self.write([*events, result])

    def _note(self, event: ev.Event) -> None:
        match event:
            case ev.Delta():
                pass
            case ev.RunStarted():
                self.started, self.scope = True, event.scope
            case ev.TurnStarted():
                self.begun = self._has_turn_start = True
            case ev.StepStarted():
                self.begun = True
            case ev.UsageEvent():
                self._spent.append(event.usage)
            case ev.AssistantMessage() if event.subagent_task_id is None and event.text:
                self._texts.append(event.text)
            case ev.ApprovalRequested() | ev.UserInputRequest():
                self.asks[event.request_id] = event
            case ev.ApprovalSettled() | ev.UserInputSettled():
                self.asks.pop(event.request_id, None)
            case ev.ErrorEvent():
                self._errors.add(event.kind)
            case ev.Result():
                self.ended = True
            case _:
                self._pair(event)

    def _pair(self, event: ev.Event) -> None:
        match event:
            case ev.ToolUse():
                self._unfinished["tool", event.tool_use_id] = event
            case ev.SubagentStarted():
                self._unfinished["task", event.task_id] = event
            case ev.ToolResult():
                self._unfinished.pop(("tool", event.tool_use_id), None)
            case ev.SubagentCompleted():
                self._unfinished.pop(("task", event.task_id), None)


def _cut_short(start: ev.ToolUse | ev.SubagentStarted, status: Status) -> ev.Event:
    if isinstance(start, ev.ToolUse):
        output = "The turn was cut short."
        return ev.ToolResult(start.scope, now(), start.tool_use_id, start.tool_name, output, is_error=True)
    return ev.SubagentCompleted(start.scope, now(), start.task_id, start.child_session_id, status)
