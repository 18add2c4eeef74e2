"""`redact`: keeps secrets out of events, and the pieces of one that was cut in two."""

import os
from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any, TypeVar, cast

from attrs import evolve, fields, has
from reactivex import Observable

from opencode_rx.errors import OptionError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Block, TextBlock, ThinkingBlock, ToolResultBlock
from opencode_rx.operators.redact_deltas import DeltaRedactor, SessionKey
from opencode_rx.operators.secrets import (
    FORMATS,
    SHORTEST,
    Finder,
    finder,
    is_ordinary,
    secrets_among,
)
from opencode_rx.protocol.tracker.call import OUTPUT_SHOWN
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Routes, Stage, on, operator

T = TypeVar("T")

# Programs match on these fields, and on those whose names end in "id", so they are never changed.
_CODES = ("scope", "kind", "status", "decision", "purpose", "tool_name", "model", "agent")

_LONG_OUTPUT = 4096  # characters; a shorter output is searched again faster than it is looked up

_FINISHED = ("stop", "tool-calls")  # a model call that ends in any other way may have stopped in mid-word

_LONGEST_UNCUT = OUTPUT_SHOWN - 8  # bytes, less what a cut inside a character takes from each end

# The events that tell something of the text that a session was writing.
_TURNING_POINTS = {
    ev.ToolInputStarted,
    ev.StepStarted,
    ev.Retry,
    ev.UsageEvent,
    ev.WarningEvent,
    ev.AssistantMessage,
    ev.Compaction,
    ev.SubagentCompleted,
    ev.ErrorEvent,
    ev.TurnEnded,
    ev.Result,
}
_ERRORS = {ev.ErrorEvent, ev.WarningEvent, ev.Retry}


def redact(secrets: str | Iterable[str | None] = ()) -> Callable[[Observable[T]], Observable[T]]:
    """Replaces secrets with `[redacted]` in every event.

    It looks for the given `secrets`, for those in this process's environment, and for credentials of
    well-known formats, such as API keys and private keys. A part's deltas still join to its final text.

    Example:
        frames.pipe(op.standard(), op.redact([database_password]))
    """
    given = list(filter(None, [secrets] if isinstance(secrets, str) else secrets))
    if not all(isinstance(secret, str) and len(secret.strip()) >= SHORTEST for secret in given):
        raise OptionError(f"A secret to redact is a text of at least {SHORTEST} characters.")
    inherited = secrets_among(os.environ)
    everywhere = finder([*given, *(each for each in inherited if not is_ordinary(each))], FORMATS)
    in_errors = finder([*given, *inherited], FORMATS)
    return operator(lambda out: Redact(out, everywhere, in_errors))


class Redact(Stage):
    """A `Redactor` as a stage of a pipeline."""

    def __init__(self, out: Routes, everywhere: Finder, in_errors: Finder) -> None:
        super().__init__(out)
        self._redactor = Redactor(self.emit, everywhere, in_errors)

    @on(ev.BaseEvent)
    def _event(self, event: ev.Event) -> None:
        self._redactor.add(event)

    def close(self) -> None:
        self._redactor.flush()


