"""A run's log, as its owner writes it. After a takeover the turn comes again, and is not logged again."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

from attrs import evolve

from opencode_rx.engine.state.records import now
from opencode_rx.events import types as ev
from opencode_rx.events.content import Scope, Status
from opencode_rx.events.usage import Usage
from opencode_rx.storage.base import Store

# The field that every reader of an event agrees on. Times, and how deltas are cut, may differ.
_IDENTITY = (
    "request_id",
    "call_id",
    "task_id",
    "tool_use_id",
    "message_id",
    "items",
    "title",
    "next_at",
    "message",
)


def _identity(event: ev.Event) -> Hashable:
    field = next((name for name in _IDENTITY if hasattr(event, name)), "type")
    return event.type, event.session_id, getattr(event, field)


def _spans_runs(event: ev.Event) -> bool:
    """An ask does not: one that is still open was closed with the last run, and is asked anew in this."""
    if isinstance(event, ev.Ask | ev.Settled):
        return False
    return event.session_id != event.root_session_id or isinstance(event, ev.SubagentCompleted)


class Journal:
    def __init__(self, store: Store, stream: str, fence: int) -> None:
        self._store, self._stream, self._fence = store, stream, fence
        self._known: Counter[Hashable] = Counter()
        self._offsets: dict[tuple[str, str], int] = {}
        self._unfinished: dict[tuple[str, str], ev.ToolUse | ev.SubagentStarted] = {}
        self._spent: list[Usage] = []
        self._texts: list[str] = []
        self.last = 0
        self.ended = False
        self.started = False  # whether `run_started` is logged
        self.begun = False  # whether the turn of the current prompt was seen
        self.scope = Scope()
        self._errors: set[str] = set()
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
        """Shuts out every earlier owner, if there can be one, and reads what they wrote.

        A background subagent's events span runs: `before` are those that may have some of them.
        """
        self = cls(store, stream, fence)
        for earlier in before:
            async for _, event in store.read(earlier):
                self._pair(event)
                if _spans_runs(event):
                    self._expect(event)
        if not inherited or await store.append(self._stream, [], fence=fence):
            async for seq, event in store.read(self._stream):
                self._note(event)
                self._expect(event)
                self.last = seq
                if seq == since:
                    self.turn_over()
        return self

    @property
    def usage(self) -> Usage:
        return Usage.total(self._spent)

    @property
    def reply(self) -> str:
        return "\n\n".join(self._texts)

    @property
    def output(self) -> str:
        return self._texts[-1] if self._texts else ""

    @property
    def calls(self) -> list[ev.ToolUse]:
        """Those that have no result yet."""
        return [start for start in self._unfinished.values() if isinstance(start, ev.ToolUse)]

    def turn_over(self) -> None:
        """What comes from here on answers another prompt, so none of it is a repeat."""
        self._known.clear()
        self._offsets.clear()
        self.begun = False

    def fresh(self, events: Iterable[ev.Event]) -> list[ev.Event]:
        """`events`, less what an earlier owner logged."""
        return [new for event in events if (new := self._unseen(event))]

    def _unseen(self, event: ev.Event) -> ev.Event | None:
        if isinstance(event, ev.Delta):
            logged = self._offsets.get((event.type, event.part_id), 0) - event.offset
            if logged >= len(event.text):
                return None
            return (
                event
                if logged <= 0
                else evolve(event, text=event.text[logged:], offset=event.offset + logged)
            )
        if self._known and self._known[identity := _identity(event)]:
            self._known[identity] -= 1  # a count, since a list of todos or a tool's id can come twice
            return None
        return event

    def _expect(self, event: ev.Event) -> None:
        if isinstance(event, ev.Delta):
            self._offsets[event.type, event.part_id] = event.offset + len(event.text)
        else:
            self._known[_identity(event)] += 1

    async def write(self, events: Sequence[ev.Event]) -> None:
        if events:
            end = isinstance(events[-1], ev.Result)
            last = await self._store.append(self._stream, events, fence=self._fence, end=end)
            self.last = max(self.last, last)
            for event in events:
                self._note(event)

    async def tie_up(self, status: Status) -> bool:
        """Ends the tool calls and subagents of a turn that could not be read to its end, if there are any."""
        ends: list[ev.Event] = [
            ev.ToolResult(
                start.scope, now(), start.tool_use_id, start.tool_name, "The turn was cut short.", True
            )
            if isinstance(start, ev.ToolUse)
            else ev.SubagentCompleted(start.scope, now(), start.task_id, start.child_session_id, status)
            for start in reversed(self._unfinished.values())
        ]
        await self.write(ends)
        return bool(ends)

    async def end(self, result: ev.Result) -> None:
        events: list[ev.Event] = [result]
        if result.status == "failed" and (error := result.error) and error.kind not in self._errors:
            events.insert(0, ev.ErrorEvent(result.scope, result.time, error.kind, error.message, error.phase))
        await self.write(events)

    def _note(self, event: ev.Event) -> None:
        match event:
            case ev.Delta():
                pass
            case ev.RunStarted():
                self.started, self.scope = True, event.scope
            case ev.TurnStarted() | ev.StepStarted():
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
