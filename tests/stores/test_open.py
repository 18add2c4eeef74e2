import asyncio
import traceback
from uuid import uuid4

import pytest
import redis.asyncio as redis

import opencode_rx as oc
from opencode_rx import stores
from tests.stores.events import collect, titles


@pytest.mark.parametrize(
    "url",
    [
        "",
        "events.db",
        "sqlite://events.db",
        "sqlite:///",
        "sqlite:///:memory:",
        None,
        "postgres://me:hunter2@127.0.0.1/db",
        "redis:/:hunter2@127.0.0.1",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://127.0.0.1:1#hunter2@127.0.0.1",
        "redis://127.0.0.1:1?hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1:1/first",
        "redis://:hunter2@127.0.0.1:1?prefx=a",
        "redis://:hunter2@127.0.0.1:1?prefix={a}",
        "redis+cluster://:hunter2@127.0.0.1:1/3",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(oc.OptionError) as raised:
        stores.open(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


async def test_three_slashes_are_relative_and_four_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with stores.open("sqlite:///a b?.db") as one, stores.open(f"sqlite:///{tmp_path}/a b?.db") as two:
        await one.append("s", titles("a"))
        assert (await two.head("s")).last == 1


async def test_a_path_may_begin_at_home_and_be_percent_encoded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "Application Support").mkdir()
    async with stores.open("sqlite:///~/Application%20Support/100%.db"):
        assert (tmp_path / "Application Support/100%.db").exists()


async def test_a_client_of_your_own_is_taken_and_left_open(redis_server):
    async with redis.from_url(redis_server.url) as client:
        async with stores.open(client) as store:
            assert await store.append(uuid4().hex, titles("a")) == 1
        assert await client.ping()


async def test_what_is_no_event_is_refused(store):
    with pytest.raises(oc.OptionError, match="dict"):
        await store.append("s", [*titles("a"), {"type": "title"}])
    assert await store.streams() == {}


async def test_closing_a_store_fails_its_followers(store):
    await store.append("s", titles("a"))
    follower = store.follow("s")
    await anext(follower)
    rest = asyncio.create_task(collect(follower))
    await store.head("s")
    await store.close()
    with pytest.raises(oc.StoreError, match="closed"):
        await asyncio.wait_for(rest, 10)


@pytest.mark.parametrize("options", [{"ttl": 0}, {"keep": -1}, {"fence": 1.5}, {"batch": ("me", "1")}])
async def test_a_senseless_option_is_refused(options):
    with pytest.raises(oc.OptionError):
        await stores.Memory().append("s", [], **options)


def test_another_package_can_add_a_scheme(tmp_path, monkeypatch):
    (tmp_path / "shelf-1.dist-info").mkdir()
    (tmp_path / "shelf-1.dist-info/METADATA").write_text("Name: shelf\nVersion: 1\n")
    (tmp_path / "shelf-1.dist-info/entry_points.txt").write_text("[opencode_rx.stores]\nshelf = shelf:find\n")
    (tmp_path / "shelf.py").write_text("def find(url, **options): return url, options")
    monkeypatch.syspath_prepend(tmp_path)
    assert stores.open("shelf://a", patience=1) == ("shelf://a", {"patience": 1, "create": True})
