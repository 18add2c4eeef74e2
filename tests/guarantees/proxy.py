"""A TCP proxy in front of a real server, which mistreats its event streams and nothing else."""

import asyncio
import socket
from contextlib import suppress

from yarl import URL


class Proxy:
    def __init__(self, url):
        self._upstream = URL(url)
        self._streams = set()
        self._tasks = set()
        self.flowing = asyncio.Event()  # while clear, no stream is read
        self.flowing.set()
        self.streams_opened = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self):
        for writer in self._streams:
            writer.transport.abort()

    async def keep_cutting(self, random):
        """About twice a second. What is sent in the moments before a cut is lost too."""
        while True:
            await asyncio.sleep(random.uniform(0.1, 0.6))
            self.flowing.clear()
            await asyncio.sleep(random.uniform(0, 0.3))
            self.cut()
            self.flowing.set()

    async def _relay(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError), socket.socket() as link:
            head = await reader.readuntil(b"\r\n\r\n")
            if is_stream := b"/event" in head.partition(b"\r\n")[0]:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)  # so that a stall is soon felt
                self._streams.add(writer)
                self.streams_opened += 1
            link.setblocking(False)
            loop = asyncio.get_running_loop()
            await loop.sock_connect(link, (self._upstream.host, self._upstream.port))
            await loop.sock_sendall(link, head)
            requests = asyncio.create_task(self._forward(reader, link))
            try:
                while (not is_stream or await self.flowing.wait()) and (
                    chunk := await loop.sock_recv(link, 65536)
                ):
                    if writer.is_closing():
                        break
                    writer.write(chunk)
            finally:
                requests.cancel()
        self._streams.discard(writer)
        writer.close()

    async def _forward(self, reader, link):
        with suppress(OSError):
            while chunk := await reader.read(65536):
                await asyncio.get_running_loop().sock_sendall(link, chunk)
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
