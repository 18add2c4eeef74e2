import asyncio
from contextlib import suppress

from yarl import URL

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.client.live import connection
from opencode_rx.engine import Engine, Host, Quota
from opencode_rx.testing import Stall, Step
from tests.engine.support import ADA, assert_exact_ledger, eventually, nth, turn


class Network:
    """Relays connections to a server. While it is down, it drops them all."""

    def __init__(self, url):
        self._upstream = URL(url)
        self._writers = set()
        self.up = True

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.go_down()

    def go_down(self):
        self.up = False
        for writer in self._writers:
            writer.transport.abort()

    async def _relay(self, reader, writer):
        their_reader, their_writer = await asyncio.open_connection(self._upstream.host, self._upstream.port)
        self._writers |= {writer, their_writer}
        if not self.up:
            self.go_down()
        await asyncio.gather(self._copy(reader, their_writer), self._copy(their_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)
        writer.close()


async def test_what_a_turn_spent_in_a_long_outage_is_billed_by_a_later_engine(
    opencode, sqlite_url, monkeypatch
):
    monkeypatch.setattr(connection, "GONE_AFTER", 1)
    model, password = opencode.model, opencode.process.password
    async with (
        Network(opencode.server.url) as network,
        oc.connect(network.url, password=password, directory=opencode.directory) as server,
        stores.open(sqlite_url) as store,
    ):
        host = Host(server, quotas=[Quota("day", tokens=10**6)])
        async with Engine(store, host) as engine:
            run = await engine.send(ADA, model.script(Step(["Half ", stall := Stall(), "done."])))
            await nth(engine, run, oc.TextDelta)
            network.go_down()
            assert (await engine.result(ADA, run.id)).error.kind == "server_gone"
        stall.release()

        async def turn_has_ended():
            return not await opencode.server.busy()

        await eventually(turn_has_ended)
        network.up = True
        async with Engine(store, host) as engine:

            async def all_is_billed():
                return not await store.records("engine/unbilled/")

            await eventually(all_is_billed)
            await assert_exact_ledger(engine, model)
            assert (await engine.quota(ADA))[0].tokens == model.spent().tokens == 1050
            assert sum(call.usage.tokens for call in await store.usage()) == 1050
            assert (await turn(engine, "Go on", thread_id=run.thread_id)).status == "completed"
