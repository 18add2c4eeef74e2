"""The overview's routes, on each kind of store and on the real servers' databases."""

from datetime import UTC, datetime

import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.testing import Stall, Step, tools
from opencode_rx.web import archive
from tests.web.service import serving

LATE = int(datetime(2026, 3, 1, 23, 30, tzinfo=UTC).timestamp() * 1000)
SPENT = oc.Usage(1000, 50, 0, 0, 0, 0.25, complete=True)


def admins(actor):
    return "admin" in actor.roles


def turn(session, number=0, origin="laptop", status="completed"):
    scope, id, time = oc.Scope(session, session, None, origin), f"{session}-{number}", LATE + number
    return [
        oc.TurnStarted(scope, time, "/projects/shop", id),
        oc.UserMessage(scope, time, id, f"Prompt {id}"),
        oc.UsageEvent(scope, time, id, "step", "acme/large", SPENT),
        oc.Result(scope, time, status, usage=SPENT, turn_id=id),
    ]


async def read_on(user, session, after=""):
    """Returns the events after a cursor, and the cursor after those."""
    events = []
    while True:
        excerpt = await user.ok("GET", f"/sessions/{session}?after={after}")
        events, after = events + excerpt["events"], excerpt["next"]
        if not excerpt["more"]:
            return events, after


def prompts(events):
    return [event["text"] for event in events if event["type"] == "user_message"]


@pytest.fixture
async def service(store_url):
    async with stores.open(store_url) as store, serving(store, may_view=admins) as service:
        yield service


@pytest.fixture
async def in_memory(store, on):
    await store.append("a", turn("a"))
    async with serving(store, on=on, may_view=admins) as service:
        yield service


async def test_only_those_whom_the_application_names_see_it(in_memory):
    for path in "/sessions", "/sessions/a", "/spend":
        assert await in_memory.ada.refusal("GET", path) == (403, "forbidden")
        await in_memory.root.ok("GET", path)
    assert await in_memory.root.refusal("GET", "/sessions/other") == (404, "not_found")


async def test_an_async_function_can_refuse_too(store):
    async def may(actor, stream=None):
        return admins(actor)

    await store.append("a", turn("a"))
    async with serving(store, may_view=may, may_watch=may) as service:
        assert await service.ada.refusal("GET", "/sessions") == (403, "forbidden")
        assert await service.ada.ok("GET", "/streams") == []
        assert len((await service.root.ok("GET", "/sessions"))["sessions"]) == 1
        assert len(await service.root.ok("GET", "/streams")) == 1


@pytest.mark.parametrize(
    "path",
    [
        "/sessions?sort=colour",
        "/sessions?limit=many",
        "/sessions?descending=1",
        "/spend?by=day,colour",
        "/spend?zone=Nowhere/Town",
        "/spend?zone=/",
        "/spend?since=1e400",
    ],
)
async def test_a_wrong_parameter_is_named(in_memory, path):
    status, answer = await in_memory.root.call("GET", path)
    assert status == 400 and path.partition("?")[2].partition("=")[0] in answer["message"]


async def test_sessions_are_filtered_and_paged_and_days_are_the_readers(service):
    await service.engine.append("team", [*turn("a"), *turn("b", 1, "ci", "failed"), *turn("c", 2, "ci")])
    first = await service.root.ok("GET", "/sessions?origin=ci&limit=1&status=")
    second = await service.root.ok("GET", f"/sessions?origin=ci&limit=1&after={first['next']}")
    rows = [(row["id"], row["status"], row["project"]) for row in first["sessions"] + second["sessions"]]
    assert rows == [("c", "completed", "/projects/shop"), ("b", "failed", "/projects/shop")]
    for zone, day in ("UTC", "2026-03-01"), ("Asia/Tokyo", "2026-03-02"):
        [row] = await service.root.ok("GET", f"/spend?by=day,model&zone={zone}")
        assert (row["group"], row["usage"]["cost_usd"]) == ({"day": day, "model": "acme/large"}, 0.75)


