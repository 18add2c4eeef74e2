import asyncio

from opencode_rx import Scope, Title
from opencode_rx.engine import Engine, Host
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


async def test_without_following_a_stream_ends_at_its_latest_event(service, fake, store):
    await store.append("team", [NOTE])
    live = await service.ada.send(fake.script(Step(["Hm", Stall()])))
    await live.until("text_delta")
    for path, last in (f"/chat/{live.run}/stream?", "text_delta"), ("/streams/follow?name=team&", "title"):
        stream = await service.ada.open("GET", f"{path}follow=false")
        await stream.until(None)
        assert stream.events[-1]["type"] == last
        assert await service.ada.refusal("GET", f"{path}follow=no") == (400, "invalid")
