"""A private OpenCode server for the length of an `async with`."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from opencode_rx.errors import LaunchError
from opencode_rx.opencode.environment import Config, Env
from opencode_rx.opencode.process import Process, StrPath, find
from opencode_rx.opencode.server import Server, connect


def available(binary: StrPath | None = None) -> bool:
    """Whether `launch` would find `binary`, by default the `opencode` on PATH."""
    try:
        return bool(find(binary))
    except LaunchError:
        return False


@asynccontextmanager
async def launch(
    directory: StrPath = ".",
    *,
    binary: StrPath | None = None,
    config: Config | None = None,
    env: Env | None = None,
) -> AsyncIterator[Server]:
    """Starts OpenCode in `directory` and connects. Leaving stops it, with all that it started.

    `config`, or what it returns for the major version, is laid over the user's own configuration.
    `env` changes the environment that the server inherits; None removes a variable.
    """
    async with (
        Process(directory, binary=binary, config=config, env=env) as process,
        attach(process) as server,
    ):
        yield server


def attach(process: Process) -> AbstractAsyncContextManager[Server]:
    return connect(process.url, password=process.password, directory=str(process.directory))