async def test_a_session_is_read_whole_from_logs_that_it_shares_and_then_followed(service, monkeypatch):
    monkeypatch.setattr(archive, "EXCERPT", 1)
    store = service.engine
    await store.append("first", [*turn("other"), *turn("a", 0), *turn("other", 1)])
    await store.append("second", turn("a", 1))
    events, cursor = await read_on(service.root, "a")
    assert prompts(events) == ["Prompt a-0", "Prompt a-1"]
    await store.append("second", turn("a", 2))
    await store.append("third", turn("a", 3))
    assert prompts((await read_on(service.root, "a", cursor))[0]) == ["Prompt a-2", "Prompt a-3"]


async def test_a_cursor_is_refused_once_it_would_point_into_another_log(service):
    store = service.engine
    for number, stream in enumerate(["first", "second"]):
        await store.append(stream, turn("a", number))
    _, cursor = await read_on(service.root, "a")
    await store.delete_stream("first")
    await store.append("third", turn("a", 2))
    assert await service.root.refusal("GET", f"/sessions/a?after={cursor}") == (410, "bad_cursor")
    assert prompts((await read_on(service.root, "a"))[0]) == ["Prompt a-1", "Prompt a-2"]


async def test_a_session_that_is_in_two_logs_is_shown_once(service):
    for stream in "team", "a":
        await service.engine.append(stream, turn("a"))
    assert prompts((await read_on(service.root, "a"))[0]) == ["Prompt a-0"]


async def test_turns_from_before_a_collector_began_are_read_too(service):
    await service.engine.append("run", turn("a", 0))
    await service.engine.append("a", turn("a", 1))
    assert prompts((await read_on(service.root, "a"))[0]) == ["Prompt a-0", "Prompt a-1"]


async def test_turns_from_after_a_collector_stopped_are_read_too(service):
    await service.engine.append("a", turn("a", 0))
    await service.engine.append("run", turn("a", 1))
    assert sorted(prompts((await read_on(service.root, "a"))[0])) == ["Prompt a-0", "Prompt a-1"]


async def test_a_reader_starts_over_when_the_session_goes_on_in_an_earlier_log(service):
    await service.engine.append("day", turn("a", 0))
    await service.engine.append("night", turn("a", 1))
    _, after = await read_on(service.root, "a")
    await service.engine.append("day", turn("a", 2))
    assert await service.root.refusal("GET", f"/sessions/a?after={after}") == (410, "bad_cursor")
    events, after = await read_on(service.root, "a")
    assert sorted(prompts(events)) == ["Prompt a-0", "Prompt a-1", "Prompt a-2"]
    assert await read_on(service.root, "a", after) == ([], after)


async def test_a_turn_in_opencodes_own_database_can_be_followed_to_its_end(opencode):
    stall = Stall()
    run = opencode.server.run(opencode.model.script(Step("", tools.shell("echo one")), Step([stall, "Done"])))
    await stall.reached()
    data = opencode.directory.with_name("home") / ".local/share/opencode"
    async with serving(oc.History(data), may_view=admins) as service:
        path = f"/sessions/{run.session_id}"
        so_far = await service.root.ok("GET", path)
        assert so_far["session"]["status"] == "running"
        assert "result" not in [event["type"] for event in so_far["events"]]
        stall.release()
        result = await run
        status, rest = await service.root.call("GET", f"{path}?after={so_far['next']}")
        events = (await read_on(service.root, run.session_id))[0]
        assert status == 410 or so_far["events"] + rest["events"] == events
        assert (events[-1]["type"], events[-1]["output"]) == ("result", "Done")
        assert rest.get("session", {"status": "completed"})["status"] == result.status == "completed"
        assert await service.root.refusal("GET", f"{path}?after=1.1") == (410, "bad_cursor")
