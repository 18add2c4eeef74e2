"""A connector for event streams, which joins the HTTP chunks of each read before aiohttp sees them.

A server sends a chunk for each frame, and aiohttp runs five Python calls for each chunk. Under load
that costs more than decoding the frame does.
"""

import asyncio
from typing import Any, cast

import aiohttp
from aiohttp.connector import Connection
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

READ_LIMIT = 2**22  # reads grow with the backlog, so that each of many consumers wakes for several frames
SLICE = 2**16  # bytes handled at a time: few enough to stay in the processor's cache


class Connector(aiohttp.TCPConnector):
    """Puts a `_Coalescing` between each socket and aiohttp."""

    def __init__(self) -> None:
        super().__init__(limit=0, force_close=True)  # one response a connection

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        transport = connection.transport
        if transport:
            transport.set_protocol(_Coalescing(transport, cast(asyncio.Protocol, connection.protocol)))
        return connection


class _Coalescing(asyncio.BufferedProtocol):
    """Parses a chunked response, and hands aiohttp the same body as one chunk for each slice of a read.

    Any other response passes through unchanged. The `on_` methods are the parser's callbacks.
    """

    def __init__(self, transport: asyncio.Transport, inner: asyncio.Protocol) -> None:
        self._transport = transport
        self._inner = inner
        self._buffer = memoryview(bytearray(2**14))
        self._head = b""
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._chunked = self._complete = False

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        data = self._buffer[:nbytes]
        if nbytes == len(self._buffer) < READ_LIMIT:
            self._buffer = memoryview(bytearray(2 * nbytes))
        try:
            for start in range(0, nbytes, SLICE):
                self._take(data[start : start + SLICE])
        except (HttpParserError, HttpParserUpgrade):
            self._transport.abort()  # aiohttp then reports a broken response

    def _take(self, data: bytes | memoryview) -> None:
        if self._parser and not self._chunked:
            data = self._pass_head(self._parser, bytes(data))
        if self._parser and data:
            self._parser.feed_data(data)
            body = b"".join(self._pieces)
            self._pieces.clear()
            data = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            if self._complete:
                data += b"0\r\n\r\n"
        if data:
            self._inner.data_received(bytes(data))

    def _pass_head(self, parser: HttpResponseParser, data: bytes) -> bytes:
        """Passes the status line and headers on as they are, and returns the bytes that follow them."""
        seen = len(self._head)
        self._head += data
        head, blank_line, _ = self._head.partition(b"\r\n\r\n")
        end = len(head) + len(blank_line)
        if not blank_line:
            self._inner.data_received(data)  # which refuses a head that is too long
            return b""
        parser.feed_data(self._head[:end])
        self._head = b""
        self._inner.data_received(data[: end - seen])
        self._parser = parser if self._chunked else None
        return data[end - seen :]

    def on_header(self, name: bytes, value: bytes) -> None:
        self._chunked |= (name.lower(), value.lower()) == (b"transfer-encoding", b"chunked")

    def on_message_complete(self) -> None:
        self._complete = True

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self._inner.connection_lost(error)
