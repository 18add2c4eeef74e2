"""Writes one source's events to the log, and moves its bookmark along behind them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from attrs import Factory, evolve, frozen

from opencode_rx.client.live.cursors import Position
from opencode_rx.collector.bookmarks import Bookmark
from opencode_rx.events import types as ev
from opencode_rx.sinks.log import Log

_NOTED = {ev.WarningEvent, ev.TurnStarted, ev.Result, ev.SubagentStarted, ev.SubagentCompleted}


@frozen
class Checkpoint:
    """The source's position, which travels among the events so that it is saved after those before it."""

    position: Position | None
    passed: asyncio.Event = Factory(asyncio.Event)


class Recorder:
    """A sink of events and checkpoints. With no `log` it only keeps track of the position.

    It keeps a failure in `error`, so that the collector can start again where `drain` would go on without it.
    Events from before `pruned` are not stored: the log may have had them, and can no longer tell.
    `warn` is told of each warning about the stream as a whole.
    """

    def __init__(
        self, log: Log | None, bookmark: Bookmark, pruned: int | None, warn: Callable[[str], None] | None
    ) -> None:
        self.error: Exception | None = None
        self.stores = log is not None
        self._log = log
        self._bookmark = bookmark
        self._pruned = pruned
        self._warn = warn
        self._starts: dict[tuple[str, str], int] = {}  # of open turns and subagents, by root and session

    @property
    def at_work(self) -> set[str]:
        """The sessions whose turn has begun and not ended, by the events so far."""
        return {session for _, session in self._starts}

    async def write(self, items: Sequence[Any]) -> None:
        """Appends the events, and then saves the last checkpoint."""
        checkpoints = [item for item in items if type(item) is Checkpoint]
        try:
            if not self.error:
                await self._record(without_checkpoints(items) if checkpoints else items)
                if checkpoints and checkpoints[-1].position:
                    await self._bookmark.save(self._with_open_work(checkpoints[-1].position))
        except Exception as error:
            self.error = error
        for checkpoint in checkpoints:
            checkpoint.passed.set()

    async def close(self) -> None:
        """Closes the log."""
        if self._log:
            await self._log.close()

    async def _record(self, events: Sequence[ev.Event]) -> None:
        due = events
        if self._pruned is not None:
            due = [event for event in events if event.time is None or event.time >= self._pruned]
        if self._log and due:
            await self._log.write(due)
        for event in [event for event in events if type(event) in _NOTED]:
            root = event.root_session_id or ""
            match event:
                case ev.WarningEvent():
                    if self._warn and event.session_id is None:
                        self._warn(f"{event.origin}: {event.message}")
                case ev.TurnStarted():
                    self._starts[root, root] = event.time or 0
                case ev.SubagentStarted():
                    self._starts[root, event.child_session_id] = event.time or 0
                case ev.SubagentCompleted():
                    self._starts.pop((root, event.child_session_id), None)
                case _:
                    self._starts.pop((root, root), None)

    def _with_open_work(self, position: Position) -> Position:
        """Adds the turns that the source is done with, but whose end the pipeline has yet to give."""
        open = dict(position.open)
        for (root, _), start in self._starts.items():
            open[root] = min(start, open.get(root, start))
        return evolve(position, open=open)


def without_checkpoints(items: Sequence[Any]) -> list[ev.Event]:
    """Returns the events among `items`."""
    return [item for item in items if type(item) is not Checkpoint]
