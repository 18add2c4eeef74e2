import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from tests.programs import COMMAND, started, until


@pytest.fixture
def password(shared, monkeypatch):
    """Lets the commands of this test into the shared server."""
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", shared[0].password)


class Terminal:
    """A command on a pseudo-terminal, and the person in front of it."""

    def __init__(self):
        self.near, self.far = os.openpty()
        self.output = b""
        self._read = 0

    def take(self):
        self.output += os.read(self.near, 1 << 16)

    async def expect(self, text):
        try:
            await until(lambda: text.encode() in self.output[self._read :])
        except TimeoutError:
            pytest.fail(f"{text!r} is not in {self.output[self._read :][-2000:]!r}")
        self._read = self.output.index(text.encode(), self._read) + len(text.encode())

    def type(self, line):
        os.write(self.near, f"{line}\n".encode())

    @asynccontextmanager
    async def running(self, *arguments, **how):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.far)
        async with started(COMMAND, *arguments, **{**streams, **how}) as process:
            yield process


@pytest.fixture
async def terminal():
    terminal, loop = Terminal(), asyncio.get_running_loop()
    loop.add_reader(terminal.near, terminal.take)
    yield terminal
    loop.remove_reader(terminal.near)
    os.close(terminal.near)
    os.close(terminal.far)
