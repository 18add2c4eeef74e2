"""`--url`, `--binary` and `--directory`, with which `run` and `serve` choose their OpenCode."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from opencode_rx.cli import absolute

F = TypeVar("F", bound=Callable[..., Any])


def server_options(command: F) -> F:
    """Gives a command the parameters `url`, `binary` and `directory`."""
    url = click.option("--url", metavar="URL", help="A running OpenCode. Without it, one is launched.")
    binary = click.option("--binary", metavar="PATH", help="The OpenCode to launch, if not the one on PATH.")
    directory = click.option("--directory", metavar="DIR", type=absolute, help="The project to work in.")
    return url(binary(directory(command)))


def refuse_both(url: str | None, binary: str | None) -> None:
    """Raises a usage error if the options name a running server and also one to launch."""
    if url and binary:
        raise click.UsageError("--url uses a running server, and --binary launches one: give only one.")
