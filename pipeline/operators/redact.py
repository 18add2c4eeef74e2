"""`redact`: keeps secrets out of events, also one that the model writes across several deltas."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import msgspec
from attrs import define, evolve, fields, has
from reactivex import Observable

from opencode_rx.errors import OptionError
from opencode_rx.events import types as ev
from opencode_rx.events.content import Block, ToolResultBlock
from opencode_rx.operators.secrets import (
    CONTEXT,
    FORMATS,
    SHORTEST,
    Finder,
    finder,
    is_ordinary,
    secrets_among,
)
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Routes, Stage, on, operator

T = TypeVar("T")

# Programs match on these fields, and on those whose names end in "id", so they are never changed.
_CODES = ("scope", "kind", "status", "decision", "purpose", "tool_name", "model", "agent")

_LONG_OUTPUT = 4096  # characters; a shorter output is searched again faster than it is looked up

# After one of these, the part that a session was writing gets no more text, unless a gap delayed it.
_PART_ENDS = (
    ev.ToolInputStarted,
    ev.AssistantMessage,
    ev.StepStarted,
    ev.Retry,
    ev.ErrorEvent,
    ev.TurnEnded,
    ev.Result,
)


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


@define
class _OpenPart:
    """The part that a session is writing."""

    last: ev.Delta  # its latest delta, as it came
    offset: int  # the length of the redacted text that has been passed on
    before: str = ""  # the last characters of the text that has been dealt with
    held: str = ""  # the text after that, which may be the beginning of a secret
    shown: str = ""  # what has been passed on of `held` all the same, because the part seemed to be over


class Redactor:
    """Passes events on to `emit`, without their secrets.

    The end of a delta is held back while it could be the beginning of a secret, and offsets count the
    redacted text. Errors are searched with a finder of their own: a refusal often quotes a credential, and
    one word too many cut from an error does little harm.
    """

    def __init__(self, emit: Callable[[ev.Event], None], everywhere: Finder, in_errors: Finder) -> None:
        self._emit = emit
        self._everywhere = everywhere
        self._in_errors = in_errors
        self._parts: Recent[tuple[str, str], _OpenPart] = Recent(65_536)  # by origin and part
        self._holding: dict[tuple[str, str | None], _OpenPart] = {}  # by origin and session
        # A message repeats its tools' outputs. The long ones wait here by call, as given and as redacted.
        self._outputs: Recent[str, tuple[str, str]] = Recent(64)

    def add(self, event: ev.Event) -> None:
        """Takes the next event."""
        if isinstance(event, ev.Delta):
            self._add_delta(event)
            return
        if self._holding and isinstance(event, _PART_ENDS):
            self._release(event.origin, event.session_id)
        elif self._holding and isinstance(event, ev.SubagentCompleted):
            self._release(event.origin, event.child_session_id)

        if isinstance(event, ev.ErrorEvent | ev.WarningEvent | ev.Retry):
            event = _without_secrets(event, self._in_errors)
        elif isinstance(event, ev.Result) and event.error:
            event = evolve(event, error=_without_secrets(event.error, self._in_errors))
        self._emit(self._redacted(event))

    def flush(self) -> None:
        """Passes on all the text that is held back, since no more will come."""
        for origin, session_id in list(self._holding):
            self._release(origin, session_id)

    def _redacted(self, event: ev.Event) -> ev.Event:
        if self._outputs and isinstance(event, ev.AssistantMessage):
            blocks = tuple(map(self._redacted_block, event.blocks))
            return evolve(_without_secrets(evolve(event, blocks=()), self._everywhere), blocks=blocks)
        redacted = _without_secrets(event, self._everywhere)
        if isinstance(event, ev.ToolResult) and len(event.output) > _LONG_OUTPUT:
            self._outputs.put(event.tool_use_id, (event.output, cast(ev.ToolResult, redacted).output))
        return redacted

    def _redacted_block(self, block: Block) -> Block:
        if isinstance(block, ToolResultBlock) and block.tool_use_id in self._outputs:
            given, redacted = self._outputs.pop(block.tool_use_id)
            if block.output == given:
                return evolve(block, output=redacted)
        return _without_secrets(block, self._everywhere)

    def _add_delta(self, delta: Any) -> None:
        scope = delta.scope
        part = self._parts.get((scope.origin, delta.part_id))
        if part is None or delta.offset == 0:
            part = self._parts.put((scope.origin, delta.part_id), _OpenPart(delta, delta.offset))
        if self._holding:
            session = scope.origin, scope.session_id
            if self._holding.get(session) is part:
                del self._holding[session]
            else:
                self._release(*session)  # the session has moved on to another part

        text = part.before + part.held + delta.text
        redacted, rest = self._everywhere.redact_so_far(text, len(part.before))
        part.last, part.before, part.held = delta, text[:rest][-CONTEXT:], text[rest:]
        if part.held:
            self._holding[scope.origin, scope.session_id] = part
        self._pass_on(part, redacted)

    def _release(self, origin: str, session_id: str | None) -> None:
        part = self._holding.pop((origin, session_id), None)
        if part:
            redacted = self._everywhere.redact(part.before + part.held, len(part.before))
            self._pass_on(part, redacted)
            part.shown = redacted  # `held` stays, so that a secret is still found if its rest comes late

    def _pass_on(self, part: _OpenPart, text: str) -> None:
        if part.shown:
            repeated = len(os.path.commonprefix([part.shown, text]))  # noqa: RUF071 (texts, not paths)
            text = text[repeated:]
            part.shown = "" if text else part.shown[repeated:]
        delta: Any = part.last
        if text != delta.text or part.offset != delta.offset:
            delta = type(delta)(delta.scope, delta.time, text, delta.part_id, part.offset)
        if text:
            part.offset += len(text)
            self._emit(delta)


_encode = msgspec.json.Encoder(enc_hook=repr).encode


def _without_secrets(value: T, secrets: Finder) -> T:
    """Returns `value` itself if it holds no secret. One quick search of its JSON settles most cases."""
    try:
        if not secrets or not secrets.may_be_in(_encode(value)):
            return value
    except (TypeError, ValueError):
        pass  # it has no JSON form, so only a walk through it can tell
    return _walk(value, secrets)  # type: ignore[no-any-return]


def _walk(value: Any, secrets: Finder) -> Any:
    if isinstance(value, str):
        return secrets.redact(value)
    if isinstance(value, dict):
        return {_walk(key, secrets): _walk(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_walk(each, secrets) for each in value]
    if isinstance(value, tuple):
        return tuple(_walk(each, secrets) for each in value)
    if has(type(value)):
        names = [field.name for field in fields(type(value))]
        free_text = [name for name in names if name not in _CODES and not name.endswith("id")]
        return evolve(value, **{name: _walk(getattr(value, name), secrets) for name in free_text})
    return value
