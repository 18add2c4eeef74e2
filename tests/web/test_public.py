"""What a client is never told, on any route."""

import json
from typing import get_args

import pytest
from attrs import NOTHING, fields

import opencode_rx as oc
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Step, tools
from opencode_rx.web import public
from tests.web.service import ACTORS, serving

SCOPE = oc.Scope("ses", "ses", None, "http://inside:4096")
HELLO = {"role": "user", "content": "Hello", "parts": [{"type": "text", "text": "Hello"}]}
SENDS = {
    "/chat": {"message": "Hello"},
    "/ai-sdk": {"id": "ai", "messages": [HELLO]},
    "/ag-ui": {"threadId": "ag", "runId": "1", "messages": [HELLO]},
}


async def test_a_turn_gives_out_no_address_directory_or_system_prompt_and_its_events_parse(opencode, store):
    host = Host(opencode.server, system="Keep this inside.")
    async with Engine(store, host) as engine, serving(engine) as service:
        stream = await service.ada.send(opencode.model.script(Step("", tools.shell("true")), "Done."))
        ask = await stream.until("approval_requested")
        asks = await service.ada.ok("GET", "/asks")
        await service.ada.decide("approve", stream, ask)
        await stream.result()
    seen = json.dumps([asks, stream.events])
    assert not [secret for secret in ("127.0.0.1", "inside", str(opencode.directory)) if secret in seen]
    assert [oc.from_json(json.dumps(event)) for event in stream.events][-1].output == "Done."
    assert stream.events[0]["config"] == {"run_id": stream.run, "thread_id": stream.thread}


@pytest.mark.parametrize(("path", "body"), SENDS.items())
async def test_a_turn_that_cannot_reach_opencode_does_not_say_where_it_is(service, fake, path, body):
    await fake.kill()
    stream = await service.ada.open("POST", path, body)
    told = [await stream.response.text()]
    told += [
        str(await service.ada.ok("GET", at)) for at in (f"/chat/{stream.run}", f"/threads/{stream.thread}")
    ]
    assert all("could not be reached" in each and "127.0.0.1" not in each for each in told)
    assert fake.url in (await service.engine.run(ACTORS["ada"], stream.run)).error.message


async def test_a_watched_stream_gives_out_no_more_than_a_run(service, store):
    started = oc.RunStarted(SCOPE, 1, "2.2.5", None, {"directory": "/inside", "permissions": ["inside"]})
    gone = oc.WarningEvent(SCOPE, 1, "server_gone", "Cannot connect to host inside:4096")
    await store.append("team", [started, gone], end=True)
    stream = await service.ada.open("GET", "/streams/follow?name=team")
    await stream.until(None)
    assert len(stream.events) == 2 and "inside" not in str(stream.events)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Rate limit reached", "Rate limit reached"),
        ("connect ECONNREFUSED 127.0.0.1:8443", "connect ECONNREFUSED [address]"),
        ("No answer from https://inside:8443/v1?key=1. Try later.", "No answer from [address]. Try later."),
        ("Error: No agent\n    at load (/inside/a.js:1:2)\n    at run (/inside/b.js:3:4)", "Error: No agent"),
        ("Cannot reach inside:4096 or [::1]:4096", "Cannot reach [address] or [address]"),
        ("EACCES: open '/srv/app/x.db', see ~/.config/a.json.", "EACCES: open '[path]', see [path]."),
        ("No model acme/qwen:14b for /review, at 10:30", "No model acme/qwen:14b for /review, at 10:30"),
    ],
)
def test_a_providers_words_are_kept_without_addresses_paths_and_stack_traces(message, shown):
    failed = oc.Result(SCOPE, 1, "failed", error=oc.Failure("APIError", message))
    events = oc.Retry(SCOPE, 1, 1, message), oc.ErrorEvent(SCOPE, 1, "APIError", message)
    assert [public.event(event)["message"] for event in events] == [shown] * 2
    assert public.event(failed)["error"]["message"] == shown


@pytest.mark.parametrize(
    "event",
    [
        oc.TurnStarted(SCOPE, 1, directory="/inside"),
        oc.UserMessage(SCOPE, 1, "msg", "The inside briefing", ("inside.txt",), synthetic=True),
        oc.Custom(SCOPE, 1, "audit", {"token": "inside"}),
        oc.UnknownEvent(SCOPE, 1, "later", {"directory": "/inside", "message": "inside"}),
        oc.ErrorEvent(SCOPE, 1, "internal", "KeyError: 'inside'"),
    ],
    ids=lambda event: event.type,
)
def test_what_is_not_listed_stays_on_the_server_and_the_rest_is_still_an_event(event):
    shown = json.dumps(public.event(event))
    assert "inside" not in shown and type(oc.from_json(shown)) is type(event)


@pytest.mark.parametrize("kind", [kind for kind in get_args(oc.Event) if kind is not oc.UnknownEvent])
def test_each_event_lists_its_own_fields_and_all_that_a_reader_needs(kind):
    listed = set(public._FIELDS[kind].split())
    required = {field.name for field in fields(kind) if field.default is NOTHING} - {"scope", "time"}
    assert required <= listed <= {field.name for field in fields(kind)}
