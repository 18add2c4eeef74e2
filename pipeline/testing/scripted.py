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
    """A real OpenCode, the scripted model that it calls, and the directory that it works in."""

    server: Server
    model: ScriptedModel
    directory: Path
    process: Process  # has `url` and `password`, and `kill()` and `start()` to test a restart

    @property
    def major(self) -> int:
        """The major version of this OpenCode: 1 or 2."""
        return int(self.server.version.partition(".")[0])


@asynccontextmanager
async def scripted_server(
    binary: StrPath | None = None, directory: StrPath | None = None, config: Config | None = None
) -> AsyncIterator[ScriptedServer]:
    """Launches OpenCode on a scratch home, in `directory` or a scratch one. `config` adds to the model's.

    ```python
    async with scripted_server() as opencode:
        result = await opencode.server.run(opencode.model.script("Hello."))
    ```
    """
    async with scripted_process(binary, directory, config) as (process, model), attach(process) as server:
        yield ScriptedServer(server, model, process.directory, process)
