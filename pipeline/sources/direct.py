"""Reads the body of an event stream straight from its socket, once aiohttp has made the request.

A server sends an HTTP chunk for each frame. aiohttp runs five Python calls for each chunk, and sets a new
timer for each read, which together cost more than decoding the frame does. So we take over the body of the
usual response, which is chunked and not compressed. Any other response stays with aiohttp.
"""

import asyncio
import mmap
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

READ_LIMIT = 2**22  # the most bytes that are taken from the socket ahead of their reader


class Connector(aiohttp.TCPConnector):
    """Puts a `DirectBody` between each socket and aiohttp."""

    def __init__(self) -> None:
        super().__init__(limit=0, force_close=True)  # one response a connection
        self.bodies: dict[Connection | None, DirectBody] = {}

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        transport, handler = connection.transport, connection.protocol
        if transport and handler is not None:
            self.bodies[connection] = DirectBody(transport, handler)
            transport.set_protocol(self.bodies[connection])
            connection.add_callback(lambda: self._forget(connection))
        return connection

    def _forget(self, connection: Connection) -> None:
        del self.bodies[connection]


def body_of(
    pool: aiohttp.ClientSession, response: aiohttp.ClientResponse
) -> "DirectBody | aiohttp.StreamReader":
    """Returns what to read a response's body from."""
    body = pool.connector.bodies.get(response.connection) if isinstance(pool.connector, Connector) else None
    return body if body and body.is_ours else response.content


class DirectBody(asyncio.BufferedProtocol):
    """Passes a response's head on to aiohttp, and keeps its body if that `is_ours` to read.

    The `on_` methods are the parser's callbacks.
    """

    def __init__(self, transport: asyncio.Transport, handler: ResponseHandler) -> None:
        self.is_ours = False
        self._loop = asyncio.get_running_loop()
        self._transport = transport
        self._handler = handler
        # A mapping takes memory only as far as it is written to, so a reader that keeps up needs one page.
        self._buffer = memoryview(mmap.mmap(-1, READ_LIMIT, access=mmap.ACCESS_COPY))
        self._start = self._end = 0  # of the bytes in the buffer that have not been read
        self._headers: dict[bytes, bytes] = {}
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        self._has_begun = self._is_complete = False
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._waiting_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def read(self, size: int) -> bytes:
        """Returns up to `size` bytes, as soon as there are any, or none at the body's end.

        If the connection breaks, all that came before is returned first.
        """
        while not self._is_complete:
            if self._start < self._end:
                data = self._parse(size)
                if data:
                    return data
            elif self._error:
                raise self._error
            else:
                self._waiter, self._waiting_since = self._loop.create_future(), self._loop.time()
                await self._waiter
        return b""

    def _parse(self, size: int) -> bytes:
        """Takes bytes from the buffer, and returns them without the framing of their chunks."""
        stop = min(self._start + size, self._end)
        try:
            self._parser.feed_data(self._buffer[self._start : stop])
        except HttpParserError as error:
            self._fail(aiohttp.ClientPayloadError(f"The response is garbled: {error}"))
            stop = self._end
        self._start = stop
        if stop == self._end:
            self._start = self._end = 0
            if stop == READ_LIMIT:
                self._transport.resume_reading()
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._transport.abort()
        self._wake()

    def _watch(self, silence: float) -> None:
        """Fails a read that has waited for `silence` seconds. Otherwise looks again when one could have."""
        is_waiting = self._waiter and not self._waiter.done()
        left = silence - (self._loop.time() - self._waiting_since if is_waiting else 0)
        if left > 0:
            self._timer = self._loop.call_later(left, self._watch, silence)
        else:
            self._fail(aiohttp.SocketTimeoutError("Timeout on reading data from socket"))

    # What the socket calls

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._end :]

    def buffer_updated(self, nbytes: int) -> None:
        if self.is_ours:
            self._end += nbytes
            self._wake()
        elif self._has_begun:
            self._handler.data_received(bytes(self._buffer[:nbytes]))
        else:
            self._begin(bytes(self._buffer[:nbytes]))
        if self._end == READ_LIMIT:
            self._transport.pause_reading()

    def _begin(self, data: bytes) -> None:
        """Decides by the first read whose the body is. A head that comes in pieces is left to aiohttp."""
        head, blank_line, _ = data.partition(b"\r\n\r\n")
        head += blank_line
        self._has_begun, self.is_ours = True, bool(blank_line) and self._is_usual(head)
        if not self.is_ours:
            self._handler.data_received(data)
            return
        self._start, self._end = len(head), len(data)
        silence, self._handler.read_timeout = self._handler.read_timeout, None
        self._handler.data_received(head)
        if silence:
            self._watch(silence)

    def _is_usual(self, head: bytes) -> bool:
        try:
            self._parser.feed_data(head)
        except (HttpParserError, HttpParserUpgrade):
            return False
        is_chunked = self._headers.get(b"transfer-encoding") == b"chunked"
        return (
            self._parser.get_status_code() == 200 and is_chunked and b"content-encoding" not in self._headers
        )

    def connection_lost(self, error: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._error = self._error or aiohttp.ClientPayloadError(error or "The response was cut short")
        self._wake()
        self._handler.connection_lost(error)

    # What the parser calls

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.lower()

    def on_message_complete(self) -> None:
        self._is_complete = True
