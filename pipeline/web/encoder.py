"""What the AI SDK and AG-UI encoders share: an operator that can end at an ask and go on from it.

Both protocols end the response when a person must decide, and carry the decision in the next request.
Nothing is kept between the two. An encoder's output depends on the events alone, so the next response,
on any process, reads the run from its start and keeps quiet until it has presented the same ask.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from reactivex import Observable, abc, operators

from opencode_rx.events.content import Failure, Scope
from opencode_rx.events.types import (
    Ask,
    AssistantMessage,
    Delta,
    Event,
    Result,
    Retry,
    Settled,
    ToolInputStarted,
    ToolUse,
)
from opencode_rx.web import public

Chunk = dict[str, Any]
Pause = Callable[[Ask], bool]

_CUT = Result(Scope(), None, "failed", error=Failure("stream_ended", "The stream ended before the turn did."))


class Encoder(ABC):
    """One run in one protocol. Asks are presented one at a time, since a client answers all or none."""

    def __init__(self) -> None:
        self.writing: dict[str, Scope] = {}  # calls whose input the model is still writing
        self.presented: Ask | None = None
        self._asks: dict[str, Ask] = {}

    @abstractmethod
    def start(self) -> Iterable[Chunk]:
        """Opens a response."""

    @abstractmethod
    def delta(self, event: Delta) -> Iterable[Chunk]: ...

    @abstractmethod
    def event(self, event: Event) -> Iterable[Chunk]:
        """Any event but a delta or the result."""

    @abstractmethod
    def present(self, ask: Ask) -> Iterable[Chunk]:
        """Shows the ask, and ends open text: the response may end here."""

    @abstractmethod
    def suspend(self, ask: Ask) -> Iterable[Chunk]:
        """Ends the response at the ask that was just presented."""

    @abstractmethod
    def finish(self, result: Result) -> Iterable[Chunk]: ...

    def due(self, event: Event) -> Ask | None:
        """Takes note of an event, and gives the ask to present after it, if any."""
        if isinstance(event, ToolInputStarted):
            self.writing[event.tool_use_id] = event.scope
        elif isinstance(event, ToolUse):
            self.writing.pop(event.tool_use_id, None)
        elif isinstance(event, AssistantMessage | Retry):
            self.writing = {call: scope for call, scope in self.writing.items() if scope != event.scope}
        elif isinstance(event, Ask):
            self._asks[event.request_id] = event
        elif isinstance(event, Settled) and self._asks.pop(event.request_id, None) is self.presented:
            self.presented = None
        # OpenCode 1.x asks just before it gives the call's input, which the person needs to see.
        if self.presented or self.writing or not self._asks:
            return None
        self.presented = next(iter(self._asks.values()))
        return self.presented


def encode(
    new: Callable[[], Encoder], pause: Pause | None, after: str | None
) -> Callable[[Observable[Event]], Observable[Chunk]]:
    def operator(source: Observable[Event]) -> Observable[Chunk]:
        def subscribe(
            observer: abc.ObserverBase[Chunk], scheduler: abc.SchedulerBase | None
        ) -> abc.DisposableBase:
            response = _Response(new(), observer, pause, after)
            return source.subscribe(response.on_next, observer.on_error, response.cut, scheduler=scheduler)

        return Observable(subscribe)

    return operator


class _Response:
    def __init__(
        self, encoder: Encoder, observer: abc.ObserverBase[Chunk], pause: Pause | None, after: str | None
    ) -> None:
        self._encoder, self._observer, self._pause, self._after = encoder, observer, pause, after
        if after is None:
            self._open()

    def on_next(self, event: Event) -> None:
        encoder = self._encoder
        if isinstance(event, Delta):
            self._send(encoder.delta(event))
        elif isinstance(event, Result):
            if self._after is not None:
                self._open()
            self._end(encoder.finish(event))
        else:
            self._send(encoder.event(event))
            if ask := encoder.due(event):
                self._present(ask)

    def cut(self) -> None:
        self.on_next(_CUT)

    def _present(self, ask: Ask) -> None:
        self._send(self._encoder.present(ask))
        if self._after == ask.request_id:
            self._open()
        elif self._after is None and self._pause:
            try:
                paused = self._pause(ask)
            except Exception as error:
                return self._observer.on_error(error)
            if paused:
                self._end(self._encoder.suspend(ask))
        return None

    def _open(self) -> None:
        self._after = None
        self._send(self._encoder.start())

    def _send(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:  # also while quiet: making them moves the encoder on
            if self._after is None:
                self._observer.on_next(chunk)

    def _end(self, chunks: Iterable[Chunk]) -> None:
        self._send(chunks)
        self._observer.on_completed()


def known(**fields: Any) -> Chunk:
    """The fields that have a value: both protocols refuse null where a field is optional."""
    return {name: value for name, value in fields.items() if value is not None}


def details(event: Event) -> Chunk:
    """An event that has no form of its own in a protocol."""
    return {name: value for name, value in public.event(event).items() if name not in ("type", "origin")}


def failure(result: Result) -> Failure:
    return public.failure(result.error or Failure("failed", "The turn failed."))


def frame(chunk: Chunk) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(chunk)


def to_sse() -> Callable[[Observable[Chunk]], Observable[bytes]]:
    """Each chunk of `to_ai_sdk` or `to_ag_ui` as a server-sent event."""
    return operators.map(frame)
