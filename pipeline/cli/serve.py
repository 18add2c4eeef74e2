"""`opencode-rx serve`: the engine and its page, for one person on one project."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import click

from opencode_rx import Result, ServerError, connect, launch, stores
from opencode_rx.cli.listening import listen, listening_options
from opencode_rx.cli.opening import refuse_both, server_options
from opencode_rx.cli.storing import STORE_URLS, store_option
from opencode_rx.engine import Actor, Engine, Host, Place, Turn
from opencode_rx.rx.shutdown import before_sigterm
from opencode_rx.terminal import one_line


class ReportingHost(Host):
    """The host for a server that is already running."""

    async def on_settled(self, turn: Turn, result: Result) -> None:
        """Prints why a run failed, since the page is not told all of it."""
        if result.status == "failed" and result.error:
            click.echo(one_line(f"{turn.run_id} failed: {result.error.message}"), err=True)


class _LaunchedHost(ReportingHost):
    """The host for a server that `serve` has launched."""

    async def place(self, actor: Actor) -> Place:
        """Waits for the server, since `launch` may just be starting it again after a crash."""
        place = await super().place(actor)
        with suppress(ServerError):  # the run then says what is wrong
            await place.server.wait_until_up()
        return place


@click.command()
@server_options
@click.option("--model", metavar="PROVIDER/MODEL", help="The model, if not OpenCode's default.")
@click.option("--effort", metavar="NAME", help="The model's variant, such as low or high.")
@store_option(help=f"{STORE_URLS}. [default: a SQLite file for this project]")
@listening_options
def serve(
    url: str | None,
    binary: str | None,
    directory: str | None,
    model: str | None,
    effort: str | None,
    store: str | None,
    host: str,
    port: int,
    token: str | None,
) -> None:
    """Serve the engine over HTTP, with a page to use it from, until Ctrl-C."""
    refuse_both(url, binary)

    async def run() -> None:
        own = launch(directory or ".", binary=binary, restart=True)
        with before_sigterm():
            async with AsyncExitStack() as stack:
                server = await stack.enter_async_context(connect(url, directory=directory) if url else own)
                store_url = store or _own_store(server.directory or server.url)
                kept = await stack.enter_async_context(stores.open(store_url))
                host_class = ReportingHost if url else _LaunchedHost
                engine = Engine(kept, host_class(server, model=model, effort=effort))
                await stack.enter_async_context(engine)
                await listen(engine, host, port, token)

    asyncio.run(run())


def _own_store(project: str) -> str:
    """Returns the URL of the project's own store, since engines on one store take over each other's runs."""
    folder = Path(click.get_app_dir("opencode-rx"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    url = f"sqlite:///{quote(str(folder))}/{sha256(os.fsencode(project)).hexdigest()[:16]}.db"
    click.echo(one_line(f"Threads are kept in {url}"), err=True)
    return url
