"""`--store` and `--stream`, which the commands share."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from opencode_rx import sinks, stores

if TYPE_CHECKING:
    from opencode_rx.rx.sink import Sink

F = TypeVar("F", bound=Callable[..., Any])

STORE_URLS = "sqlite:///FILE, redis://HOST or rediss://HOST"

source_option = click.option(
    "--store",
    metavar="URL",
    required=True,
    envvar="OPENCODE_RX_STORE",
    show_envvar=True,
    help=f"{STORE_URLS}.",
)


def store_options(command: F) -> F:
    store = click.option(
        "--store",
        metavar="URL",
        envvar="OPENCODE_RX_STORE",
        show_envvar=True,
        help=f"Also write the events to {STORE_URLS}.",
    )
    stream = click.option("--stream", metavar="NAME", help="The store's stream. [default: the session's id]")
    return store(stream(command))


@asynccontextmanager
async def store_sinks(url: str | None, stream: str | None) -> AsyncIterator[list["Sink"]]:
    """The sinks that the options ask for, on an open store."""
    if url is None:
        if stream is not None:
            raise click.UsageError("--stream needs --store.")
        yield []
        return
    async with stores.open(url) as store:
        if stream is not None and (await store.head(stream)).state == "ended":
            raise click.ClickException(f"The stream {stream!r} has ended. Choose another --stream.")
        # Unmerged, so that `tail` gives back exactly what the command printed.
        log = sinks.Log(store, merge=False) if stream is None else sinks.Log(store, stream, merge=False)
        yield [log, sinks.State(store)]
