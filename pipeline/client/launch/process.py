"""`opencode serve` as a child process, on loopback and behind a random password."""

import asyncio
import json
import os
import random
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from opencode_rx.client.launch import supervisor
from opencode_rx.client.launch.environment import Config, Env, configured, environment, for_version, overlay
from opencode_rx.errors import LaunchError

StrPath = str | os.PathLike[str]

START_TIMEOUT = 120  # seconds
_ATTEMPTS = 8
_READY = re.compile(r"listening on (http://127\.0\.0\.1:(\d+))\s")
_DATABASE_RACE = re.compile(r"Failed query|SQLITE_|SQLiteError|database is locked")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def find(binary: StrPath | None = None) -> str:
    """The absolute path of `binary`, by default the `opencode` on PATH."""
    if found := shutil.which(os.path.expanduser(binary or "opencode")):
        return os.path.abspath(found)
    what = f"{os.fspath(binary)} is not an executable" if binary else "There is no `opencode` on PATH"
    raise LaunchError(
        f"{what}. Install OpenCode with `npm install -g opencode-ai` (1.x) "
        "or `npm install -g @opencode/cli` (2.x), or give the path of its binary."
    )


class Process:
    """One server. It can be started again after it ended, with the same address and password."""

    def __init__(
        self,
        directory: StrPath = ".",
        *,
        binary: StrPath | None = None,
        config: Config | None = None,
        env: Env | None = None,
        port: int = 0,
    ) -> None:
        self.directory = Path(directory).expanduser().resolve()
        if not self.directory.is_dir():
            raise LaunchError(f"Cannot start OpenCode in {self.directory}: it is not a directory.")
        self.binary = find(binary)
        self.password = secrets.token_urlsafe(32)
        self.url = ""
        self._port = str(port)
        self._config = config
        self.release: tuple[int, ...] = ()  # known once `major` was asked
        self._guard: subprocess.Popen[bytes] | None = None
        credentials = {"OPENCODE_SERVER_PASSWORD": self.password, "OPENCODE_PASSWORD": None}
        own = {**credentials, "OPENCODE_SERVER_USERNAME": None, "PWD": str(self.directory)}
        self._env = environment({**(env or {}), **own})

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def major(self) -> int:
        """The binary's major version."""
        if not self.release:
            said = await self._run(["--version"], self._env, re.compile(r"(\d+)\.(\d+)\.(\d+)"))
            await self.stop()
            self.release = tuple(map(int, said.groups()))
        return self.release[0]

    def amend(self, more: dict[str, Any]) -> None:
        """Lays `more` over the configuration, from the next start on. That start picks a new port."""
        self._port = "0"  # 1.x tries 4096 first, so another launch may take ours in between
        base = self._config
        self._config = (
            (lambda major: overlay(base(major), more)) if callable(base) else overlay(base or {}, more)
        )

    async def start(self) -> None:
        """Returns when the server listens."""
        await self.stop()
        config = self._config or {}
        env = configured(self._env, for_version(config, await self.major()) if callable(config) else config)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                ready = await self._run(
                    ["serve", "--hostname", "127.0.0.1", "--port", self._port], env, _READY
                )
            except LaunchError as error:
                # Servers that start together on a fresh home race to create its database.
                if attempt == _ATTEMPTS or not _DATABASE_RACE.search(str(error)):
                    raise
                await asyncio.sleep(random.random())
            else:
                self.url, self._port = ready.groups()
                return

    async def stop(self) -> None:
        """Ends the server and all that it started: by SIGTERM, and soon after by SIGKILL."""
        await self._end(supervisor.STOP)

    async def kill(self) -> None:
        """Ends them by SIGKILL, as in a crash."""
        await self._end(supervisor.KILL)

    async def _end(self, order: bytes) -> None:
        if (process := self._guard) and process.stdin:
            with suppress(BrokenPipeError, ValueError), process.stdin:  # it is gone, or has its order
                process.stdin.write(order)
            while process.poll() is None:
                await asyncio.sleep(0.01)

    async def _run(self, arguments: list[str], env: dict[str, str], until: re.Pattern[str]) -> re.Match[str]:
        # A file, unlike a pipe, needs no reader, so the server never blocks on its output.
        with tempfile.TemporaryFile() as output:
            process = self._guard = subprocess.Popen(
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
            if found := pattern.search(said):
                return found
            if status is not None or clock() > deadline:
                how = f"was not ready in {START_TIMEOUT} s" if status is None else f"exited with {status}"
                said = " ".join(_COLOURS.sub("", said).split())[:1000] or "no output"
                raise LaunchError(f"{self.binary} {how} at start-up: {said}")
            await asyncio.sleep(0.01)
