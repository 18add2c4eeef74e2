"""Real Redis servers on loopback, for tests and benchmarks."""

import asyncio
import shutil
import socket
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress

from redis import RedisError
from redis.asyncio import Redis


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (outcome := await condition()):
            await asyncio.sleep(0.01)
    return outcome


class RedisServer:
    def __init__(self, folder, *options, port=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.options, self.port = folder, options, port or free_ports(1)[0]
        self.url = f"redis://127.0.0.1:{self.port}"

    async def start(self):
        program = shutil.which("redis-server")
        assert program, "redis-server is missing: `make test` installs it."
        arguments = (
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            "--logfile",
            "log",
            *self.options,
        )
        self.process = await asyncio.create_subprocess_exec(program, *map(str, arguments), cwd=self.folder)
        self.client = Redis.from_url(self.url)
        await until(self._answers)
        return self

    async def _answers(self):
        assert self.process.returncode is None, (self.folder / "log").read_text()
        with suppress(RedisError):
            return await self.client.ping()

    async def kill(self, *_):
        await self.client.aclose()
        if self.process.returncode is None:
            self.process.kill()
            await self.process.wait()

    __aenter__, __aexit__ = start, kill


@asynccontextmanager
async def cluster(folder):
    """Three primaries, with a third of the slots each."""
    ports = free_ports(6)
    async with AsyncExitStack() as stack:
        nodes = []
        for n, (port, bus) in enumerate(zip(ports[:3], ports[3:], strict=True)):
            options = "--cluster-enabled", "yes", "--cluster-port", bus
            node = await stack.enter_async_context(RedisServer(folder / str(n), *options, port=port))
            slots = n * 16384 // 3, (n + 1) * 16384 // 3 - 1
            await node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            await node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", ports[0], ports[3])
            nodes.append(node)

        async def formed():
            reports = [await node.client.execute_command("CLUSTER INFO") for node in nodes]
            return all(report["cluster_state"] == "ok" for report in reports)

        await until(formed)
        yield nodes
