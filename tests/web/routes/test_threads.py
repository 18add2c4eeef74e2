from opencode_rx.engine import Engine, Host, Quota
from opencode_rx.testing import Stall, Step
from tests.web.service import serving


async def test_threads_are_listed_shown_renamed_regenerated_and_deleted(real):
    ada = real.ada
    stream = await ada.send("Hello", files=[{"name": "a.txt", "content": "a2l3aQ=="}])
    await stream.result()
    path = f"/threads/{stream.thread}"
    await (again := await ada.open("POST", f"{path}/regenerate")).result()
    await ada.ok("PATCH", path, {"title": "Greetings"})
    assert [thread["title"] for thread in await ada.ok("GET", "/threads")] == ["Greetings"]
    [run] = (await ada.ok("GET", path))["runs"]
    assert (run["message"], run["files"], run["reply"]) == ("Hello", ["a.txt"], again.text)
    assert run == await ada.ok("GET", f"/chat/{again.run}")
    await ada.ok("DELETE", path)
    assert await ada.refusal("GET", path) == (404, "not_found")


async def test_a_long_thread_is_read_in_pages_and_its_usage_is_always_whole(service):
    first = await service.ada.send("0")
    for text in "12":
        await (last := await service.ada.send(text, thread_id=first.thread)).result()
    path = f"/threads/{first.thread}"
    whole, page = [await service.ada.ok("GET", path + query) for query in ("", f"?limit=1&before={last.run}")]
    assert ([run["message"] for run in page["runs"]], page["usage"]) == (["1"], whole["usage"])
    assert whole["usage"]["input_tokens"] == sum(run["usage"]["input_tokens"] for run in whole["runs"])
    assert await service.ada.refusal("GET", f"{path}?limit=0") == (400, "invalid")


async def test_a_busy_thread_queues_and_its_queue_can_be_edited_and_resumed(service, fake):
    ada = service.ada
    running = await ada.send(fake.script(Step(["Hm", Stall()])))
    path = f"/threads/{running.thread}/queue"
    dropped, kept = [await ada.send(text, thread_id=running.thread) for text in ("Drop", "Keep")]
    refused = {"message": "No", "thread_id": running.thread, "mode": "refuse"}
    assert await ada.refusal("POST", "/chat", refused) == (409, "busy")
    await ada.ok("DELETE", f"/queue/{dropped.run}")
    await ada.ok("POST", f"/chat/{running.run}/cancel")
    assert [(await stream.result())["status"] for stream in (dropped, running)] == ["aborted"] * 2
    assert [run["message"] for run in await ada.ok("GET", path)] == ["Keep"]
    await ada.ok("POST", f"{path}/resume")
    assert (await kept.result())["status"] == "completed"


async def test_a_spent_quota_and_a_reached_cap_are_429(server, store, fake):
    host = Host(server, quotas=[Quota("day", tokens=1)])
    async with Engine(store, host, max_runs=1) as engine, serving(engine) as service:
        await (await service.ada.send("Hello")).result()
        assert await service.ada.refusal("POST", "/chat", {"message": "More"}) == (429, "quota_exceeded")
        assert [(await user.ok("GET", "/quota"))[0]["exhausted"] for user in (service.ada, service.bob)] == [
            True,
            False,
        ]
        await service.bob.send(fake.script(Step(["Hm", Stall()])))
        assert await service.bob.refusal("POST", "/chat", {"message": "More"}) == (429, "too_many_runs")


async def test_a_thread_is_forked_and_compacted(real):
    await (stream := await real.ada.send("Hello")).result()
    copy = await real.ada.ok("POST", f"/threads/{stream.thread}/fork")
    assert [run["message"] for run in (await real.ada.ok("GET", f"/threads/{copy['id']}"))["runs"]] == [
        "Hello"
    ]
    compacting = await real.ada.open("POST", f"/threads/{copy['id']}/compact")
    await compacting.until("compaction")
    assert (await compacting.result())["status"] == "completed"
