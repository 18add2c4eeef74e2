"""What the AI SDK and AG-UI encoders share: an operator that can end at an ask and go on from it.

Both protocols end the response when a person must decide, and carry the decision in the next request.
We keep nothing between the two requests. An encoder's output depends on the events alone, so any process
can make the next response: it encodes the run again from its start, and discards the output up to that ask.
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

Chunk = dict[str, Any]  # one JSON message of a protocol
Pause = Callable[[Ask], bool]  # says whether the response is to end at an ask

_CUT = Result(Scope(), None, "failed", error=Failure("stream_ended", "The stream ended before the turn did."))


class Encoder(ABC):
    """Turns the events of one run into the chunks of one protocol.

    Asks are presented one at a time, because a client must answer all the asks of a response at once.
    """

    def __init__(self) -> None:
        self.writing: dict[str, Scope] = {}  # calls whose input the model is still writing
        self.presented: Ask | None = None  # the open ask that the client has been shown
        self._asks: dict[str, Ask] = {}  # all open asks, by request id

    @abstractmethod
    def start(self) -> Iterable[Chunk]:
        """Opens a response."""

    @abstractmethod
    def delta(self, event: Delta) -> Iterable[Chunk]:
        """Encodes a piece of text or reasoning."""

    @abstractmethod
    def event(self, event: Event) -> Iterable[Chunk]:
        """Encodes any event but a delta or the result."""

    @abstractmethod
    def present(self, ask: Ask) -> Iterable[Chunk]:
        """Shows an ask. It also closes any open text, because the response may end here."""

    @abstractmethod
    def suspend(self, ask: Ask) -> Iterable[Chunk]:
        """Ends the response at the ask that was just presented."""

    @abstractmethod
    def finish(self, result: Result) -> Iterable[Chunk]:
        """Ends the response at the end of the turn."""

    def due(self, event: Event) -> Ask | None:
        """Takes note of an event, and returns the ask to present after it, if any."""
        if isinstance(event, ToolInputStarted):
            self.writing[event.tool_use_id] = event.scope
        elif isinstance(event, ToolUse):
            self.writing.pop(event.tool_use_id, None)
        elif isinstance(event, AssistantMessage | Retry):  # what the model has not finished, it never will
            self.writing = {call: scope for call, scope in self.writing.items() if scope != event.scope}
        elif isinstance(event, Ask):
            self._asks[event.request_id] = event
        elif isinstance(event, Settled):
            settled = self._asks.pop(event.request_id, None)
            if settled is self.presented:
                self.presented = None
        # OpenCode 1.x asks just before it gives the call's input, which the person needs to see.
        if self.presented or self.writing or not self._asks:
            return None
        self.presented = next(iter(self._asks.values()))
        return self.presented


def encode(
    new: Callable[[], Encoder], pause: Pause | None, after: str | None
) -> Callable[[Observable[Event]], Observable[Chunk]]:
    """Returns an operator that runs a `new` encoder for each subscription.

    Its output begins after the ask whose request id is `after`, and ends at one for which `pause` is true.
    """

    def operator(source: Observable[Event]) -> Observable[Chunk]:
        def subscribe(
            observer: abc.ObserverBase[Chunk], scheduler: abc.SchedulerBase | None
        ) -> abc.DisposableBase:
            encoding = _Encoding(new(), observer, pause, after)
            return source.subscribe(encoding.on_next, observer.on_error, encoding.cut, scheduler=scheduler)

        return Observable(subscribe)

    return operator


class _Encoding:
    """One subscription. While `_after` is set, it has yet to reach the ask where its output begins."""

    def __init__(
        self, encoder: Encoder, observer: abc.ObserverBase[Chunk], pause: Pause | None, after: str | None
    ) -> None:
        self._encoder = encoder
        self._observer = observer
        self._pause = pause
        self._after = after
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
            ask = encoder.due(event)
            if ask:
                self._present(ask)

    def cut(self) -> None:
        """Fails the response if the source ends without a result. After a result, nobody listens."""
        self.on_next(_CUT)

    def _present(self, ask: Ask) -> None:
        self._send(self._encoder.present(ask))
        if self._after == ask.request_id:
            self._open()
        elif self._after is None and self._pause:
            try:
                paused = self._pause(ask)
            except Exception as error:
                self._observer.on_error(error)
                return
            if paused:
                self._end(self._encoder.suspend(ask))

    def _open(self) -> None:
        self._after = None
        self._send(self._encoder.start())

    def _send(self, chunks: Iterable[Chunk]) -> None:
        # Chunks that are discarded must still be made, because making them updates the encoder's state.
        for chunk in chunks:
            if self._after is None:
                self._observer.on_next(chunk)

    def _end(self, chunks: Iterable[Chunk]) -> None:
        self._send(chunks)
        self._observer.on_completed()


def known(**fields: Any) -> Chunk:
    """Returns the fields that are not None. Both protocols refuse null where a field is optional."""
    return {name: value for name, value in fields.items() if value is not None}


def details(event: Event) -> Chunk:
    """Returns the public fields of an event, for a chunk that carries it as plain data."""
    return {name: value for name, value in public.event(event).items() if name not in ("type", "origin")}


def failure(result: Result) -> Failure:
    """Returns why a turn failed, as a client may see it."""
    return public.failure(result.error or Failure("failed", "The turn failed."))


def _frame(chunk: Chunk) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(chunk)


def to_sse() -> Callable[[Observable[Chunk]], Observable[bytes]]:
    """Turns each chunk of `to_ai_sdk` or `to_ag_ui` into the bytes of a server-sent event.

    Example:
        run.events.pipe(to_ai_sdk(), to_sse())
    """
    return operators.map(_frame)
