"""A real OpenCode process on the scripted model, apart from the user's own settings and keys."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp.test_utils import unused_port

from opencode_rx.client.launch.environment import Config, Env, for_version, overlay
from opencode_rx.client.launch.process import Process as Process, StrPath
from opencode_rx.testing.model import ScriptedModel

_KEPT = ("PATH", "LANG", "LC_ALL", "SHELL", "TZ")
_DISABLED = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "FREE_MODELS")


def offline(home: StrPath) -> Env:
    """Returns an `env` with which `launch` keeps its state in `home`, gets no key and fetches nothing."""
    return {
        **{name: None for name in os.environ if name not in _KEPT},
        **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _DISABLED},
        "HOME": os.fspath(home),
        "TMPDIR": os.fspath(home),
        "npm_config_offline": "true",  # 1.x installs its plugin package into each configuration folder
    }


@asynccontextmanager
async def scripted_process(
    binary: StrPath | None = None, directory: StrPath | None = None, config: Config | None = None
) -> AsyncIterator[tuple[Process, ScriptedModel]]:
    """Starts OpenCode on a scratch home, in `directory` or a scratch one. `config` adds to the model's."""
    with TemporaryDirectory(prefix="opencode-rx-") as scratch:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        project.mkdir()

        def configure(major: int) -> dict[str, Any]:
            return overlay(model.config(major), for_version(config, major))

        model = ScriptedModel()
        port = unused_port()  # 1.x would pick 4096, which another launch can take during a restart
        process = Process(directory or project, binary=binary, config=configure, env=offline(home), port=port)
        async with model, process:
            yield process, model
