"""What a command writes to standard output."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any

import click

from opencode_rx import sinks
from opencode_rx.sinks.base import Sink

json_option = click.option("--json", "as_json", is_flag=True, help="One event a line, and nothing else.")


def output(as_json: bool) -> Sink:
    """Returns the sink that prints events: as JSON Lines, or as a transcript."""
    return sinks.JsonLines() if as_json else sinks.Console()


def until_interrupted(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main`, and after Ctrl-C exits at once with status 130.

    `asyncio.run` would first wait for its threads, and one of them may be stuck writing to a full pipe.
    """
    with asyncio.Runner() as runner:
        try:
            runner.run(main)
        except KeyboardInterrupt:  # `main` has flushed and closed, or this is the second one
            os._exit(130)
