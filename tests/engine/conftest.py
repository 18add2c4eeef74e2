from contextlib import AsyncExitStack

import pytest

from opencode_rx import stores
from opencode_rx.engine import Engine, Host


@pytest.fixture
async def store():
    async with stores.open("memory://") as store:
        yield store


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
