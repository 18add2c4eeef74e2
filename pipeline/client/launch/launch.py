"""A private OpenCode server for the length of an `async with`."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from opencode_rx.client.api.v1.client import V1Client
from opencode_rx.client.api.v2.client import V2Client
from opencode_rx.client.inputs import skills
from opencode_rx.client.launch.environment import Config, Env, for_version, overlay
from opencode_rx.client.launch.process import Process, StrPath, find
from opencode_rx.client.launch_options import LaunchOptions, Settings
from opencode_rx.client.options import known
from opencode_rx.client.server import Server, reach
from opencode_rx.errors import LaunchError, OptionError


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
    **options: Unpack[LaunchOptions],
) -> AsyncIterator[Server]:
    """Starts OpenCode in `directory` and connects. Leaving stops it, with all that it started.

    `config`, or what it returns for the major version, is laid over the user's own configuration.
    `env` changes the environment that the server inherits; None removes a variable.
    """
    settings = Settings(**known(options, Settings))
    with TemporaryDirectory(prefix="opencode-rx-") as scratch:
        folder = Path(scratch)
        skills.install(settings.skills, folder / "skills")

        def with_access(major: int) -> dict[str, Any]:
            access = (V1Client if major == 1 else V2Client).parts.config.initial(settings, folder)
            return overlay(for_version(config, major), access)

        initial = with_access if settings.api_key or settings.base_url else config
        async with Process(directory, binary=binary, config=initial, env=env) as process:
            if settings.depend_on_user:
                await _amend(process, settings, folder)
            async with attach(process) as server:
                server.adopt(settings, env or {})
                yield server


async def _amend(process: Process, settings: Settings, folder: Path) -> None:
    """Reads the user's configuration from the server, and starts it again if there is something to add."""
    async with attach(process) as server:
        theirs = {skill.name for skill in await server.skills()} if settings.skills else set()
        if taken := [skill.name for skill in settings.skills if skill.name in theirs]:
            raise OptionError(f"The server already has a skill named {taken[0]}. Give yours another name.")
        amendments = await server.client.parts.config.amendments(server.client.http, settings, folder)
    if amendments:
        process.amend(amendments)
        await process.start()


def attach(process: Process) -> AbstractAsyncContextManager[Server]:
    return reach(process.url, process.password, process.directory)
