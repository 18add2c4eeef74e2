"""Runs programs without blocking the event loop, on which the scripted model answers them."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CHECKOUT = Path(__file__).parent.parent
COMMAND = Path(sys.executable).with_name("opencode-rx")


class Ended(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


@asynccontextmanager
async def started(*command, **how):
    how = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "limit": 1 << 24, **how}
    process = await asyncio.create_subprocess_exec(*map(os.fspath, command), **how)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def ended(process, input=None):
    out, err = await process.communicate(input)
    return Ended(process.returncode, (out or b"").decode(), (err or b"").decode())


async def execute(*command, input=None, **how):
    async with started(*command, stdin=DEVNULL if input is None else PIPE, **how) as process:
        return await ended(process, input)


def on_cores(count):
    """The command, on a machine that seems to have so many cores."""
    cores = f"import os; os.sched_getaffinity = lambda _: range({count})"
    return sys.executable, "-c", f"{cores}; from opencode_rx.cli import main; main()"


def running_in(directory):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.cwd() == str(directory) else []
    return found


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)
