import pytest

from opencode_rx import Scope, Title
from tests.web.service import serving

NOTE = Title(Scope("ses", "ses"), 1, "A title")


@pytest.mark.parametrize("name", ["team", "..", "a/b ü?"])
async def test_a_stream_that_something_else_writes_is_followed_to_its_end(service, store, name):
    await store.append(name, [NOTE])
    assert await service.ada.ok("GET", "/streams") == [{"name": name, "first": 1, "last": 1, "state": "open"}]
    stream = await service.ada.open("GET", "/streams/follow", params={"name": name})
    await store.append(name, [NOTE], end=True)
    await stream.until(None)
    assert [event["seq"] for event in stream.events] == [1, 2]


async def test_a_cursor_that_retention_has_passed_is_refused(service, store):
    await store.append("team", [NOTE] * 5, keep=2)
    assert await service.ada.refusal("GET", "/streams/follow?name=team&after=1") == (410, "bad_cursor")


async def test_a_runs_log_is_no_stream_to_watch(service, store):
    await (await service.bob.send("Secret")).result()
    [name] = await store.streams()
    assert await service.ada.ok("GET", "/streams") == []
    assert await service.ada.refusal("GET", "/streams/follow", params={"name": name}) == (404, "not_found")


async def test_a_name_that_no_stream_can_have_is_not_found(service):
    assert await service.ada.refusal("GET", "/streams/follow?name=" + "x" * 5000) == (404, "not_found")


async def test_by_default_no_stream_is_visible_and_the_store_is_not_asked(service, store, monkeypatch):
    await store.append("team", [NOTE])
    monkeypatch.setattr(store, "streams", None)
    async with serving(service.engine) as closed:
        assert await closed.ada.ok("GET", "/streams") == []
        assert await closed.ada.refusal("GET", "/streams/follow?name=team") == (404, "not_found")


async def test_streams_are_listed_in_pages_past_any_number_of_run_logs(service, store):
    names = ["a", *[f"ses_{number:03}" for number in range(250)]]
    for name in [*names, *[f"engine/log/{number}" for number in range(450)]]:
        await store.append(name, [NOTE])

    async def listed(query):
        return [stream["name"] for stream in await service.ada.ok("GET", f"/streams?{query}")]

    assert await listed("") == names
    assert await listed("limit=2") + await listed("limit=2&after=ses_000") == names[:4]
    assert (await listed("name=a"), await listed("name=engine/log/1")) == (["a"], [])
    assert await service.ada.refusal("GET", "/streams?after=" + "x" * 5000) == (400, "invalid")
