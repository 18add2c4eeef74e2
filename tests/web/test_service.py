"""What holds on every route: who gets in, whose things they see, and how errors look."""

import pytest
from aiohttp import web
from fastapi import HTTPException

from opencode_rx import OptionError, Scope, Title
from opencode_rx.engine import Actor
from opencode_rx.errors import StoreError
from opencode_rx.testing import Step, tools
from opencode_rx.web import bearer
from opencode_rx.web.service import ENGINE_ROUTES, STORE_ROUTES
from tests.web.service import OnAiohttp, serving

ROUTES = ENGINE_ROUTES + STORE_ROUTES


async def test_no_route_serves_a_stranger(service):
    for method, path, _ in ROUTES:
        refusal = await service.nobody.refusal(method, path.format(run="r", thread="t", session="s"))
        assert refusal == (401, "unauthorized"), path


async def test_one_actor_reads_and_settles_nothing_of_anothers_on_any_route(service, fake, store):
    ada, bob = service.ada, service.bob
    await store.append("team", [Title(Scope("ses", "ses"), 1, "Secret")])
    stream = await ada.send(
        fake.script(Step("Secret", tools.shell("ls"), tools.question("Secret?", "Yes")), ".")
    )
    while len(asks := await ada.ok("GET", "/asks")) < 2:
        await stream.response.content.readany()
    approval, form = sorted((ask["request"] for ask in asks), key=lambda ask: ask["type"])
    run, thread, queued = stream.run, stream.thread, (await ada.send("Secret", thread_id=stream.thread)).run
    before = await ada.ok("GET", f"/threads/{thread}")

    approving, answering = ({"run_id": run, "request_id": ask["request_id"]} for ask in (approval, form))
    approved = {"type": "dynamic-tool", "approval": {"id": approval["request_id"], "approved": True}}
    decision = {
        "id": run,
        "role": "assistant",
        "metadata": {"requestId": approval["request_id"]},
        "parts": [approved],
    }
    resume = {"interruptId": approval["request_id"], "status": "resolved", "payload": {"approved": True}}
    bodies = {
        "/chat": {"message": "Mine", "thread_id": thread},
        "/tool-call/approve": approving,
        "/tool-call/reject": approving,
        "/tool-call/answer": {**answering, "answers": {"q0": "Yes"}},
        "/tool-call/skip": answering,
        "/threads/{thread}": {"title": "Mine"},
        "/ai-sdk": {"id": thread, "messages": [decision]},
        "/ag-ui": {"threadId": thread, "runId": "r", "messages": [], "resume": [resume]},
    }
    empty = {"/asks": 200, "/threads": 200, "/quota": 200, "/streams": 200, "/ai-sdk/{thread}/stream": 204}
    for method, path, _ in ROUTES:
        if path == "/features":
            continue
        url = path.format(run=queued if path.startswith("/queue") else run, thread=thread, session="any")
        async with bob.request(method, url, bodies.get(path), params={"name": "team"}) as response:
            assert response.status == (
                403 if path.startswith(("/sessions", "/spend")) else empty.get(path, 404)
            ), path
            assert path not in empty or await response.text() in ("", "[]")

    own = await bob.send("Mine", run_id=run)  # the same id names another run for him
    assert (await own.result())["status"] == "completed" and "Secret" not in str(own.events)
    hello = {"threadId": thread, "runId": run, "messages": [{"role": "user", "content": "Hello"}]}
    assert "Secret" not in await (await bob.open("POST", "/ag-ui", hello)).response.text()
    assert (await ada.ok("GET", f"/threads/{thread}"), await ada.ok("GET", "/asks")) == (before, asks)


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "message"),
        (b"{", "truncated"),
        (b"[]", "object"),
        (b"{}", "message"),
        (b'{"message": 1}', "message"),
        (b'{"message": ""}', "message"),
        (b'{"message": "\xff"}', "UTF-8"),
        (b'{"message": "Hi", "threadId": "t"}', "threadId"),
        (b'{"message": "Hi", "mode": "now"}', "mode"),
        (b'{"message": "Hi", "run_id": "a\\r\\nb"}', "id"),
        (b'{"message": "Hi", "files": [{"name": "a", "content": "?"}]}', "base64"),
    ],
)
async def test_a_bad_body_is_refused_with_its_cause_and_starts_nothing(service, data, named):
    status, answer = await service.ada.call("POST", "/chat", data=data)
    assert (status, answer["code"]) == (400, "invalid") and named in answer["message"]
    assert await service.ada.ok("GET", "/threads") == []


