"""The `watch` command: the collector."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import click

from opencode_rx import stores
from opencode_rx.cli import absolute
from opencode_rx.cli.cores import on_each_core
from opencode_rx.cli.output import json_option, output, until_interrupted
from opencode_rx.cli.periods import SINCE
from opencode_rx.cli.storing import open_store, redacting, store_options
from opencode_rx.collector.collect import Collector, collect
from opencode_rx.collector.shares import begin, finish, import_share
from opencode_rx.terminal import one_line

T = TypeVar("T")

_YOUNG_OBJECTS = 50_000  # between garbage collections. By default, one session's frames set off dozens.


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
    gc.set_threshold(_YOUNG_OBJECTS)
    only_imports = once and quiet and not (urls or session or directory or stream)
    if only_imports and store and since is not None:
        _import_history(store, since, origin)
        return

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
                on_news=_print_news,
            )

    until_interrupted(follow())


def _import_history(url: str, since: int, origin: str | None) -> None:
    """Imports on every core. No event is printed and each session has its stream, so the order is free."""
    collector = partial(
        Collector, since=since, once=True, origin=origin, redact=redacting(), on_news=_print_news
    )

    def run(step: Callable[[Collector], Awaitable[T]]) -> T:
        """Opens the store for this step alone, because an open one cannot be taken through a fork."""

        async def with_store() -> T:
            async with stores.open(url) as store:
                return await step(collector(store=store))

        return asyncio.run(with_store())

    start = run(begin)
    reached = on_each_core(lambda share: run(partial(import_share, share=share, start=start)))
    run(partial(finish, reached=reached))


def _print_news(news: str) -> None:
    click.echo(one_line(news), err=True)
