"""What the commands that serve the page share: their options, the token, and the web server."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlencode

import click
from aiohttp import web
from yarl import URL

from opencode_rx.engine import Actor, Engine
from opencode_rx.sources.database.reports import History
from opencode_rx.storage.base import Store
from opencode_rx.web import application, bearer

F = TypeVar("F", bound=Callable[..., Any])

OWNER = Actor("owner")


def listening_options(command: F) -> F:
    """Adds `--host`, `--port` and `--token` to a command."""
    host = click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        callback=_not_empty,
        help="The address to listen on.",
    )
    port = click.option(
        "--port", default=8787, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one."
    )
    token = click.option(
        "--token", envvar="OPENCODE_RX_TOKEN", show_envvar=True, help="Without it, one is made and printed."
    )
    return host(port(token(command)))


def _not_empty(_: click.Context, __: click.Parameter, host: str) -> str:
    if not host:
        raise click.UsageError("--host is empty. To listen on every address, give 0.0.0.0.")
    return host


async def listen(
    source: Engine | Store | History, host: str, port: int, token: str | None, **place: str
) -> None:
    """Prints the link to `place` on the page, and serves until cancelled. A given token is not printed."""
    if token is None:
        token = place["token"] = secrets.token_urlsafe(24)
    # Without an engine the overview is the whole page: a store's thousands of streams would bury it.
    may_watch = (lambda actor, stream: True) if isinstance(source, Engine) else None
    service = application(source, bearer(token, OWNER), may_watch=may_watch, may_view=lambda actor: True)
    app = web.Application()
    app.add_subapp("/agent", service)
    app.router.add_get("/", _to_page)
    runner = web.AppRunner(app, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
        page = URL.build(scheme="http", host=host, port=runner.addresses[0][1], path="/agent/")
        click.echo(f"Open {page}#{urlencode(place)}".removesuffix("#"))
        await asyncio.Future()
    finally:
        await runner.cleanup()


async def _to_page(_: web.Request) -> web.Response:
    raise web.HTTPFound("agent/")