async def test_an_unknown_route_or_method_is_json_too(service):
    assert await service.ada.refusal("GET", "/nothing") == (404, "not_found")
    assert await service.ada.refusal("GET", "/chat") == (405, "method_not_allowed")
    assert await service.ada.refusal("GET", "/threads/") == (404, "not_found")
    async with service.ada.request("PUT", "/threads/t") as response:
        assert response.headers["Allow"] == "DELETE, GET, PATCH"


async def test_the_page_is_served_to_anyone_under_the_prefix(service):
    async with service.nobody.request("GET", "") as page:
        assert (page.url.path, page.content_type) == ("/agent/", "text/html")
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    async with service.nobody.request("GET", "/static/main.js") as script:
        assert (script.status, script.content_type) == (200, "text/javascript")


async def test_on_a_store_alone_the_service_is_read_only(store, on):
    await store.append("team", [Title(Scope("ses", "ses"), 1, "A title")], end=True)
    async with serving(store, on=on, may_watch=lambda actor, name: True) as service:
        assert await service.ada.ok("GET", "/features") == {
            "threads": False,
            "streams": True,
            "overview": False,
        }
        assert await (await service.ada.open("GET", "/streams/follow?name=team")).until("title")
        assert await service.ada.refusal("POST", "/chat", {"message": "Hi"}) == (404, "not_found")


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, 500), (StoreError, 503)])
async def test_an_internal_error_is_logged_and_not_sent(service, monkeypatch, caplog, error, status):
    async def fail(actor):
        raise error("redis://inside")

    monkeypatch.setattr(service.engine, "threads", fail)
    answer = await service.ada.call("GET", "/threads")
    assert answer[0] == status and "inside" not in str(answer) and "inside" in caplog.text


async def test_the_actor_function_may_be_async_or_answer_by_itself_but_must_name_an_actor(service, on):
    async def identify(request):
        query = request.query if on is OnAiohttp else request.query_params
        if "away" in query and on is OnAiohttp:
            raise web.HTTPForbidden(text="{}", content_type="application/json")
        if "away" in query:
            raise HTTPException(403)
        return Actor("ada") if "in" in query else "ada"

    async with serving(service.engine, identify, on=on) as own:
        statuses = [(await own.ada.call("GET", f"/threads?{query}"))[0] for query in ("in", "away", "")]
    assert statuses == [200, 403, 500]


async def test_a_form_on_another_site_cannot_use_the_users_cookies(service):
    form = {"Origin": "https://other.example", "Content-Type": "text/plain"}
    assert await service.ada.refusal("POST", "/chat", data=b'{"message": "Hi"}', headers=form) == (
        403,
        "cross_site",
    )
    async with service.ada.request("OPTIONS", "/chat", headers=form) as preflight:
        assert "Access-Control-Allow-Origin" not in preflight.headers


async def test_bearer_admits_its_token_alone(service, on):
    async with serving(service.engine, bearer("s3cret", Actor("ada")), on=on) as own:
        tried = ["Bearer s3cret", "bearer s3cret", "Bearer s3cre", "Bearer ", "Basic s3cret", "Bearer sécret"]
        statuses = [(await own.ada.call("GET", "/threads", headers={"Authorization": t}))[0] for t in tried]
    assert statuses == [200, 200, 401, 401, 401, 401]
    with pytest.raises(OptionError, match="token"):
        bearer("", Actor("ada"))
