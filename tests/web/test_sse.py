import asyncio

import aiohttp
import pytest

from opencode_rx import Scope, Title
from opencode_rx.web import sse
from tests.programs import until

SMALL, LARGE = (Title(Scope("ses", "ses"), 1, "x" * size) for size in (1, 100_000))


@pytest.fixture
async def follow(service, store):
    await store.append("team", [SMALL])
    return lambda **how: service.ada.open("GET", "/streams/follow?name=team", **how)


def senders():
    return [task for task in asyncio.all_tasks() if task.get_coro().__qualname__ == "_Writer.send"]


async def test_a_quiet_stream_has_heartbeats_and_tells_proxies_not_to_buffer(follow, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT", 0.01)
    stream = await follow()
    await stream.until("title")
    assert await stream.response.content.readexactly(6) == b":\n\n:\n\n"
    headers = stream.response.headers
    assert (headers["Content-Type"], headers["X-Accel-Buffering"]) == ("text/event-stream", "no")


async def test_a_client_that_has_gone_is_let_go(follow, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT", 0.01)
    stream = await follow()
    await stream.until("title")
    assert len(senders()) == 1
    stream.response.close()
    await until(lambda: not senders())


async def test_a_stalled_client_holds_up_nobody_and_then_gets_everything(service, store, follow):
    stalled, brisk = await follow(read_bufsize=1 << 18), await follow()
    await brisk.until("title")
    for _ in range(400):
        await store.append("team", [LARGE])
        await brisk.until("title")
    await store.append("team", [], end=True)
    held = max(transport.get_write_buffer_size() for transport in service.server.transports())
    assert 0 < held < 1 << 20
    await stalled.until(None)
    assert stalled.events == brisk.events


async def test_a_client_that_stays_stalled_is_dropped(store, follow, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT", 0.01)
    stalled = await follow(read_bufsize=1 << 18)
    await store.append("team", [LARGE] * 400)
    await until(lambda: not senders())
    with pytest.raises(aiohttp.ClientError):
        await stalled.response.read()


async def test_a_stream_that_cannot_go_on_breaks_rather_than_ends(store, follow):
    stream = await follow()
    await stream.until("title")
    await store.append("team", [SMALL] * 5, keep=1)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.until(None)


async def test_shutting_down_does_not_wait_for_open_streams(service, follow):
    stream = await follow()
    await stream.until("title")
    async with asyncio.timeout(30):
        await service.server.stop()
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.until(None)
