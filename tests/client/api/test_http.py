"""What a request says when it fails, and where it lands."""

import pytest
from aiohttp import web

import opencode_rx as oc
from opencode_rx.testing import FakeServer, Step, tools


def answering(ending, response):
    async def intercept(request):
        return response() if request.path.endswith(ending) else None

    return intercept


@pytest.mark.parametrize("route", [("/health", "/info"), "/event"])
async def test_a_forbidden_connection_gives_the_reason_and_blames_no_password(major, route):
    async with FakeServer(major) as fake:
        fake.intercept = answering(route, lambda: web.Response(status=403, text="Blocked by policy 7"))
        with pytest.raises(oc.AuthError, match="403: Blocked by policy 7") as caught:
            async with oc.connect(fake.url):
                pass
    assert "password" not in str(caught.value)


async def test_a_forbidden_request_is_a_plain_refusal(major):
    async with FakeServer(major) as fake, oc.connect(fake.url) as server:
        fake.intercept = answering("/session", lambda: web.Response(status=403, text="Read-only mirror"))
        error = (await server.run("Hello")).error
    assert error.kind == "server_error"
    assert "403: Read-only mirror" in error.message


async def test_a_reply_of_another_form_names_the_route_and_the_field(major):
    changed = {"identifier": "ses_1", "data": {"identifier": "ses_1"}}
    async with FakeServer(major) as fake, oc.connect(fake.url) as server:
        fake.intercept = answering("/session", lambda: web.json_response(changed))
        error = (await server.run("Hello")).error
    assert "/session in an unknown form: Object missing required field `id`" in error.message


@pytest.mark.parametrize("id", ["nonsense", "ses_nothing", "..", "a/b?c"])
async def test_a_session_with_any_id_can_be_missing(opencode, id):
    assert not await opencode.server.session(id).exists()


async def test_a_directory_that_looks_percent_encoded_is_the_one_that_it_names(opencode, tmp_path):
    named, decoded = tmp_path / "a%20b", tmp_path / "a b"
    named.mkdir()
    decoded.mkdir()
    model, asks = opencode.model, []
    prompt = model.script(
        Step("", tools.shell("touch first")), "Done.", Step("", tools.shell("touch second"))
    )
    run = opencode.server.within(named).run(
        prompt, permissions={"shell": "ask"}, on_approval=lambda ask: not asks.append(ask)
    )
    assert (await run).output == "Done."
    assert (await opencode.server.run("Go on", session=run.session_id)).status == "completed"
    assert len(asks) == 1
    assert sorted(path.name for path in named.iterdir()) == ["first", "second"]
    assert not list(decoded.iterdir())


async def test_a_request_waits_for_the_plugins_that_2x_is_still_loading():
    loading = {"_tag": "ServiceUnavailableError", "message": "Location plugins did not finish activating"}
    refusals = [web.json_response(loading, status=503) for _ in range(2)]
    async with FakeServer(2) as fake, oc.connect(fake.url) as server:
        fake.intercept = answering("/session", lambda: refusals.pop() if refusals else None)
        assert (await server.run("Hello")).status == "completed"
    assert refusals == []
