"""A Redis that drops replies, restarts, fails over or fills up."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import pytest
import reactivex as rx
import redis.asyncio as redis

import opencode_rx as oc
from opencode_rx import sinks, stores
from tests.stores.events import call, collect, logged, titles
from tests.stores.servers import RedisServer, free_ports, until

DURABLE = "--appendonly", "yes", "--appendfsync", "always"


class Lossy:
    """A proxy that lets a write through, and then hangs up in place of its reply."""

    def __init__(self, port):
        self.port, self.to_drop, self.meanwhile, self.wrote = port, 0, None, False

    async def serve(self, from_client, to_client):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self.port)

        async def requests():
            with closing(to_redis), suppress(OSError):
                while data := await from_client.read(1 << 16):
                    self.wrote = b":receipt:" in data
                    to_redis.write(data)

        forwarding = asyncio.create_task(requests())
        with closing(to_client):
            while reply := await from_redis.read(1 << 16):
                if self.to_drop and b"\r\n:" in reply and self.wrote:
                    self.to_drop -= 1
                    await (self.meanwhile() if self.meanwhile else asyncio.sleep(0))
                    break
                to_client.write(reply)
        await forwarding


@asynccontextmanager
async def lossy(server, client):
    proxy = Lossy(server.port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as listening:
        port = listening.sockets[0].getsockname()[1]
        # A bare `Redis()` also retries by itself, ten times.
        own = redis.Redis(host="127.0.0.1", port=port)
        async with own, stores.Redis(own if client == "own" else f"redis://127.0.0.1:{port}") as store:
            yield proxy, store


@pytest.mark.parametrize("client", ["from a url", "own"])
async def test_a_dropped_reply_repeats_no_write(tmp_path, client):
    async with (
        RedisServer(tmp_path) as server,
        lossy(server, client) as (proxy, store),
        stores.open(server.url) as other,
    ):
        await store.append("s", titles("a"))
        proxy.to_drop, proxy.meanwhile = 2, lambda: other.append("s", titles("x"))
        assert await store.append("s", titles("b", "c")) == 3
        assert await logged(store, "s") == titles("a", "b", "c", "x", "x")

        proxy.to_drop, proxy.meanwhile = 2, lambda: other.update("k", lambda names: [*names, "other"])
        await store.update("k", lambda names: [*(names or []), "me"])
        assert (await store.get("k")).value == ["me", "other", "other"]


async def has_reached(seen, count):
    return len(seen) >= count


async def test_a_restart_with_append_only_loses_and_repeats_nothing(tmp_path):
    async with (
        RedisServer(tmp_path, *DURABLE) as server,
        stores.open(server.url) as store,
        stores.open(server.url) as other,
    ):
        source, seen = rx.Subject(), []
        draining = asyncio.create_task(oc.drain(source, sinks.Log(store, "s", end=True)))
        following = asyncio.create_task(oc.drain(other.observe("s"), seen.append))
        version = await store.put("k", 1)
        for n in range(300):
            source.on_next(*titles(n))
            await asyncio.sleep(0)
            if n % 100 == 20:
                await until(partial(has_reached, seen, n))
            if n % 100 == 30:
                await server.kill()
            if n % 100 == 70:
                await server.start()
        source.on_completed()
        await asyncio.gather(draining, following)
        assert seen == await logged(store, "s") == titles(*range(300))
        assert await store.put("k", 2, version=version) > version


@pytest.mark.parametrize("client", ["from a url", "own"])
async def test_writers_and_followers_go_on_after_a_failover_behind_one_address(tmp_path, client):
    async with (
        RedisServer(tmp_path / "old", "--repl-diskless-sync-delay", "0") as old,
        RedisServer(tmp_path / "new", "--replicaof", "127.0.0.1", old.port) as new,
        lossy(old, client) as (address, store),
    ):
        follower = asyncio.create_task(collect(store.follow("s")))
        await store.append("s", titles("a"))
        await until(lambda: new.client.exists("opencode-rx:{stream:s}:log"))
        await new.client.replicaof("NO", "ONE")
        await old.client.replicaof("127.0.0.1", free_ports(1)[0])  # demoted, and cut off from the new one
        address.port = new.port  # the connections that are open still lead to the old one
        async with asyncio.timeout(10):
            await store.append("s", titles("b"), end=True)
            await store.put("k", 1)
            assert await follower == list(enumerate(titles("a", "b"), 1))
        assert await new.client.xlen("opencode-rx:{stream:s}:log") == 2


async def test_a_full_redis_can_be_pruned(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url) as store:
        await store.append("s", [call("c", 1.0), *titles("a")])
        await server.client.config_set("maxmemory", 1)
        assert (await store.prune(10)).streams == 1
        assert (await store.streams(), await store.spend(), (await store.sessions()).rows) == ({}, [], [])


async def test_a_follower_is_woken_again_after_its_subscription_is_cut(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url) as store:
        follower = asyncio.create_task(collect(store.follow("s")))
        await until(lambda: server.client.pubsub_channels("*:s:s"))
        await server.client.client_kill_filter(_type="pubsub")
        await store.append("s", titles("a"), end=True)
        assert await asyncio.wait_for(follower, 10) == [(1, *titles("a"))]


async def test_a_redis_that_stays_away_fails_writers_and_followers_once_patience_ends(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url, patience=0.2) as store:
        follower = asyncio.create_task(collect(store.follow("s")))
        await until(lambda: server.client.pubsub_channels("*:s:s"))
        await server.kill()
        for failing in (store.append("s", titles("a")), follower):
            with pytest.raises(oc.StoreError, match="cannot be reached"):
                await failing


async def test_a_redis_that_lost_its_data_fails_a_cursor(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url) as store:
        await store.append("s", titles("a"))
        await server.kill()
        await server.start()
        with pytest.raises(oc.CursorError):
            await collect(store.follow("s", 1))


async def test_a_full_redis_refuses_a_whole_append_and_can_still_be_read(tmp_path):
    events = titles(*["x" * 1000] * 100)
    async with RedisServer(tmp_path, "--maxmemory", "16mb") as server, stores.open(server.url) as store:
        with pytest.raises(oc.StoreError, match="maxmemory"):
            for _ in range(200):
                last = await store.append("s", events)
        assert await logged(store, "s") == events * (last // 100)
        await store.delete_stream("s")
        await until(lambda: room(server))
        assert await store.append("s", events) == last + 100


async def room(server):
    return (await server.client.info("memory"))["used_memory"] < 8_000_000
