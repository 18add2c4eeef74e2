"""`opencode serve` as a child process: on loopback, behind a random password, and with our plugin."""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from opencode_rx.client import plugin
from opencode_rx.client.launch import supervisor
from opencode_rx.client.launch.environment import Config, Env, configured, environment, for_version, overlay
from opencode_rx.errors import LaunchError
from opencode_rx.rx.retry import backoff, retry

StrPath = str | os.PathLike[str]

USERNAME = "opencode"  # the only one that 2.x takes
START_TIMEOUT = 120  # seconds
_RETRIES = 7
_READY = re.compile(r"listening on (http://127\.0\.0\.1:(\d+))\s")
_DATABASE_RACE = re.compile(r"Failed query|SQLITE_|SQLiteError|database is locked")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")

# Before it loads any plugin, 1.x waits for npm to install a package that ours does not need. Offline, npm's
# retries would take over a minute. npm ignores a name's case, so this spelling tells the variable from one
# of the user's own, and the plugin keeps it out of the model's shell.
_NO_NPM_RETRIES = {"npm_config_FETCH_RETRIES": "0"}


def find(binary: StrPath | None = None) -> str:
    """Returns the absolute path of `binary`, by default the `opencode` on PATH."""
    found = shutil.which(os.path.expanduser(binary or "opencode"))
    if found:
        return os.path.abspath(found)
    what = f"{os.fspath(binary)} is not an executable" if binary else "There is no `opencode` on PATH"
    raise LaunchError(
        f"{what}. Install OpenCode with `npm install -g opencode-ai` (1.x) "
        "or `npm install -g @opencode/cli` (2.x), or give the path of its binary."
    )


class Process:
    """One OpenCode server process. After it has ended, it can start again with the same URL and password."""

    def __init__(
        self,
        directory: StrPath = ".",
        *,
        binary: StrPath | None = None,
        config: Config | None = None,
        env: Env | None = None,
        port: int = 0,
        plugin_folder: Path | None = plugin.SOURCE,
    ) -> None:
        self.directory = Path(directory).expanduser().resolve()
        if not self.directory.is_dir():
            raise LaunchError(f"Cannot start OpenCode in {self.directory}: it is not a directory.")
        self.binary = find(binary)
        self.password = secrets.token_urlsafe(32)
        self.url = ""
        self.starting = False  # from the call of `start` until the server is ready
        self._major: int | None = None
        self._port = str(port)
        self._config = config
        self._additions: dict[str, Any] = {"plugin": [plugin_folder.as_uri()]} if plugin_folder else {}
        self._supervisor: subprocess.Popen[bytes] | None = None
        ours = {
            "OPENCODE_SERVER_PASSWORD": self.password,
            "OPENCODE_PASSWORD": None,
            "OPENCODE_SERVER_USERNAME": None,
            "PWD": str(self.directory),
        }
        self._env = {**_NO_NPM_RETRIES, **environment({**(env or {}), **ours})}

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def major(self) -> int:
        """Returns the binary's major version. The first call runs the binary to ask."""
        if self._major is None:
            said = await self._run(["--version"], self._env, re.compile(r"(\d+)\.\d+\.\d+"))
            await self.stop()
            self._major = int(said[1])
        return self._major

    def amend(self, more: dict[str, Any]) -> None:
        """Lays `more` over the configuration, from the next start on. That start picks a new port."""
        self._port = "0"  # 1.x tries 4096 first, so another launch may take ours in between
        self._additions = overlay(self._additions, more)

    async def start(self) -> None:
        """Starts the server, and returns once it listens."""
        await self.stop()
        self.starting = True
        config = self._config or {}
        if callable(config):
            config = for_version(config, await self.major())
        env = configured(self._env, overlay(config, self._additions))
        arguments = ["serve", "--hostname", "127.0.0.1", "--port", self._port]
        ready = await retry(
            lambda: self._run(arguments, env, _READY),
            # Servers that start together on a fresh home race to create its database.
            when=lambda error: bool(_DATABASE_RACE.search(str(error))),
            pauses=islice(backoff(0.5, 1), _RETRIES),
        )
        self.url, self._port = ready.groups()
        self.starting = False

    async def stop(self) -> None:
        """Ends the server and all that it started: by SIGTERM, and soon after by SIGKILL."""
        await self._end(supervisor.STOP)

    async def kill(self) -> None:
        """Ends the server and all that it started by SIGKILL, as in a crash."""
        await self._end(supervisor.KILL)

    async def exited(self) -> int:
        """Waits until the server has ended, for whatever reason, and returns its exit status."""
        assert self._supervisor, "The server was never started."
        while self._supervisor.poll() is None:
            await asyncio.sleep(0.2)
        return self._supervisor.returncode

    async def _end(self, order: bytes) -> None:
        process = self._supervisor
        if process and process.stdin:
            with suppress(BrokenPipeError, ValueError), process.stdin:  # it may be gone, or have its order
                process.stdin.write(order)
            while process.poll() is None:
                await asyncio.sleep(0.01)

    async def _run(self, arguments: list[str], env: dict[str, str], until: re.Pattern[str]) -> re.Match[str]:
        """Runs the binary under a supervisor, and returns once its output matches `until`."""
        # A file, unlike a pipe, needs no reader, so the server never blocks on its output.
        with tempfile.TemporaryFile() as output:
            process = self._supervisor = subprocess.Popen(
                [sys.executable, "-P", supervisor.__file__],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment({}),
                start_new_session=True,  # Ctrl-C reaches us alone, so that we can abort a turn first
            )
            try:
                job = {"args": [self.binary, *arguments], "cwd": str(self.directory), "env": env}
                assert process.stdin
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(job, default=os.fspath).encode() + b"\n")
                    process.stdin.flush()
                return await self._await_line(process, output, until)
            except BaseException:
                await self.stop()
                raise

    async def _await_line(
        self, process: subprocess.Popen[bytes], output: IO[bytes], pattern: re.Pattern[str]
    ) -> re.Match[str]:
        clock = asyncio.get_running_loop().time
        deadline = clock() + START_TIMEOUT
        while True:
            status = process.poll()
            said = os.pread(output.fileno(), 1 << 20, 0).decode(errors="replace")
            found = pattern.search(said)
            if found:
                return found
            if status is not None or clock() > deadline:
                how = f"was not ready in {START_TIMEOUT} s" if status is None else f"exited with {status}"
                said = " ".join(_COLOURS.sub("", said).split())[:1000] or "no output"
                raise LaunchError(f"{self.binary} {how} at start-up: {said}")
            await asyncio.sleep(0.01)
