from contextlib import AsyncExitStack

import click
import reactivex as rx

from opencode_rx import Frame, OptionError, connect, operators as op
from opencode_rx.cli import absolute
from opencode_rx.cli.output import json_option, output, until_interrupted
from opencode_rx.cli.storing import store_options, store_sinks
from opencode_rx.client.server import Server
from opencode_rx.rx.drain import drain
from opencode_rx.terminal import one_line


@click.command()
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--session", metavar="ID", help="Only this session and its subagents.")
@click.option("--directory", metavar="DIR", type=absolute, help="The project to follow.")
@json_option
@store_options
def watch(
    urls: tuple[str, ...],
    session: str | None,
    directory: str | None,
    as_json: bool,
    store: str | None,
    stream: str | None,
) -> None:
    """Follow the servers at URL... until Ctrl-C. The password comes from OPENCODE_SERVER_PASSWORD."""

    async def follow() -> None:
        async with store_sinks(store, stream) as more, AsyncExitStack() as stack:
            connected = [await stack.enter_async_context(connect(url, directory=directory)) for url in urls]
            servers = list({server.url: server for server in connected}.values())
            frames = await _frames(servers, session)
            for server in servers:
                click.echo(one_line(f"Watching OpenCode {server.version} at {server.url}"), err=True)
            await drain(rx.merge(*frames).pipe(op.standard()), output(as_json), *more)

    until_interrupted(follow())


async def _frames(servers: list[Server], session: str | None) -> list[rx.Observable[Frame]]:
    if session is None:
        return [server.frames for server in servers]
    if frames := [
        server.session(session).frames for server in servers if await server.session(session).exists()
    ]:
        return frames
    raise OptionError(f"There is no session {session} at {' or '.join(server.url for server in servers)}.")
