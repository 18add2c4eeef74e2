import asyncio
import gzip
from contextlib import asynccontextmanager

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.events.deltas import merged
from tests import recorded

STREAM = recorded.stream("1.19.5/text")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def chunked(data, size=100):
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])


@asynccontextmanager
async def serving(response, size=2**20, hung_up=None):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for start in range(0, len(response), size):
            writer.write(response[start : start + size])
            await asyncio.sleep(0)
        if hung_up:
            await reader.read()
            hung_up.set()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def read(url, **options):
    return [frame async for frame in oc.iterate(oc.from_sse(url, **options))]


@pytest.mark.parametrize("size", [3, 1000, 2**20])
@pytest.mark.parametrize(
    "response",
    [
        CHUNKED + chunked(STREAM),
        HEAD + b"\r\n" + STREAM,
        HEAD + b"Content-Length: %d\r\n\r\n" % len(STREAM) + STREAM,
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + CHUNKED + chunked(STREAM),
        HEAD
        + b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
        + chunked(gzip.compress(STREAM)),
    ],
    ids=["chunked", "until closed", "sized", "hinted", "gzip"],
)
async def test_any_framing_of_the_response_gives_the_same_frames(response, size):
    async with serving(response, size) as url:
        assert await read(f"{url}/event") == recorded.frames("1.19.5/text", origin=url)


async def test_frames_of_megabytes_arrive():
    frame = b'data: {"type":"novel","data":{"x":"%b"}}\n\n' % (b"x" * 5_000_000)
    async with serving(CHUNKED + chunked(frame, 70_000)) as url:
        assert [len(frame.data["x"]) for frame in await read(url)] == [5_000_000]


@pytest.mark.parametrize("tail", [b"", b"zz\r\nnonsense"], ids=["cut", "garbled"])
async def test_a_broken_connection_is_an_error_and_no_end(tail):
    async with serving(CHUNKED + chunked(STREAM)[:2120] + tail) as url:
        with pytest.raises(oc.ServerError, match="Cannot reach"):
            await read(url)


async def test_disposing_closes_the_socket():
    hung_up = asyncio.Event()
    async with serving(HEAD + b"\r\n" + STREAM, hung_up=hung_up) as url:
        events = oc.from_sse(url).pipe(op.standard(), op.until_result())
        assert [event async for event in oc.iterate(events)][-1].status == "completed"
        await asyncio.wait_for(hung_up.wait(), 10)


async def test_a_real_server_streams_with_its_password_and_not_without(shared, major):
    process, _ = shared
    url = process.url + {1: "/event", 2: "/api/event"}[major]
    async for frame in oc.iterate(oc.from_sse(url.replace("//", f"//opencode:{process.password}@"))):
        assert (frame.type, frame.origin) == ("server.connected", process.url)
        break
    with pytest.raises(oc.AuthError, match="OPENCODE_SERVER_PASSWORD"):
        await read(url, password="wrong")
    with pytest.raises(oc.ServerError, match="no event stream"):
        await read(process.url, password=process.password)


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "http://me:secret@[bad"])
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(oc.OptionError, match=r"^A server's URL looks like"):
        oc.from_sse(url)


@pytest.mark.parametrize("name", ["1.19.5/subagent", "2.2.5/subagent"])
async def test_the_cheaper_way_into_standard_gives_the_same_events(name):
    whole = recorded.stream(name)
    middle = whole.index(b"\n\n", len(whole) // 2) + 2
    body = whole[:middle] + b'data: {"type": "novel"}\n\ndata: \n\ndata: {oops\n\n' + whole[middle:]
    async with serving(CHUNKED + chunked(body)) as url:
        events = [event async for event in oc.iterate(oc.from_sse(f"{url}/event").pipe(op.standard()))]
    assert merged(events) == merged(recorded.through([body], oc.parse(url), op.standard()))
