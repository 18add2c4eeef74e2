"""A real OpenCode on the scripted model, connected and ready to run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import frozen

from opencode_rx.client.launch.environment import Config
from opencode_rx.client.launch.launch import attach
from opencode_rx.client.launch.process import Process, StrPath
from opencode_rx.client.server import Server
from opencode_rx.testing.isolated import scripted_process
from opencode_rx.testing.model import ScriptedModel


@frozen
class ScriptedServer:
    server: Server
    model: ScriptedModel
    directory: Path
    process: Process  # its `url` and `password`; `kill()` and `start()`

    @property
    def major(self) -> int:
        return int(self.server.version.partition(".")[0])


@asynccontextmanager
async def scripted_server(
    binary: StrPath | None = None, directory: StrPath | None = None, config: Config | None = None
) -> AsyncIterator[ScriptedServer]:
    """Launches OpenCode on a scratch home, in `directory` or a scratch one. `config` adds to the model's."""
    async with scripted_process(binary, directory, config) as (process, model), attach(process) as server:
        yield ScriptedServer(server, model, process.directory, process)