class Redactor:
    """Passes events on to `emit`, without their secrets.

    Errors are searched with a finder of their own: a refusal often quotes a credential, and one word too
    many cut from an error does little harm.
    """

    def __init__(self, emit: Callable[[ev.Event], None], everywhere: Finder, in_errors: Finder) -> None:
        self._emit = emit
        self._everywhere = everywhere
        self._in_errors = in_errors
        self._deltas = DeltaRedactor(emit, everywhere)
        # A message repeats its tools' outputs. The long ones wait here by call, as given and as redacted.
        self._outputs: Recent[str, tuple[str, str]] = Recent(64)
        self._cut: Recent[SessionKey, None] = Recent(32_768)  # whose step was cut short, until its message
        # By root: the texts that stop in mid-secret, which later events of the turn repeat.
        self._stubbed: Recent[str | None, list[str]] = Recent(1024)

    def add(self, event: ev.Event) -> None:
        """Takes the next event."""
        if isinstance(event, ev.Delta):
            self._deltas.add(event)
            return
        if type(event) in _TURNING_POINTS:
            self._follow(event)
        event = self._redacted(event)
        if self._stubbed:
            event = self._without_stubs(event)
        self._emit(event)

    def flush(self) -> None:
        """Passes on the text that is held back, since no more will come."""
        self._deltas.flush()

    def _follow(self, event: ev.Event) -> None:
        """Works out whether the texts that a session was writing are over, and whether they are whole."""
        session = event.scope.origin, event.scope.session_id
        if isinstance(event, ev.UsageEvent):
            if event.purpose != "title" and event.finish not in _FINISHED:
                self._cut.put(session, None)
        elif isinstance(event, (ev.ToolInputStarted, ev.StepStarted)):
            self._deltas.move_on(session)
        elif isinstance(event, ev.Retry):
            self._cut.put(session, None)
            self._deltas.move_on(session)
        elif isinstance(event, ev.WarningEvent):
            if event.session_id is None:  # it is about the stream, which may have lost frames
                self._deltas.expect_more(event.origin)
        elif isinstance(event, (ev.AssistantMessage, ev.Compaction)):
            self._deltas.end(session, is_cut=session in self._cut)
            if session in self._cut:
                del self._cut[session]
                self._note_stubs(event)
        else:
            if isinstance(event, ev.SubagentCompleted):
                session = event.origin, event.child_session_id
            self._cut.pop(session, None)
            self._deltas.end_turn(session)

    def _note_stubs(self, event: ev.AssistantMessage | ev.Compaction) -> None:
        if isinstance(event, ev.Compaction):
            texts = [event.summary]
        else:
            texts = [block.text for block in event.blocks if isinstance(block, TextBlock | ThinkingBlock)]
        for text in map(self._everywhere.redact, texts):
            if self._everywhere.redact_cut(text) != text:
                root = event.root_session_id
                self._stubbed.put(root, [*self._stubbed.get(root, ()), text])

    def _without_stubs(self, event: ev.Event) -> ev.Event:
        for text in self._stubbed.get(event.root_session_id, ()):
            event = _walk(event, methodcaller("replace", text, self._everywhere.redact_cut(text)))
        if isinstance(event, ev.Result):
            self._stubbed.pop(event.root_session_id, None)
        return event

    def _redacted(self, event: ev.Event) -> ev.Event:
        if type(event) in _ERRORS:
            event = _without_secrets(event, self._in_errors)
        elif type(event) is ev.Result and event.error:
            event = evolve(event, error=_without_secrets(event.error, self._in_errors))
        elif type(event) is ev.ToolOutput and self._everywhere:
            event = evolve(event, output=self._redacted_excerpt(event.output))
        elif type(event) is ev.AssistantMessage and self._outputs:
            blocks = tuple(map(self._redacted_block, event.blocks))
            return evolve(_without_secrets(evolve(event, blocks=()), self._everywhere), blocks=blocks)
        redacted = _without_secrets(event, self._everywhere)
        if type(event) is ev.ToolResult and len(event.output) > _LONG_OUTPUT:
            self._outputs.put(event.tool_use_id, (event.output, cast(ev.ToolResult, redacted).output))
        return redacted

    def _redacted_excerpt(self, output: str) -> str:
        """Redacts what a command has printed so far. A secret may straddle either end of that."""
        redacted = self._everywhere.redact_cut(output)
        has_its_start = len(output.encode(errors="replace")) < _LONGEST_UNCUT
        return redacted if has_its_start else self._everywhere.without_tail(redacted)

    def _redacted_block(self, block: Block) -> Block:
        if isinstance(block, ToolResultBlock) and block.tool_use_id in self._outputs:
            given, redacted = self._outputs.pop(block.tool_use_id)
            if block.output == given:
                return block if redacted is given else evolve(block, output=redacted)
        return _without_secrets(block, self._everywhere)


def _without_secrets(value: T, secrets: Finder) -> T:
    """Returns `value` itself if it holds no secret, which a quick search settles in most cases."""
    if secrets and secrets.may_be_in(value):
        return _walk(value, secrets.redact)  # type: ignore[no-any-return]
    return value


def _walk(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy of `value` with `change` applied to all its free text."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_walk(key, change): _walk(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_walk(each, change) for each in value]
    if isinstance(value, tuple):
        return tuple(_walk(each, change) for each in value)
    if has(type(value)):
        names = [field.name for field in fields(type(value))]
        free_text = [name for name in names if name not in _CODES and not name.endswith("id")]
        return evolve(value, **{name: _walk(getattr(value, name), change) for name in free_text})
    return value
