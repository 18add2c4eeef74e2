"""Thins out a command's live output, of which a run's log would otherwise keep thousands of copies."""

import asyncio
from collections.abc import Callable

from attrs import define, evolve

from opencode_rx.events.types import Event, Result, ToolOutput, ToolResult

TAIL = 2000  # characters: a client shows only the last lines, and the call's result has them all
SHORTEST_PAUSE = 1.0  # seconds


@define
class _Command:
    began: float
    timer: asyncio.TimerHandle | None = None  # set while no output may pass
    held: ToolOutput | None = None


class LiveOutput:
    """Passes events on to `emit`. After each output of a command, it holds back the next for a pause.

    The pause is a tenth of the command's age, so that ten minutes of output take about fifty events.
    """

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._commands: dict[str, _Command] = {}

    def put(self, event: Event) -> None:
        """Takes the run's next event."""
        if isinstance(event, ToolOutput):
            command = self._commands.setdefault(event.tool_use_id, _Command(self._loop.time()))
            command.held = event
            if command.timer is None:
                self._release(command)
            return
        if isinstance(event, ToolResult):
            self._forget(event.tool_use_id)
        elif isinstance(event, Result):
            self.close()
        self._emit(event)

    def close(self) -> None:
        """Drops what is held back."""
        for tool_use_id in list(self._commands):
            self._forget(tool_use_id)

    def _release(self, command: _Command) -> None:
        command.timer = None
        if command.held:
            self._emit(evolve(command.held, output=command.held.output[-TAIL:]))
            pause = max(SHORTEST_PAUSE, (self._loop.time() - command.began) / 10)
            command.held, command.timer = None, self._loop.call_later(pause, self._release, command)

    def _forget(self, tool_use_id: str) -> None:
        command = self._commands.pop(tool_use_id, None)
        if command and command.timer:
            command.timer.cancel()
