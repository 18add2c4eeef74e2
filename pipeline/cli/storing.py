"""`--store`, `--stream` and `--no-redact`, which the commands share."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from opencode_rx import sinks, stores

if TYPE_CHECKING:  # the commands that only read need none of these at run time, and start faster without
    from opencode_rx.events.types import Event
    from opencode_rx.sinks.base import Sink
    from opencode_rx.storage.base import Store

F = TypeVar("F", bound=Callable[..., Any])

STORE_URLS = "sqlite:///FILE, redis://HOST or rediss://HOST"
_UNREDACTED = "opencode_rx.unredacted"

store_option = partial(click.option, "--store", metavar="URL", envvar="OPENCODE_RX_STORE", show_envvar=True)
source_option = store_option(required=True, help=f"{STORE_URLS}.")
store_or_history_option = store_option(help=f"{STORE_URLS}. [default: this machine's OpenCode history]")


def store_options(command: F) -> F:
    """Gives a command the parameters `store` and `stream`, and the flag that `redacting` reads."""
    store = store_option(help=f"Also write the events to {STORE_URLS}.")
    stream = click.option("--stream", metavar="NAME", help="The store's stream. [default: the session's id]")
    unredacted = click.option(
        "--no-redact",
        is_flag=True,
        expose_value=False,
        callback=lambda context, _, given: context.meta.update({_UNREDACTED: given}),
        help="Store what looks like a secret as it is.",
    )
    return store(stream(unredacted(command)))


def redacting() -> bool:
    """Tells whether the running command is to keep secrets out of the store."""
    return not click.get_current_context().meta[_UNREDACTED]


@asynccontextmanager
async def open_store(url: str | None, stream: str | None) -> AsyncIterator["Store | None"]:
    """Opens the store that the options name, if they name one, and checks that `stream` can be written."""
    if url is None:
        if stream is not None:
            raise click.UsageError("--stream needs --store.")
        yield None
        return
    async with stores.open(url) as store:
        if stream is not None and (await store.head(stream)).state == "ended":
            raise click.ClickException(f"The stream {stream!r} has ended. Choose another --stream.")
        yield store


@asynccontextmanager
async def store_sinks(url: str | None, stream: str | None) -> AsyncIterator[list["Sink"]]:
    """Gives the sinks that the options ask for, on an open store."""
    async with open_store(url, stream) as store:
        if store is None:
            yield []
            return
        # Unmerged, so that `tail` gives back the deltas as the command printed them.
        log = sinks.Log(store, merge=False) if stream is None else sinks.Log(store, stream, merge=False)
        yield [_Redacted(log) if redacting() else log]


class _Redacted:
    """Puts `op.redact()` in front of one sink, so that the command's own output stays as it is."""

    def __init__(self, sink: "Sink") -> None:
        from reactivex import Subject

        from opencode_rx.operators.redact import redact

        self.__name__ = type(sink).__name__  # for the message of a `SinkError`
        self._sink = sink
        self._input: Subject[Event] = Subject()
        self._output: list[Event] = []
        self._input.pipe(redact()).subscribe(self._output.append)

    async def write(self, events: Sequence["Event"]) -> None:
        for event in events:
            self._input.on_next(event)
        await self._pass_on()

    async def close(self) -> None:
        self._input.on_completed()
        try:
            await self._pass_on()
        finally:
            await self._sink.close()

    async def _pass_on(self) -> None:
        events = self._output.copy()
        self._output.clear()
        if events:
            await self._sink.write(events)
