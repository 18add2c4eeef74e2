"""Stores for any test. The Redis servers are shared, and each test has a key prefix of its own."""

from uuid import uuid4

import pytest

from opencode_rx import stores
from tests.stores.servers import RedisServer, cluster


@pytest.fixture(scope="session")
async def redis_server(tmp_path_factory):
    async with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
async def cluster_nodes(tmp_path_factory):
    async with cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture
def redis_url(redis_server):
    return f"{redis_server.url}?prefix={uuid4().hex}"


@pytest.fixture
def cluster_url(cluster_nodes):
    return f"redis+cluster://127.0.0.1:{cluster_nodes[0].port}?prefix={uuid4().hex}"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store_url(request):
    """Each kind. For some: `@pytest.mark.parametrize("store_url", ["sqlite", "cluster"], indirect=True)`."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def store(store_url):
    async with stores.open(store_url) as store:
        yield store
