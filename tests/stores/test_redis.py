import asyncio
from uuid import uuid4

import pytest
import redis.asyncio as redis
import trustme

import opencode_rx as oc
from opencode_rx import stores
from tests.stores.events import call, collect, logged, titles
from tests.stores.servers import RedisServer, free_ports, until


async def opened(url, **options):
    async with stores.open(url, **options) as store:
        return await store.append("s", titles("a"))


@pytest.mark.parametrize("decode", [{}, {"decode_responses": True, "encoding": "latin-1"}])
@pytest.mark.parametrize("mode", [{"protocol": 2}, {"protocol": 3}, {"legacy_responses": False}])
@pytest.mark.parametrize("kind", [redis.Redis, redis.RedisCluster])
async def test_a_client_of_your_own_works_in_any_reply_mode(redis_server, cluster_nodes, kind, mode, decode):
    port = (redis_server if kind is redis.Redis else cluster_nodes[0]).port
    events = [*titles("🙂"), call("🙂", 1.5)]
    async with kind(host="127.0.0.1", port=port, **mode, **decode) as client:
        async with stores.Redis(client, prefix=uuid4().hex) as store, asyncio.timeout(10):
            follower = asyncio.create_task(collect(store.follow("🙂")))
            await store.put("🙂", ["🙂"])
            await store.append("🙂", events, end=True)
            assert await follower == list(enumerate(events, 1))
            assert await store.streams() == {"🙂": oc.Head(1, 2, "ended")}
            assert [(record.key, record.value) for record in await store.records()] == [("🙂", ["🙂"])]
            assert await store.add("🙂", "🙂", {"🙂": 1}) == {"🙂": 1}
            assert await store.usage() == events[1:]
            assert await anext(store.group("🙂", "🙂").consume("🙂")) == (1, events[0])
        assert await client.ping()


async def test_prefixes_keep_stores_apart(tmp_path):
    async with RedisServer(tmp_path) as server:
        assert [await opened(f"{server.url}?prefix={prefix}") for prefix in ("a", "a:b", "a")] == [1, 1, 2]
        assert all(key.startswith(b"a:") for key in await server.client.keys())


async def test_streams_spread_over_a_cluster(cluster_url, cluster_nodes):
    async with stores.open(cluster_url) as store:
        await asyncio.gather(*[store.append(str(n), titles(n)) for n in range(60)])
    assert all([await node.client.keys(f"{cluster_url.split('=')[1]}:*:log") for node in cluster_nodes])
    with pytest.raises(oc.StoreError, match=r"redis\+cluster://"):
        await asyncio.gather(*[opened(node.url) for node in cluster_nodes])


async def test_a_password_and_tls(tmp_path):
    authority, (port,) = trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    tls = "--tls-port", port, "--tls-cert-file", "server.pem", "--tls-key-file", "server.pem"
    async with RedisServer(tmp_path, *tls, "--tls-auth-clients", "no") as server:
        await server.client.config_set("requirepass", "hunter/2")
        url = f"rediss://:hunter%2F2@127.0.0.1:{port}"
        assert await opened(f"{url}?ssl_ca_certs={tmp_path}/ca.pem") == 1
        with pytest.raises(oc.StoreError, match="certificate"):
            await opened(url)
        for wrong in (server.url, f"redis://:hunter3@127.0.0.1:{server.port}"):
            with pytest.raises(oc.StoreError, match="user name or password") as raised:
                await opened(wrong)
            assert "hunter" not in str(raised.value)


async def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    async with RedisServer(tmp_path) as server:
        await server.client.set("opencode-rx:{store}:format", 3)
        store = stores.open(server.url)
        with pytest.raises(oc.StoreError, match=r"format '3'.*Upgrade"):
            await store.append("s", titles("a"))
        await store.close()
        assert await server.client.dbsize() == 1


async def test_a_thousand_followers_share_a_few_connections_and_reads(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url) as store:
        names = ["one"] * 1000 + [str(n) for n in range(1000)]
        followers = asyncio.gather(*[collect(store.follow(name)) for name in names])

        async def subscribed(count):
            return len(await server.client.pubsub_channels("*:s:*")) == count

        await until(lambda: subscribed(1001))
        await asyncio.gather(*[store.append(name, titles(name), end=True) for name in set(names)])
        assert await followers == [[(1, *titles(name))] for name in names]
        assert (await server.client.info())["total_connections_received"] <= 10
        commands = await server.client.info("commandstats")
        assert commands.get("cmdstat_xrange", {"calls": 0})["calls"] <= 1002
        assert commands["cmdstat_evalsha"]["calls"] < 500
        await until(lambda: subscribed(0))


async def test_a_waiter_can_be_cancelled_at_any_moment(redis_url):
    async with stores.open(redis_url) as store:
        for turns in range(30):
            waiter = asyncio.create_task(store.changed("k", 0))
            for _ in range(turns):
                await asyncio.sleep(0)
            waiter.cancel()
            await asyncio.wait([waiter], timeout=10)
            assert waiter.cancelled()


async def test_a_log_that_was_evicted_is_an_error_not_a_skip(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url) as store:
        await store.append("s", titles("a"))
        await server.client.delete("opencode-rx:{stream:s}:log")
        await store.append("s", titles("b"))
        with pytest.raises(oc.StoreError, match="missing"):
            await logged(store, "s")


async def test_nothing_is_left_of_expired_streams_and_their_writers_after_a_prune(tmp_path):
    async with RedisServer(tmp_path) as server:
        for n in range(5):
            async with stores.open(server.url) as store:
                await store.append(str(n), titles(n), ttl=0.01, marks={"a": ("", "1")}, batch=("me", 1))
                await store.append("shared", titles(n))
        assert not [
            name for name in await server.client.hkeys("opencode-rx:{stream:shared}:head") if b":" in name
        ]
        async with stores.open(server.url) as store:
            await store.delete_stream("shared")

            async def expired():
                return not await store.streams()

            await until(expired)
            await store.prune(0)
        lasting = [key for key in await server.client.keys() if await server.client.ttl(key) == -1]
        assert lasting == [b"opencode-rx:{store}:format"]


async def test_a_session_lists_its_streams_in_order_whichever_writer_indexes_first(tmp_path):
    async with RedisServer(tmp_path) as server, stores.open(server.url) as one:
        async with stores.open(server.url) as two:
            for time, (store, stream) in enumerate(zip([one, two, one, two], "dcba", strict=True)):
                await store.append(stream, [oc.Title(oc.Scope("s", "s"), time, "Fix")])
        assert [stream for stream, _ in (await one.session("s")).logs] == list("dcba")


async def test_a_user_who_may_only_read_gets_sessions_and_spend(tmp_path):
    async with RedisServer(tmp_path) as server:
        async with stores.open(server.url) as store:
            await store.append("s", [call("c", 1.0)])
        rights = "on >pw ~* &* +@read +@connection +@scripting +time"
        await server.client.execute_command(f"ACL SETUSER reader {rights}")
        async with stores.open(f"redis://reader:pw@127.0.0.1:{server.port}") as store:
            assert [row.calls for row in await store.spend()] == [1]
            assert [row.id for row in (await store.sessions()).rows] == ["root"]


async def test_a_user_who_may_not_publish_changes_no_log(tmp_path):
    async with RedisServer(tmp_path) as server:
        await server.client.execute_command("ACL SETUSER mute on >pw ~* resetchannels +@all")
        async with stores.open(f"redis://mute:pw@127.0.0.1:{server.port}") as store:
            with pytest.raises(oc.StoreError, match="may not publish"):
                await store.append("s", titles("a"))
            assert await store.head("s") == oc.Head()
