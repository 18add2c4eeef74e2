"""The real servers. All async tests run on one event loop, so that they can share them."""

import json
import os
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from opencode_rx import connect, testing
from opencode_rx.client.launch.launch import attach

pytest_plugins = ["tests.stores.fixtures"]  # `redis_url`, `cluster_url`, `store_url`, `store`

MODULES = Path(__file__).parent.parent / ".tools/opencode/node_modules"
BINARIES = {1: "opencode-*/bin/opencode", 2: "@opencode/cli-*/bin/opencode"}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A test that uses one of these fixtures gets its marker. A test that starts such a program by itself
# carries the marker explicitly.
MARKERS = {"binary": "opencode", "redis_server": "redis", "cluster_nodes": "redis", "browser": "browser"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKERS.keys() & item.fixturenames:
            item.add_marker(MARKERS[fixture])
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("store_url") in ("redis", "cluster"):
            item.add_marker("redis")
        # A real OpenCode on a busy machine is not wholly repeatable. A race in our own code must fail.
        if os.environ.get("CI") and item.get_closest_marker("opencode"):
            item.add_marker(pytest.mark.flaky(reruns=1))


@pytest.fixture(params=BINARIES, ids="v{}".format)
def major(request):
    """1 and 2. For one alone: `@pytest.mark.parametrize("major", [2])`."""
    return request.param


@pytest.fixture
def binary(major):
    """That version's real binary, for a test that needs a server of its own."""
    return binary_of(major)


def binary_of(major):
    found = next(MODULES.glob(BINARIES[major]), None)
    return found or pytest.fail(f"OpenCode {major}.x is missing: `make test` fetches it.")


@pytest.fixture(scope="session")
async def _launch_once():
    launched = {}
    async with AsyncExitStack() as stack:

        async def launch_once(binary):
            if binary not in launched:
                launched[binary] = await stack.enter_async_context(testing.scripted_process(binary))
            return launched[binary]

        yield launch_once


@pytest.fixture
async def shared(_launch_once, binary):
    """The process and model that all tests share, with an empty directory and an empty ledger."""
    process, model = await _launch_once(binary)
    model.reset()
    for path in process.directory.iterdir():  # a new directory would cost 1.x a second and 40 MB
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return process, model


@pytest.fixture
async def opencode(shared):
    """A `ScriptedServer` on the shared process. To kill or configure one, launch your own."""
    process, model = shared
    async with attach(process) as server:
        yield testing.ScriptedServer(server, model, process.directory, process)


@pytest.fixture
async def user(binary, major, tmp_path_factory):
    """A model, and the environment of a user whose `opencode` on PATH is set up to use it."""
    home = tmp_path_factory.mktemp("home")
    async with testing.ScriptedModel() as model:
        env = {
            **os.environ,
            **testing.offline(home),
            "PATH": os.pathsep.join(
                [str(binary.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "OPENCODE_CONFIG_CONTENT": json.dumps(model.config(major)),
        }
        yield model, {name: value for name, value in env.items() if value is not None}


@pytest.fixture
async def fake():
    """A fake 2.x server, for what does not depend on OpenCode's ways. Each shell call asks."""
    async with testing.FakeServer(2, approvals=True) as fake:
        yield fake


@pytest.fixture
async def server(fake):
    """A connection to `fake`."""
    async with connect(fake.url) as server:
        yield server
