"""A private OpenCode server for the length of an `async with`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from opencode_rx.client.api.versions import config_for
from opencode_rx.client.inputs import skills
from opencode_rx.client.launch.environment import Config, Env, for_version, overlay
from opencode_rx.client.launch.process import Process, StrPath, find
from opencode_rx.client.launch_options import LaunchOptions, Settings
from opencode_rx.client.options import known
from opencode_rx.client.run.project import open_project
from opencode_rx.client.server import Server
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
            access = config_for(major, settings, folder).initial()
            return overlay(for_version(config, major), access)

        initial = with_access if settings.api_key or settings.base_url else config
        async with Process(directory, binary=binary, config=initial, env=env) as process:
            if settings.depend_on_user:
                await _amend(process, settings, folder)
            async with attach(process, settings, env) as server:
                yield server


async def _amend(process: Process, settings: Settings, folder: Path) -> None:
    """Reads the user's configuration from the server, and starts it again if there is something to add."""
    async with open_project(process.url, process.password, process.directory) as project:
        client = project.client
        theirs = {skill.name for skill in await client.catalog.skills()} if settings.skills else set()
        if taken := [skill.name for skill in settings.skills if skill.name in theirs]:
            raise OptionError(f"The server already has a skill named {taken[0]}. Give yours another name.")
        amendments = await config_for(client.major, settings, folder).amendments(client)
    if amendments:
        process.amend(amendments)
        await process.start()


@asynccontextmanager
async def attach(
    process: Process, settings: Settings | None = None, env: Env | None = None
) -> AsyncIterator[Server]:
    """Connects to a process that was started with `settings` and `env`."""
    async with open_project(process.url, process.password, process.directory, settings, env) as project:
        yield Server(project)
