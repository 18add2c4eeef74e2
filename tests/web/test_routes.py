import asyncio

import pytest

from opencode_rx import Scope, Title
from opencode_rx.engine import Ask, Engine, Host, Quota
from opencode_rx.testing import Stall, Step, tools
from tests.web.service import serving

NOTE = Title(Scope("ses", "ses"), 1, "A title")


async def test_a_turn_streams_numbered_events_through_an_approval_and_a_form(real, opencode):
    steps = (
        Step("", tools.shell("touch made")),
        Step("", tools.question("Colour?", "Red", "Blue")),
        "All done.",
    )
    stream = await real.ada.send(opencode.model.script(*steps))
    approval = await stream.until("approval_requested")
    assert [ask["request"]["request_id"] for ask in await real.ada.ok("GET", "/asks")] == [
        approval["request_id"]
    ]
    assert (await real.ada.decide("approve", stream, approval))[0] == 200
    assert (await real.ada.decide("reject", stream, approval))[1]["code"] == "too_late"
    form = await stream.until("user_input_request")
    assert (await real.ada.decide("answer", stream, form, answers={"q0": 7}))[0] == 400
    assert (await real.ada.decide("answer", stream, form, answers={"q0": "Blue"}))[0] == 200
    assert ((await stream.result())["status"], stream.text) == ("completed", "All done.")
    assert [event["seq"] for event in stream.events] == list(range(1, len(stream.events) + 1))
    assert (opencode.directory / "made").exists() and "Blue" in opencode.model.requests[-1].last


async def test_a_closed_connection_leaves_the_turn_running_and_a_resumed_one_misses_nothing(real, opencode):
    first = await real.ada.send(opencode.model.script(Step(["One ", stall := Stall(), "two."])))
    seen = (await first.until("text_delta"))["seq"]
    first.response.close()
    rest = await real.ada.open("GET", f"/chat/{first.run}/stream", headers={"Last-Event-ID": str(seen)})
    stall.release()
    assert (await rest.result())["status"] == "completed"
    whole = await real.ada.open("GET", f"/chat/{first.run}/stream")
    await whole.result()
    assert (first.events + rest.events, whole.text) == (whole.events, "One two.")


async def test_cancel_ends_the_stream_with_an_aborted_result(real, opencode):
    stream = await real.ada.send(opencode.model.script(Step(["One ", Stall()])))
    await stream.until("text_delta")
    await real.ada.ok("POST", f"/chat/{stream.run}/cancel")
    assert (await stream.result())["status"] == "aborted"


async def test_a_process_that_does_not_run_the_turn_streams_and_settles_it(service, fake, server, store):
    stream = await service.ada.send(fake.script(Step("", tools.shell("ls")), "Done."))
    async with Engine(store, Host(server)) as engine, serving(engine) as other:
        copy = await other.ada.open("GET", f"/chat/{stream.run}/stream")
        await other.ada.decide("approve", copy, await copy.until("approval_requested"))
        await asyncio.gather(stream.result(), copy.result())
    assert (copy.events, copy.text) == (stream.events, "Done.")


async def test_the_later_of_two_cursors_counts_and_a_wrong_one_is_refused(service):
    stream = await service.ada.send("Hello")
    last, path = (await stream.result())["seq"], f"/chat/{stream.run}/stream"
    rest = await service.ada.open("GET", f"{path}?after=1", headers={"Last-Event-ID": str(last - 1)})
    assert [await rest.result()] == rest.events
    assert await (await service.ada.open("GET", f"{path}?after={last}")).until(None) is None
    for after in ("-1", "x", "1.5", "9" * 5000, "²"):
        assert await service.ada.refusal("GET", f"{path}?after={after}") == (400, "invalid")
    assert (await service.ada.refusal("GET", f"{path}?after={last + 1}"))[0] in (400, 410)


@pytest.mark.parametrize(
    ("call", "event", "verb", "decision"),
    [
        (tools.shell("ls"), "approval_requested", "reject", "rejected"),
        (tools.question("Colour?", "Red"), "user_input_request", "skip", "skipped"),
    ],
)
async def test_an_ask_can_be_turned_down(service, fake, call, event, verb, decision):
    stream = await service.ada.send(fake.script(Step("", call), "Fine."))
    await service.ada.decide(verb, stream, await stream.until(event))
    await stream.result()
    assert [(e["decision"], e["decided_by"]) for e in stream.events if "decision" in e] == [(decision, "ada")]


async def test_an_approval_for_a_role_is_settled_by_who_holds_it(server, store, fake):
    class Strict(Host):
        async def policy(self, turn, request):
            return Ask("admin")

    async with Engine(store, Strict(server)) as engine, serving(engine) as service:
        stream = await service.ada.send(fake.script(Step("", tools.shell("ls")), "Done."))
        ask = await stream.until("approval_requested")
        users = service.ada, service.bob, service.root
        assert [(await user.decide("approve", stream, ask))[0] for user in users] == [403, 404, 200]
        assert await service.root.refusal("GET", f"/chat/{stream.run}/stream") == (404, "not_found")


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


async def test_without_following_a_stream_ends_at_its_latest_event(service, fake, store):
    await store.append("team", [NOTE])
    live = await service.ada.send(fake.script(Step(["Hm", Stall()])))
    await live.until("text_delta")
    for path, last in (f"/chat/{live.run}/stream?", "text_delta"), ("/streams/follow?name=team&", "title"):
        stream = await service.ada.open("GET", f"{path}follow=false")
        await stream.until(None)
        assert stream.events[-1]["type"] == last
        assert await service.ada.refusal("GET", f"{path}follow=no") == (400, "invalid")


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
