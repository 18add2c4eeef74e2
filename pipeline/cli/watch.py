"""The `watch` command: the collector."""

import click

from opencode_rx.cli import absolute
from opencode_rx.cli.output import json_option, output, until_interrupted
from opencode_rx.cli.periods import SINCE
from opencode_rx.cli.storing import open_store, redacting, store_options
from opencode_rx.collector.collect import collect
from opencode_rx.terminal import one_line


@click.command()
@click.argument("urls", metavar="[URL]...", nargs=-1)
@click.option("--session", metavar="ID", help="Only this session and its subagents.")
@click.option("--directory", metavar="DIR", type=absolute, help="On 1.x, only this project.")
@click.option("--since", type=SINCE, help="Also bring in the past: an age such as 30d, a date, or `all`.")
@click.option("--once", is_flag=True, help="Exit when caught up.")
@click.option("--origin", metavar="NAME", help="Whose activity this is. [default: the URL, or the host name]")
@click.option("--quiet", is_flag=True, help="Print no events.")
@json_option
@store_options
def watch(
    urls: tuple[str, ...],
    session: str | None,
    directory: str | None,
    since: int | None,
    once: bool,
    origin: str | None,
    quiet: bool,
    as_json: bool,
    store: str | None,
    stream: str | None,
) -> None:
    """Follow the servers at URL..., or with none this machine's OpenCode, until Ctrl-C.

    With --store it resumes where it last stopped, and stores each fact once. The password comes from the
    URL or from OPENCODE_SERVER_PASSWORD.
    """

    async def follow() -> None:
        async with open_store(store, stream) as opened:
            await collect(
                opened,
                *urls,
                directory=directory,
                session=session,
                since=since,
                once=once,
                origin=origin,
                stream=stream,
                redact=redacting(),
                also=None if quiet else output(as_json),
                on_news=lambda news: click.echo(one_line(news), err=True),
            )

    until_interrupted(follow())
