import pytest

from opencode_rx import stores
from opencode_rx.engine import Engine, Host
from tests.web.service import SERVERS, serving


@pytest.fixture
async def store():
    async with stores.open("memory://") as store:
        yield store


@pytest.fixture(params=SERVERS)
def on(request):
    """Each web server in turn."""
    return SERVERS[request.param]


@pytest.fixture
async def real(opencode, store, on):
    """The service on a real OpenCode of each version."""
    async with Engine(store, Host(opencode.server)) as engine, serving(engine, on=on) as service:
        yield service


@pytest.fixture
async def service(server, store, on):
    """The service on the fake server, for what does not depend on OpenCode. Ada may watch any stream."""
    async with (
        Engine(store, Host(server)) as engine,
        serving(engine, on=on, may_watch=lambda actor, stream: actor.id == "ada") as service,
    ):
        yield service
