"""A private OpenCode server for the length of an `async with`."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from aiohttp import ClientConnectionError, ClientHandlerType, ClientRequest, ClientResponse
from yarl import URL

from opencode_rx.client import plugin
from opencode_rx.client.api.versions import config_for
from opencode_rx.client.checks import known
from opencode_rx.client.inputs import skills
from opencode_rx.client.launch.environment import Config, Env, for_version, holding, overlay
from opencode_rx.client.launch.process import USERNAME, Process, StrPath, find
from opencode_rx.client.launch_options import LaunchOptions, Settings
from opencode_rx.client.run.project import Project, open_project
from opencode_rx.client.server import Server
from opencode_rx.errors import LaunchError, OptionError
from opencode_rx.rx.retry import backoff

_log = logging.getLogger("opencode_rx")


def available(binary: StrPath | None = None) -> bool:
    """Tells whether `launch` would find `binary`, by default the `opencode` on PATH."""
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
    restart: bool = False,
    **options: Unpack[LaunchOptions],
) -> AsyncIterator[Server]:
    """Starts OpenCode in `directory` and connects to it. Leaving stops it, with all that it started.

    `config`, or what it returns for the major version, is laid over the user's own configuration.
    `env` changes the environment that the server inherits, and None removes a variable.
    With `restart`, a server that dies is started again at the same address.

    ```python
    async with oc.launch(".", permissions={"web": "deny"}) as server:
        result = await server.run("What does this project do?")
    ```
    """
    settings = Settings(**known(options, Settings))
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="opencode-rx-")))
        (folder / "skills").mkdir()

        def with_access(major: int) -> dict[str, Any]:
            access = config_for(major, settings, folder).initial()
            return overlay(for_version(config, major), access)

        hidden = holding(settings.api_key, env or {})
        process = Process(
            directory,
            binary=binary,
            config=with_access if settings.api_key or settings.base_url else config,
            env=env,
            # 1.x would pick 4096, which another launch can take while ours is down.
            port=_free_port() if restart else 0,
            plugin_folder=plugin.copy(
                folder / "plugin",
                launched=True,
                sampling=settings.sampling,
                hidden=hidden,
                skills=folder / "skills" if settings.skills else None,
            ),
        )
        await stack.enter_async_context(process)
        if settings.base_url:
            await _add_model(process, settings, folder)
        if settings.skills:
            await _add_skills(process, settings, folder / "skills")
        server = await stack.enter_async_context(attach(process, settings, env))
        if settings.sampling and not await server.has_plugin():
            raise LaunchError("temperature and top_p need our plugin, which this OpenCode did not load.")
        if restart:
            keeper = asyncio.create_task(_keep_alive(process))
            stack.push_async_callback(asyncio.wait, [keeper])
            stack.callback(keeper.cancel)
        yield server


@asynccontextmanager
async def attach(
    process: Process, settings: Settings | None = None, env: Env | None = None
) -> AsyncIterator[Server]:
    """Connects to a process that was started with `settings` and `env`."""
    async with _open(process, settings, env) as project:
        yield Server(project)


def _open(
    process: Process, settings: Settings | None = None, env: Env | None = None
) -> AbstractAsyncContextManager[Project]:
    async def unless_starting(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        # For half a second before it is ready, 1.x accepts requests that it will never answer.
        if process.starting:
            raise ClientConnectionError("It is starting.")
        return await send(request)

    # The URL names the user, since OPENCODE_SERVER_USERNAME in our environment is meant for another server.
    url = URL(process.url).with_user(USERNAME)
    return open_project(str(url), process.password, process.directory, settings, env, [unless_starting])


async def _add_model(process: Process, settings: Settings, folder: Path) -> None:
    """Starts the server again with the launch's model, if it does not know that."""
    async with _open(process) as project:
        amendments = await config_for(project.client.major, settings, folder).amendments(project.client)
    if amendments:
        process.amend(amendments)
        await process.start()


async def _add_skills(process: Process, settings: Settings, folder: Path) -> None:
    """Puts the skills in the plugin's `folder`, once the server has listed its own without them.

    Of two skills with one name, it would keep either, and say nothing.
    """
    async with _open(process) as project:
        if not await project.client.rules.has_plugin():
            raise LaunchError("skills need our plugin, which this OpenCode did not load.")
        theirs = {skill.name for skill in await project.client.catalog.skills()}
        for skill in settings.skills:
            if skill.name in theirs:
                raise OptionError(
                    f"The server already has a skill named {skill.name}. Give yours another name."
                )
        skills.install(settings.skills, folder)
        await project.release()  # so that the directory is loaded again, with them


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def _keep_alive(process: Process) -> None:
    """Starts the server again whenever it ends, until this is cancelled."""
    while True:
        _log.warning("OpenCode exited with status %s, and is started again.", await process.exited())
        for pause in backoff(0.5, 30):
            await asyncio.sleep(pause)
            try:
                await process.start()
                break
            except LaunchError as error:
                _log.warning("%s", error)
