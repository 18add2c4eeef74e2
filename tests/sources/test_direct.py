import asyncio
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
import trustme

from opencode_rx.sources.direct import READ_LIMIT, Connector, DirectBody, body_of

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@asynccontextmanager
async def exchange(first, *, tls=False, silence=None):
    """Yields the body of a response that begins with `first`, and the server's end of the socket."""
    accepted = asyncio.Future()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(first)
        accepted.set_result(writer)

    theirs, ours = None, True
    if tls:
        authority, theirs = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(theirs)
        ours = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0, ssl=theirs) as server,
        aiohttp.ClientSession(connector=Connector()) as pool,
    ):
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with pool.get(url, ssl=ours, timeout=aiohttp.ClientTimeout(sock_read=silence)) as response:
            writer = await accepted
            yield body_of(pool, response), writer
            writer.close()
        assert not pool.connector.bodies


@pytest.mark.parametrize(
    ("head", "is_direct"),
    [
        (HEAD, True),
        (HEAD.replace(b"200 OK", b"500 Oops"), False),
        (HEAD.replace(b"\r\n", b"\r\nContent-Encoding: gzip\r\n", 1), False),
        (b"HTTP/1.1 200 OK\r\n\r\n", False),
    ],
    ids=["usual", "error", "compressed", "not chunked"],
)
async def test_only_the_usual_body_is_read_directly(head, is_direct):
    async with exchange(head) as (body, _):
        assert isinstance(body, DirectBody) == is_direct


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
async def test_a_reader_that_falls_further_behind_than_the_buffer_loses_nothing(tls):
    pieces = [b"%08d" % number * 1000 for number in range(3 * READ_LIMIT // 8000)]
    async with exchange(HEAD, tls=tls) as (body, writer):
        writer.write(b"".join(map(chunk, [*pieces, b""])))
        while body._transport.is_reading():
            await asyncio.sleep(0)
        read = bytearray()
        while data := await body.read(100_000):
            read += data
            await asyncio.sleep(0)
        assert read == b"".join(pieces)


@pytest.mark.parametrize(("tail", "cause"), [(b"", "cut short"), (b"zz\r\n", "garbled")])
async def test_what_came_before_a_break_is_read_first(tail, cause):
    async with exchange(HEAD + chunk(b"Hello") + tail) as (body, writer):
        writer.close()
        await writer.wait_closed()
        assert await body.read(1000) == b"Hello"
        with pytest.raises(aiohttp.ClientPayloadError, match=cause):
            await body.read(1000)


async def test_silence_fails_a_read():
    async with exchange(HEAD + chunk(b"Hello"), silence=0.5) as (body, _):
        assert await body.read(1000) == b"Hello"
        with pytest.raises(aiohttp.SocketTimeoutError):
            await body.read(1000)


async def test_a_cancelled_read_loses_nothing():
    async with exchange(HEAD) as (body, writer):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await body.read(1000)
        writer.write(chunk(b"Hello"))
        assert await body.read(1000) == b"Hello"
