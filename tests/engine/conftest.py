from contextlib import AsyncExitStack

import pytest

import opencode_rx as oc
from opencode_rx import stores, testing
from opencode_rx.engine import Engine, Host


@pytest.fixture
async def store():
    async with stores.open("memory://") as store:
        yield store


@pytest.fixture
async def fake():
    """For what does not depend on OpenCode's ways. Each shell call asks."""
    async with testing.FakeServer(2, approvals=True) as fake:
        yield fake


@pytest.fixture
async def server(fake):
    async with oc.connect(fake.url) as server:
        yield server


@pytest.fixture
async def start(store):
    """Starts an engine. Name it last among a test's fixtures, so that it stops before its server."""
    async with AsyncExitStack() as stack:

        async def start(server, store=store, **settings):
            host = server if isinstance(server, Host) else Host(server)
            return await stack.enter_async_context(Engine(store, host, **settings))

        yield start


@pytest.fixture
async def engine(server, start):
    """On the fake server."""
    return await start(server)


@pytest.fixture
async def real(opencode, start):
    """On each real server."""
    return await start(opencode.server)
